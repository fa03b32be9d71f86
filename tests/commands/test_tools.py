"""bisect, calibrate and the Python API."""

import re
import subprocess
import sys

import onnx
import pytest

import perfgate
from tests.onnx_models import stack
from tests.repos import MODEL_CONFIG, REPLAY_CONFIG


def history(live, steps):
    """A number is a commit's time, and None a commit whose trace is broken."""
    live.config(REPLAY_CONFIG)
    return [(live.timings(step) if step else live.write("timings.json", "broken")).commit() for step in steps]


def test_bisect_passes_over_a_broken_commit_and_leaves_the_tree_alone(live):
    commits = history(live, [100, 100, 101, None, 100, 130, 130, 131])
    live.write("untracked", "mine")
    run = live.run("bisect", commits[0], "main")
    assert (run.status, run.out.splitlines()[-1]) == (0, f"{commits[5]} is the first bad commit"), run
    assert "MatMul" in run.out
    assert (live.git("status", "--porcelain"), live.git("branch", "--show-current")) == ("?? untracked", "main")


def test_bisect_gives_a_range_rather_than_a_guess(live):
    commits = history(live, [100, 100, None, 130, 130])
    run = live.run("bisect", commits[0], commits[-1])
    assert (run.status, run.out.splitlines()[-2:]) == (1, commits[2:4])
    assert "nothing to find" in live.run("bisect", commits[0], commits[1]).out
    assert "not an ancestor" in live.run("bisect", commits[1], commits[0]).err


def test_bisect_does_not_measure_commits_that_leave_the_model_alone(live):
    live.config(MODEL_CONFIG)
    commits = [live.write("net.onnx", stack(2 if n < 5 else 8)).write("notes", str(n)).commit() for n in range(12)]
    run = live.run("bisect", commits[0], commits[-1])
    assert run.out.endswith(f"{commits[5]} is the first bad commit\n"), run
    assert all("identical to" in line for line in run.out.splitlines() if line.startswith(("good", "bad")))


@pytest.mark.parametrize(("edited_us", "named"), [(2000, "net[b]"), (1000, "net[a]")])
def test_bisect_tries_first_the_cases_that_ran_changed_code_and_then_the_others(scripted, edited_us, named):
    scripted.config("benchmarks: {net: {asv: suite}}").write("suite/times", "a: 1000\nb: 1000").commit()
    scripted.write("suite/times", f"a: 2000\nb: {edited_us} # edited").commit()
    run = scripted.run("bisect", "main^", "main")
    assert run.status == 0 and f"FAIL  {named}" in run.out, run


def test_calibrate_counts_false_alarms_and_catches_what_it_plants(live):
    live.config(MODEL_CONFIG + "    budgets: {latency: {max_regression: 50%}}").write("net.onnx", stack())
    run = live.run("calibrate", "--trials", 2, "--slowdown", "200%", "--time-limit", "1s")
    assert "0 false alarms and 0 inconclusive in 2 trials" in run.out and "caught 2 of 2" in run.out, run
    assert re.search(r"budgets: \{latency: \{max_regression: \d+%\}\}.*noise: \d+%", run.out, re.DOTALL)


def test_a_pytest_test_fails_with_the_table(tmp_path, quick):
    for name, layers in (("old", 2), ("new", 8)):
        onnx.save(stack(layers), tmp_path / f"{name}.onnx")
    result = perfgate.compare(tmp_path / "old.onnx", tmp_path / "new.onnx", budget="20%")
    assert isinstance(result, perfgate.Result) and (result.ok, result.exit_status) == (False, 1)
    with pytest.raises(AssertionError, match=r"(?s)FAIL  new\.onnx.*budget \+20%.*MatMul  float\[112,128\]"):
        perfgate.assert_ok(result)
    perfgate.assert_ok(perfgate.compare(tmp_path / "old.onnx", tmp_path / "old.onnx"))


def test_the_api_is_whole_and_costs_nothing_until_used():
    script = """
import sys, perfgate.cli.main
assert not {"numpy", "pydantic", "rich", "scipy"} & set(sys.modules)
assert all(callable(getattr(perfgate, name)) for name in perfgate.__all__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.posix
def test_a_linked_benchmark_imports_what_lies_beside_its_real_file(live):
    live.write("real/b.py", "import beside\ndef setup(): return beside.run").write("real/beside.py", "def run(): pass")
    (live.root / "b.py").symlink_to(live.root / "real/b.py")
    assert live.run("show", "b.py:setup").status == 0


def test_a_missing_file_on_the_command_line_belongs_to_no_side(live):
    run = live.run("compare", "a.py:setup", "b.py:setup")
    assert run.status == 2 and "there is no file" in run.err and "at the" not in run.err
