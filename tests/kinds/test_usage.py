"""What the sides really used is checked for anything that would hide a change."""

import os
import zipfile
from pathlib import Path

import pytest

from tests.jobs import timed_by, times
from tests.ort_profiles import profile_text

pytestmark = pytest.mark.posix
CONFIG = "benchmarks: {net: {python: 'bench.py:setup', time_limit: 1s, budgets: {latency: {max_regression: 900%}}}}"
SETUP = "\ndef setup(): return lambda: sum(range(9999))"
OPTIONAL = "try: import {}\nexcept ImportError: pass"


def error_of(repo):
    return repo.gate().cases[0].error or ""


def test_an_untracked_module_that_only_the_head_has_is_an_error(live):
    live.config(CONFIG).write("bench.py", OPTIONAL.format("_native") + SETUP).write(".gitignore", "_*.py").branch()
    assert "only the head imported _native.py" in error_of(live.write("_native.py", ""))


def test_the_base_is_lent_a_generated_version_module(live):
    live.config(CONFIG).write("bench.py", f"import net._version{SETUP}").write("net/__init__.py", "")
    assert not error_of(live.write(".gitignore", "_version.py").branch().write("net/_version.py", ""))


def test_an_extension_that_only_the_installed_copy_has_is_an_error(live, job):
    job.install("net", 1, {"net/__init__.py": "", "net/_fast.abi3.so": ""})
    live.config(CONFIG).write("pyproject.toml", '[project]\nname = "net"').write("bench.py", f"import net{SETUP}")
    error = error_of(live.write("src/net/__init__.py", OPTIONAL.format("net._fast")).branch())
    assert "net._fast is compiled" in error and "pip install" in error


def test_a_file_outside_that_both_sides_write_and_read_is_an_error(live, tmp_path):
    path = str(tmp_path / "export")
    live.config(CONFIG).write("bench.py", f"print(1, file=open({path!r}, 'a'), flush=True); open({path!r}){SETUP}")
    assert f"{path} was written during this run" in error_of(live.branch())


@pytest.mark.parametrize(
    ("package", "imported", "is_refused"), [("lib", "lib", True), ("lib", "os", False), ("numpy", "os", False)]
)
def test_a_moved_pin_stops_only_a_benchmark_that_uses_the_package(live, job, package, imported, is_refused):
    job.install("lib", 2)
    live.config(CONFIG).write("bench.py", f"import {imported}{SETUP}").write("requirements.txt", f"{package}==1")
    error = error_of(live.branch().write("requirements.txt", f"{package}==2"))
    assert ("changes lib==1 to lib==2" in error and "Add `requirements: requirements.txt`" in error) == is_refused
    assert is_refused or not error


@pytest.mark.parametrize(
    ("was", "now", "uses", "status"),
    [
        ("lib", "lib<3", "lib", 2),
        ("./lib-1.tar.gz", "./lib-2.tar.gz", "lib", 2),
        ("other", "other\nlib==2", "lib", 2),
        ("other", "other\nlib==2", "os", 0),
    ],
    ids=["a cap on the next major", "a source archive", "a new pin that the base uses", "a new dependency"],
)
def test_what_else_moves_a_pin(scripted, job, was, now, uses, status):
    job.install("lib", 2)
    timed_by(scripted, f"import {uses}; print(9)").write("requirements.txt", was).branch()
    assert scripted.write("requirements.txt", now).write("make.py", "import lib; print(9)").check().status == status


def test_a_moved_pin_stops_a_build_that_uses_the_package_until_it_is_waived(scripted, job):
    job.install("lib", 2)
    timed_by(scripted, "import lib; print(lib.TIME)").write("requirements.txt", "lib==1").branch()
    assert "a slow upgrade would pass" in scripted.write("requirements.txt", "lib==2").check().case["error"]
    scripted.run("update", "--allow", "0%", "--reason", "no way to test it")
    assert scripted.check().case["checks"][0]["reason"] == "waived"


@pytest.mark.parametrize(("imported", "status"), [("lib", 2), ("os", 0)])
def test_a_moved_pin_stops_a_command_that_uses_the_package(live, job, imported, status):
    job.install("lib", 2)
    live.config("benchmarks: {net: {command: python run.py}}").write("trace", profile_text([[("MatMul", 9)]] * 3))
    live.write("run.py", f"import {imported}; print(open('trace').read())").write("requirements.txt", "lib==1")
    assert live.branch().write("requirements.txt", "lib==2").check().status == status


