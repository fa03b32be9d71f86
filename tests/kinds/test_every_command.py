"""Every kind of benchmark under every command that measures, on scripted timings."""

import json

import pytest

from tests.ort_profiles import profile_text

# The settings of each kind, and the file that holds its timings.
RUNNABLE = {
    "model": ("model: net.onnx", "net.onnx"),
    "built model": ("model: out.onnx, build: cp times out.onnx, sources: [times]", "times"),
    "python": ("python: 'bench.py:setup', sources: [bench.py]", "bench.py"),
    "command": ("command: [bench, times], sources: [times]", "times"),
    "pytest": ("pytest: times", "times"),
    "asv": ("asv: suite", "suite/times"),
    "program": ("program: [bench, times]", "times"),
    "server": ("server: [serve, times], request: {path: /}", "times"),
}
SUITES = ("pytest", "asv")
KINDS = RUNNABLE | {"traces": ("traces: trace.json, sources: [trace.json], noise: 2%", "trace.json")}


def commit(repo, kind, microseconds):
    """Traces cannot be run again, so each of their commits is recorded."""
    settings, file = KINDS[kind]
    repo.config(f"benchmarks: {{net: {{{settings}}}}}").write(".gitignore", "out.onnx")
    if kind == "traces":
        assert repo.write(file, profile_text([[("MatMul", microseconds)]] * 3)).run("update").status == 0
    else:
        repo.write(file, f"parse: {microseconds}\n" if kind in SUITES else f"{microseconds}\n")
    return repo.commit()


@pytest.mark.parametrize("kind", KINDS)
def test_check_fails_a_slowdown_until_update_approves_it(scripted, kind):
    commit(scripted, kind, 1000)
    commit(scripted.branch(), kind, 1010)
    assert scripted.check().case["checks"][0]["reason"] == ("unaffected" if kind in SUITES else "within_budget")
    commit(scripted, kind, 3000)
    run = scripted.check()
    assert (run.status, run.case["mode"]) == (1, "stored" if kind == "traces" else "paired")
    assert run.case["latency"]["change"] == pytest.approx(2)
    assert kind == "server" or run.case["culprit"]["op"] == "MatMul"
    assert "allows +2" in scripted.run("update", "--reason", "wider").out
    assert scripted.check().case["checks"][0]["reason"] == "approved"


@pytest.mark.parametrize("kind", KINDS)
def test_recordings_stand_in_for_the_base(scripted, kind):
    commit(scripted, kind, 1000)
    assert scripted.run("update").status == 0
    commit(scripted.branch(), kind, 5000)
    run = scripted.check("--mode", "stored")
    assert (run.status, run.case["mode"], run.case["latency"]["change"]) == (1, "stored", pytest.approx(4))


@pytest.mark.parametrize("kind", KINDS)
def test_history_finds_the_step(scripted, kind):
    commits = [commit(scripted, kind, each) for each in (1000, 1001, 2002, 2003)]
    (series,) = json.loads(scripted.run("history", "main", "--seed", 0, "--json", "-").out)["series"]
    assert [(step["commit"], round(step["change"], 2)) for step in series["steps"]] == [(commits[2], 1)]
    assert [point["commit"] for point in series["points"]] == commits


@pytest.mark.parametrize("kind", RUNNABLE)
def test_bisect_names_the_first_bad_commit(scripted, kind):
    commits = [commit(scripted, kind, each) for each in (1000, 1001, 1002, 2000, 2001)]
    run = scripted.run("bisect", commits[0], "main")
    assert (run.status, run.out.splitlines()[-1]) == (0, f"{commits[3]} is the first bad commit"), run


@pytest.mark.parametrize("kind", RUNNABLE)
def test_calibrate_catches_what_it_plants(scripted, kind):
    commit(scripted, kind, "1000 ~0.005")
    run = scripted.run("calibrate", "--trials", 3, "--slowdown", "50%")
    assert "0 false alarms and 0 inconclusive in 3 trials" in run.out and "caught 3 of 3" in run.out, run


@pytest.mark.parametrize("words", [["bisect", "main^", "main"], ["calibrate"]])
def test_traces_cannot_be_run_again(scripted, words):
    commit(scripted, "traces", 1000)
    commit(scripted, "traces", 2000)
    run = scripted.run(*words)
    assert run.status == 2 and "recorded traces cannot be run again" in run.err
