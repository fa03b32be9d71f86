"""Each side runs its own files, whatever leads from one tree to the other."""

import os
import sys
import venv

import pytest

from perfgate.errors import PerfgateError
from perfgate.kinds.installation import find_program
from tests.jobs import times

pytestmark = pytest.mark.posix


def built_by(repo, build, model="net.onnx"):
    """The base's export takes 1000 µs and the head's 5000."""
    repo.config(f"benchmarks:\n  net:\n    model: {model}\n    build: |\n      {build}").write(".gitignore", "*.onnx")
    for microseconds in (1000, 5000):
        repo.write("bin/export-net", f"#!/bin/sh\necho {microseconds}\n")
        (repo.root / "bin/export-net").chmod(0o755)
        if microseconds == 1000:
            repo.branch()
    repo.commit()
    return repo


@pytest.mark.parametrize(
    ("program", "name", "value"),
    [
        ("$GITHUB_WORKSPACE/bin/export-net", "GITHUB_WORKSPACE", "{root}"),
        ("$GITHUB_WORKSPACE/repo/bin/export-net", "GITHUB_WORKSPACE", "{root.parent}"),
        ("$TEAM_TOOLS/export-net", "TEAM_TOOLS", "{root}/bin"),
        ("$TEAM_TOOLS/export-net", "TEAM_TOOLS", "{root.parent}/link/bin"),
        ("${{FLAGS#*-I}}/export-net", "FLAGS", "-O2 -I{root}/bin"),
        ("export-net", "PATH", "{root}/bin:{path}"),
        ("$(printenv PWD)/bin/export-net", "PWD", "{root}"),
        ("git show $GITHUB_SHA:bin/export-net | sh", "GITHUB_SHA", "{head}"),
        ("{root}/bin/export-net", "UNUSED", ""),
        ("$TOKENIZER_DIR/export-net", "TOKENIZER_DIR", "{root}/bin"),
        ("$TOOL_KEYS/export-net", "TOOL_KEYS", "{root}/bin"),
        ("$TEAM_TOOLS/export-net", "TEAM_TOOLS", "{root.parent}/tools"),
        ("~/repo/bin/export-net", "HOME", "{root.parent}"),
        ("$HOME/repo/bin/export-net", "HOME", "{root.parent}"),
    ],
)
def test_nothing_leads_the_bases_build_into_the_head(scripted, program, name, value):
    (scripted.root.parent / "link").symlink_to(scripted.root)
    (scripted.root.parent / "tools").symlink_to(scripted.root / "bin")
    built_by(scripted, program.format(root=scripted.root) + " > net.onnx")
    value = value.format(root=scripted.root, path=os.environ["PATH"], head=scripted.git("rev-parse", "HEAD"))
    assert times(scripted.check(env={name: value})) == [1000, 5000]


def test_an_environment_and_credentials_inside_the_checkout_serve_both_sides(scripted):
    built_by(scripted, 'test -f "$CLOUD_CREDENTIALS" && tool bin/export-net > net.onnx')
    scripted.write(".venv/pyvenv.cfg", "").write("key.json", "").write(".venv/bin/tool", '#!/bin/sh\n"$1"')
    (scripted.root / ".venv/bin/tool").chmod(0o755)
    env = {"PATH": f"{scripted.root}/.venv/bin:{os.environ['PATH']}", "CLOUD_CREDENTIALS": f"{scripted.root}/key.json"}
    assert times(scripted.check(env=env)) == [1000, 5000]


@pytest.mark.parametrize(
    ("build", "model"),
    [
        ("bin/export-net > {out}/shared.onnx", "{out}/shared.onnx"),
        ("bin/export-net > {out}/shared.onnx; ln -sf {out}/shared.onnx net.onnx", "net.onnx"),
        (
            "d={out}/$(bin/export-net); mkdir -p $d; bin/export-net > $d/m; ln -sfn $d d.onnx",
            "d.onnx/m",
        ),
        ("bin/export-net > net.onnx", "{out}/repo/net.onnx"),
    ],
    ids=["outside", "linked", "linked folder", "absolute"],
)
def test_each_model_is_kept_as_its_own_build_left_it(scripted, build, model):
    out = scripted.root.parent
    built_by(scripted, build.format(out=out), f"{model.format(out=out)}\n    runtime: onnxruntime")
    assert times(scripted.check()) == [1000, 5000]


def test_a_leftover_model_is_not_the_heads_and_is_not_lost(scripted):
    built_by(scripted, 'bin/export-net > $(test "$(bin/export-net)" = 1000 && echo net || echo moved).onnx')
    run = scripted.write("net.onnx", "1000").check()
    assert run.status == 2 and "the build did not write net.onnx" in run.case["error"]
    assert (scripted.root / "net.onnx").read_text() == "1000"
    assert not list(scripted.root.glob(".*aside"))