def test_a_base_that_lacks_a_dropped_dependency_names_the_cure(live):
    live.config(CONFIG).write("bench.py", f"import dropped{SETUP}").branch().write("bench.py", SETUP)
    assert "set `requirements`" in error_of(live)


@pytest.mark.parametrize(
    ("settings", "changed"),
    [("build: 'true', sources: [kernel.c]", "kernel.c"), ("build: 'true'", "kernel.c"), ("", "lib/libkernel.so.1")],
)
def test_what_a_custom_op_may_link_keeps_it_from_being_identical(scripted, settings, changed):
    scripted.config(f"benchmarks: {{net: {{model: net.onnx, custom_ops: op.so, {settings}}}}}").write("net.onnx", "9")
    scripted.write("op.so", "shim").write(changed, "fast").branch()
    assert [scripted.check().case["mode"], scripted.write(changed, "slow").check().case["mode"]] == [
        "identical",
        "paired",
    ]


def test_only_a_probe_has_a_hook(live, tmp_path):
    log = tmp_path / "hooks"
    source = f"""
        import os, sys
        sys.audit("open", "/unheard", "r", 0)
        is_heard = os.path.exists(log := os.environ["PERFGATE_USAGE"]) and b"/unheard" in open(log, "rb").read()
        os.system(f"echo {{is_heard}} {{bool(sys.getprofile() or sys.gettrace())}} >>{log}")
        def setup(): return lambda: None
    """
    assert not error_of(live.config(CONFIG).write("bench.py", source).branch().write("bench.py", source + "\n"))
    processes = log.read_text().splitlines()
    assert [line.split()[0] for line in processes[:2]] == ["True"] * 2 and set(processes[2:]) == {"False False"}


def test_a_command_that_the_job_installed_from_the_repository_is_an_error(live, job, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/net").write_text("#!/bin/sh")
    (tmp_path / "bin/net").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    live.config("benchmarks: {net: {program: [net]}}").write("Cargo.toml", '[package]\nname = "net"').branch()
    assert "one installed copy of the repository's code" in error_of(live.write("main.rs", "slower"))


def test_one_copy_of_a_changed_file_on_both_sides_is_an_error(live, tmp_path):
    module = "# Long enough to be no other file by chance.\n" * 3
    (tmp_path / "kernel.py").write_text(module)
    os.utime(tmp_path / "kernel.py", (0, 0))
    live.config(CONFIG).write("bench.py", f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import kernel{SETUP}")
    live.write("lib/kernel.py", module).branch().write("lib/kernel.py", f"{module}slower = True")
    assert "which is one copy of lib/kernel.py" in error_of(live)


def test_a_side_that_falls_back_on_the_jobs_version_of_its_package_is_an_error(live, job):
    job.install("lib", 5).publish("lib", 1)
    source = f"import sys; sys.path.insert(0, {str(job.site)!r}); import lib{SETUP}"
    live.config(CONFIG.replace("time_limit", "requirements: r.txt, time_limit")).write("bench.py", source)
    live.write("r.txt", "lib==1").branch().write("r.txt", "lib==5")
    assert "the base loaded the job's lib in place of its own version" in error_of(live)


def test_a_strict_editable_install_leads_each_side_to_its_own_code(scripted, job):
    timed_by(scripted, "import net").write("lib/net/__init__.py", "print(1000)").branch()
    (link := scripted.root / "build/links/net/__init__.py").parent.mkdir(parents=True)
    link.symlink_to(scripted.root / "lib/net/__init__.py")
    (job.site / "links.pth").write_text(str(link.parent.parent))
    assert times(scripted.write("lib/net/__init__.py", "print(5000)").check()) == [1000, 5000]


def test_on_windows_the_jobs_pip_installs_into_the_sides_environment(scripted, job):
    with zipfile.ZipFile(Path(job.python).with_name("tool.exe"), "w") as program:
        program.writestr("__main__.py", "import sys; print(1000 if sys.prefix in __file__ else 5000)")
    code = "import os, sys; os.system(open(sys.prefix + '/bin/tool.cmd').read().strip('@ %*\\n'))"
    assert round(timed_by(scripted, code).branch().check("--always-measure").case["latency"]["head_us"]) == 5000
