"""A check with no config, and the proof of a gain."""

import json

import pytest

from tests.onnx_models import stack

LIBRARY = """
import functools, time
def half_cached(work):
    once = functools.cache(lambda: time.sleep(0.009))
    return lambda: once() or work()
%s
def answer():
    time.sleep(%s)
    return %s
"""
BENCH = "import lib\ndef setup():\n    return lib.answer\n"
TEST = "import lib\ndef test_a(benchmark):\n    benchmark(lib.answer)\n"


def faster(repo, *arguments):
    run = repo.run("check", *arguments, "--faster", "20%", "--time-limit", "1ms", "--json", repo.root.parent / "r.json")
    return run, json.loads((repo.root.parent / "r.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "head", "status", "said"),
    [
        ("bench.py:setup", ("", 0.001, "[10**9, 0.5 + 1e-9]"), 0, "Saved in the profile: "),
        ("bench.py:setup", ("", 0.001, "[10**9 + 1, 0.5]"), 1, "[0] differs by up to 1"),
        ("bench.py:setup", ("@functools.cache", 0.02, "[10**9, 0.5]"), 1, "first_call: "),
        ("bench.py:setup", ("@half_cached", 0.002, "[10**9, 0.5]"), 1, "first_call: "),
        ("test_a.py", ("", 0.001, "(n for n in [10**9, 0.7])"), 1, "[1] differs"),
        ("test_a.py::test_a", ("", 0.001, "[10**9, 0.5]"), 0, "Outputs are equal"),
        ("test_a.py", ("", 0.001, "[10**9, 0.6]"), 1, "[1] differs"),
    ],
)
def test_a_gain_counts_only_if_the_same_work_is_done(live, target, head, status, said):
    live.write("lib.py", LIBRARY % ("", 0.01, "[10**9, 0.5]")).write("bench.py", BENCH).write(
        "test_a.py", TEST
    ).commit()
    run, _ = faster(live.write("lib.py", LIBRARY % head), target)
    assert (run.status, said in run.out) == (status, True) and len(run.out.splitlines()) <= 4, run
    assert live.git("status", "--short", "--ignored") == "M lib.py"


def test_a_function_that_returns_nothing_cannot_be_shown_to_agree(live):
    live.write("lib.py", LIBRARY % ("", 0.01, None)).write("bench.py", BENCH).commit()
    run, _ = faster(live.write("lib.py", LIBRARY % ("", 0.001, None)), "bench.py:setup")
    assert run.status == 1 and "no outputs to compare" in run.out, run


@pytest.mark.slow
@pytest.mark.posix
@pytest.mark.parametrize(("printed", "status"), [(42, 0), (7, 1)])
def test_a_programs_output_must_agree(live, printed, status):
    live.config("benchmarks: {p: {program: sh a.sh}}").write("a.sh", "sleep 0.03; echo 42").commit()
    assert faster(live.write("a.sh", f"echo {printed}"))[0].status == status


def test_a_rate_that_a_command_prints_can_be_faster(live):
    live.config("benchmarks: {p: {command: cat a, results: '(?P<value>.+) (?P<unit>fps)'}}").write("a", "100 fps")
    live.commit()
    assert faster(live.write("a", "200 fps"))[0].status == 0


SUITE = "benchmarks: {s: {pytest: times}}"


@pytest.mark.parametrize(
    ("head", "status"),
    [
        ("a: 700\nb: 700", 0),
        ("a: 700\nb: 1000", 1),
        ("a: 700\nb: 800 ~0.2", 1),
        ("a: 700\nb: 700\nc: 1", 1),
        ("a: 700\nb: broken", 1),
        ("a: 700", 1),
    ],
    ids=["both", "one", "undecided", "new", "broken", "removed"],
)
def test_every_case_must_be_surely_faster_than_the_last_commit(scripted, head, status):
    scripted.config(SUITE).write("times", "a: 10\nb: 10").branch().write("times", "a: 1000\nb: 1000").commit()
    run, result = faster(scripted.write("times", head))
    assert (run.status, result["faster"]) == (status, 0.2), run
    assert scripted.run("report", scripted.root.parent / "r.json").status == status


def test_no_approval_stands_in_for_a_gain(scripted):
    scripted.config(SUITE).write("times", "a: 1000").branch().write("times", "a: 1001")
    assert scripted.run("update", "--allow", "50%", "--reason", "any").status == 0
    assert faster(scripted)[0].status == 1


def test_a_target_is_compared_with_its_base_whatever_the_config_says(live):
    live.config("benchmarks: {other: {model: absent.onnx}}").write("sub/net.onnx", stack(2)).branch()
    run = live.write("sub/net.onnx", stack(8)).run("check", "net.onnx", cwd="sub")
    assert run.status == 1 and "FAIL  net.onnx" in run.out and "perfgate update" not in run.out, run
    run = live.run("check", "other")
    assert run.status == 2 and "For a benchmark of the config, use -k" in run.err