def test_a_build_that_skips_what_exists_is_made_to_build(scripted):
    built_by(scripted, "test -e net.onnx || bin/export-net > net.onnx")
    assert times(scripted.write("net.onnx", "1000").check()) == [1000, 5000]


def test_one_build_serves_all_of_its_models_once_a_side(scripted):
    log = scripted.root.parent / "log"
    built_by(scripted, f"echo >> {log}; bin/export-net | tee b.onnx > net.onnx")
    scripted.config(
        (scripted.root / "perfgate.yaml").read_text().replace("  net:", "  net: &net")
        + "\n  b: {<<: *net, model: b.onnx}"
    )
    assert (scripted.check().status, log.read_text()) == (1, "\n\n")


@pytest.mark.parametrize(
    ("build", "argument"), [("cp source {out}/m", "{out}/m"), ("sh make.sh", "{out}"), ("cp source $OUT/m", "source")]
)
def test_a_command_whose_file_both_builds_write_is_an_error(scripted, build, argument):
    (out := scripted.root.parent / "out").mkdir()
    scripted.config(
        f"benchmarks: {{net: {{build: {build.format(out=out)}, command: [sh, {argument.format(out=out)}]}}}}"
    )
    scripted.write("make.sh", "cp source $OUT/m").write("source", "1000").branch().write("source", "5000")
    run = scripted.check(env={"OUT": str(out)})
    assert run.status == 2 and "was replaced by the base's build" in run.case["error"]


@pytest.mark.parametrize(("target", "status"), [("made", 1), ("other", 2)])
def test_a_command_never_runs_what_an_earlier_build_left(scripted, target, status):
    scripted.config("benchmarks: {net: {build: sh make.sh, command: [sh, made]}}").write(".gitignore", "made")
    scripted.write("make.sh", "echo 1000 > made").branch().write("make.sh", f"test -e {target} || echo 5000 > {target}")
    assert scripted.write("made", "1000").check().status == status


def test_a_build_that_overwrites_a_committed_model_is_an_error(scripted):
    scripted.config("benchmarks: {a: {model: m.onnx}, b: {model: m.onnx, build: echo 1000 > m.onnx}}")
    run = scripted.write("m.onnx", "1000\n").branch().write("m.onnx", "5000").check()
    assert run.status == 2 and "overwrote m.onnx" in run.out


def test_a_build_with_its_own_pythonpath_still_imports_its_own_code(scripted, tmp_path):
    venv.create(tmp_path / "env", symlinks=True)
    (next(tmp_path.glob("env/lib/*/site-packages")) / "net.pth").write_text(str(scripted.root / "src"))
    scripted.config("benchmarks: {net: {model: m.onnx, build: PYTHONPATH=. python -c 'import net' > m.onnx}}")
    scripted.write("src/net.py", "print(1000)").branch().write("src/net.py", "print(5000)")
    env = {"VIRTUAL_ENV": str(tmp_path / "env"), "PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}"}
    assert times(scripted.check(env=env)) == [1000, 5000]


def test_an_ignored_download_cache_in_the_checkout_serves_both_sides(scripted):
    built_by(scripted, "test -f $HF_HOME/weights && bin/export-net > net.onnx").write(".cache/weights", "")
    assert times(scripted.check(env={"HF_HOME": str(scripted.root / ".cache")})) == [1000, 5000]


def test_the_bases_checkout_has_the_tags(scripted):
    built_by(scripted, "git describe --tags && bin/export-net > net.onnx").git(
        "tag", "--annotate", "-m", "one", "v1", "main"
    )
    assert times(scripted.check()) == [1000, 5000]


def test_a_runtime_in_the_checkout_keeps_a_model_from_being_identical(scripted):
    scripted.config("benchmarks: {net: {model: net.onnx}}").write("net.onnx", "1000").write(
        "lib/onnxruntime/a", ""
    ).branch()
    modes = [scripted.check(env={"PYTHONPATH": str(scripted.root / each)}).case["mode"] for each in ("src", "lib")]
    assert modes == ["identical", "paired"]


def test_a_program_is_found_from_its_own_sides_folder_and_path(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bench.EXE").symlink_to(sys.executable)
    env = {"PATH": "bin", "PATHEXT": ".COM;.EXE"}
    assert (
        find_program("bench", tmp_path, env) == find_program("bin/bench", tmp_path, env) == f"{tmp_path}/bin/bench.EXE"
    )
    with pytest.raises(PerfgateError, match="cannot start 'git'"):
        find_program("git", tmp_path, env)


def test_a_case_is_not_identical_by_files_that_a_later_build_rewrote(scripted):
    scripted.config(
        "benchmarks: {a: {python: 'a.py:setup', build: cp times b.py}, b: {python: 'b.py:f', sources: b.py}}"
    )
    scripted.write("a.py", "1000").write("b.py", "1000").write("times", "1000").branch().write("times", "5000")
    assert [case.verdict for case in scripted.gate().cases] == ["pass", "fail"]
