"""`check --explain` with real git, builds and packages. All but one test have scripted timings."""

from xml.etree import ElementTree

import pytest

from perfgate.cause import experiments
from tests.jobs import timed_by
from tests.suites import TESTS, edit, pytest_suite

pytestmark = pytest.mark.posix
MODEL = "benchmarks: {net: {model: net.onnx, build: sh make.sh > net.onnx}}"
MAKE = "A=1\n\nKERNEL=7\n\nB=1\n\nBEAMS=0\n\necho $((300 + 100 * KERNEL + 500 * BEAMS))\n"


def changed(repo, *edits):
    repo.config(MODEL).write(".gitignore", "*.onnx").write("make.sh", MAKE).branch().write("notes.md", "New.")
    for old, new in (("A=1", "A=2"), ("B=1", "B=2"), *edits):
        edit(repo, "make.sh", old, new)
    return repo


def test_the_guilty_edit_is_in_every_report_and_the_working_tree_is_left_alone(scripted, tmp_path):
    repo = changed(scripted, ("KERNEL=7", "KERNEL=11 # <b>`x`"))
    before, paths = repo.git("status", "--porcelain"), {name: tmp_path / name for name in ("markdown", "html", "junit")}
    run = repo.check("--explain", "--github", *(f"--{name}={path}" for name, path in paths.items()))
    cause, sentence = run.case["cause"], "edits causes it. Alone, it adds 40%; without it, the change adds 0%."
    assert [(each["file"], each["line"], each["end_line"]) for each in cause["edits"]] == [("make.sh", 3, 3)]
    assert (run.status, round(cause["change"], 3), cause["edits_in_change"], cause["parts"]) == (1, 0.4, 4, [])
    assert f"1 of this change's 4 {sentence}\n      make.sh:3   - KERNEL=7\n" in run.out
    assert "file=make.sh,line=3::1 of this change's" in run.out
    assert all(sentence in path.read_text() for path in paths.values())
    assert "See make.sh:3." in ElementTree.parse(paths["junit"]).find(".//failure").get("message")
    assert "KERNEL=11 # &lt;b&gt;" in paths["html"].read_text()
    assert (repo.git("status", "--porcelain"), (repo.root / "net.onnx").read_text()) == (before, "1400\n")


def test_two_independent_causes_are_two(scripted):
    run = changed(scripted, ("KERNEL=7", "KERNEL=17"), ("BEAMS=0", "BEAMS=1")).check("--explain")
    parts = [(part["edits"][0]["line"], round(part["change"], 3)) for part in run.case["cause"]["parts"]]
    assert parts == [(3, 1.0), (7, 0.5)] and "in 2 independent ways" in run.out


def test_the_time_limit_leaves_the_verdict_alone(scripted):
    run = changed(scripted, ("KERNEL=7", "KERNEL=11")).check("--explain", "--explain-time-limit", "1ms")
    assert (run.status, run.case["cause"]) == (1, None) and "--explain-time-limit" in run.case["no_cause"]


def test_a_cause_in_an_ignored_file_blames_no_edit(scripted):
    repo = changed(scripted, ("BEAMS=0", "BEAMS=$(cat local.onnx || echo 0)")).write("local.onnx", "1")
    (case,) = repo.gate(explain=True).cases
    assert (case.verdict, case.cause) == ("fail", None) and "ignored file" in case.no_cause


def test_an_edit_of_the_config_is_a_cause_like_any(scripted):
    repo = changed(scripted).config(MODEL.replace("sh make.sh", "echo 5000"))
    assert [each.file for each in repo.gate(explain=True).cases[0].cause.edits] == ["perfgate.yaml"]


@pytest.mark.slow
def test_a_build_that_hangs_is_no_evidence(scripted, monkeypatch):
    monkeypatch.setattr(experiments, "MIN_HANG_S", 1)
    repo = changed(scripted, ("KERNEL=7", "KERNEL=11; [ $A = 2 ] || sleep 600"))
    assert [each.line for each in repo.gate(explain=True).cases[0].cause.edits] == [1, 3]


@pytest.mark.slow
def test_one_package_among_several_is_named(scripted, job):
    job.publish("slow", 1, 2).publish("aside", 1, 2).publish("extra", 1).install("aside", 2)
    timed_by(scripted, "import slow, aside; print(slow.TIME)", "requirements: requirements.txt")
    scripted.write("requirements.txt", "aside==1\nslow==1").branch()
    run = scripted.write("requirements.txt", "aside==2\nextra==1\nslow==2").check("--explain")
    cause = run.case["cause"]
    assert (cause["packages"], cause["edits"]) == ([{"name": "slow", "base": "1", "head": "2"}], []), run
    assert "1 of this change's 3 edits" in run.out and "slow 1 → 2" in run.out


@pytest.mark.slow
def test_a_renamed_case_of_a_real_suite_has_its_cause(live):
    pytest_suite(live, TESTS.partition("def test_render")[0]).branch()
    edit(edit(live, "bench/test_ops.py", "test_parse", "test_read"), "lib.py", "spin(200)", "spin(4000)")
    run = live.check("--explain")
    assert [(each["file"], each["line"]) for each in run.case["cause"]["edits"]] == [("lib.py", 12)], run
