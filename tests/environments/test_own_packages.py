"""No side runs the job's copy of the repository's code, and no build changes the job's packages."""

import json
import os
from pathlib import Path

import pytest

from tests.jobs import Job, timed_by, times

pytestmark = pytest.mark.posix
SOURCE = "packages/net/src/net/__init__.py"
LONG = f"# {'x' * 100}\n"
INSTALL = "-m pip install -q --no-index --no-build-isolation --no-deps"


def slowed(repo, code="import net; print(net.TIME)"):
    return timed_by(repo, code).write(SOURCE, "TIME = 1000").branch().write(SOURCE, "TIME = 5000")


@pytest.mark.parametrize("evidence", ["origin", "name", "content", "no owner"])
def test_an_installed_copy_never_stands_in(scripted, job, evidence):
    job.install("team_net", 1, {"net/__init__.py": "TIME = 3000", "net/long.py": LONG})
    if evidence == "origin":
        origin = {"url": (scripted.root / "packages/net").as_uri(), "dir_info": {}}
        (job.site / "team_net-1.dist-info/direct_url.json").write_text(json.dumps(origin))
    elif evidence == "name":
        scripted.write("packages/net/pyproject.toml", '[project]\nname = "Team.Net"')
    elif evidence == "content":
        scripted.write(SOURCE.replace("__init__", "long"), LONG)
    else:
        (job.site / "team_net-1.dist-info/RECORD").write_text("")
    assert times(slowed(scripted).check()) == [1000, 5000]


def test_a_library_that_only_has_the_name_of_a_folder_is_left_alone(scripted, job):
    job.install("net", 3)
    assert slowed(scripted).check().case["mode"] == "identical"


@pytest.mark.slow
@pytest.mark.parametrize("build", [f"python {INSTALL} ./packages/net", f"{{python}} {INSTALL} -e packages/net"])
def test_what_a_build_installs_goes_to_its_own_side(scripted, job, build):
    scripted.write("packages/net/pyproject.toml", '[project]\nname = "net"\nversion = "1"')
    before, build = job.install("net", 3).files(), build.format(python=job.python)
    slowed(scripted).config(f"benchmarks: {{net: {{model: net.onnx, build: {build} && python make.py > net.onnx}}}}")
    scripted.git("add", "perfgate.yaml")
    scripted.git("commit", "-m", "Build")
    scripted.git("branch", "-f", "main")
    assert times(scripted.check()) == [1000, 5000] and job.files() == before


@pytest.mark.slow
def test_the_pip_of_another_python_installs_on_the_side(scripted, job, tmp_path, monkeypatch):
    other = Job(tmp_path / "other", monkeypatch)
    (pip := Path(other.python).with_name("pip")).write_text(f'#!/bin/sh\nexec {other.python} -m pip "$@"')
    pip.chmod(0o755)
    monkeypatch.setenv("PATH", f"{pip.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PERFGATE_PYTHON", job.python)
    scripted.write("packages/net/pyproject.toml", '[project]\nname = "net"\nversion = "1"')
    install = f"import os; os.system('{INSTALL.removeprefix('-m ')} ./packages/net >&2')"
    before = other.files()
    assert times(slowed(scripted, f"{install}; import net; print(net.TIME)").check()) == [1000, 5000]
    assert other.files() == before


def test_the_jobs_scripts_run_in_the_sides_environment(scripted, job):
    (script := job.site.parents[2] / "bin/export").write_text(f"#!{job.python}\nimport net; print(net.TIME)")
    script.chmod(0o755)
    (job.site / "net.pth").write_text(str(scripted.root / "packages/net/src"))
    assert times(slowed(scripted, "import os; os.system('PYTHONPATH= export_=1 env export')").check()) == [1000, 5000]


def test_a_build_that_reaches_past_its_environment_is_an_error(scripted, job):
    record = job.install("lib", 1).site / "lib-1.dist-info/RECORD"
    run = slowed(scripted, f"print(open({SOURCE!r}).read()[-4:], file=open({str(record)!r}, 'w')); print(1)").check()
    assert run.status == 2 and "lib-1.dist-info was replaced by the head's build" in run.case["error"]


@pytest.mark.slow
def test_forked_workers_import_their_own_side_even_through_a_shared_library(live, job):
    job.install("net", 1, {"net/__init__.py": "def work(): pass"}).install("lib", 1, {"lib/__init__.py": "import net"})
    live.write("packages/net/pyproject.toml", '[project]\nname = "net"')
    live.write("bench.py", "import lib\ndef setup(): return lib.net.work")
    live.config("benchmarks: {net: {python: 'bench.py:setup', time_limit: 1s}}")
    work = "import time\ndef work(): time.sleep({})"
    (case,) = live.write(SOURCE, work.format(0.001)).branch().write(SOURCE, work.format(0.02)).gate().cases
    assert case.verdict == "fail" and min(each.latency_us for each in case.samples["head"]) > 20_000


@pytest.mark.parametrize(
    ("installed", "was", "now"),
    [
        ("acme/new.py", "src/acme/old.py", "src/acme/new.py"),
        ("new/__init__.py", "src/old/__init__.py", "src/new/__init__.py"),
        ("new/__init__.py", "lib/__init__.py", "lib/__init__.py"),
    ],
    ids=["in a namespace", "renamed", "from a folder of another name"],
)
def test_each_side_finds_its_source_wherever_the_copy_came_from(scripted, job, installed, was, now):
    job.install("net", 1, {installed: "print(3000)"})
    name = installed.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    timed_by(scripted, f"import {name.replace('new', 'old') if was != now else name}")
    scripted.write("p/pyproject.toml", '[project]\nname = "net"').write(f"p/{was}", "print(1000)").branch()
    scripted.git("rm", f"p/{was}")
    scripted.write(f"p/{now}", "print(5000)").write("make.py", f"import {name}").commit()
    assert times(scripted.check()) == [1000, 5000]
