"""Recording, approving and drifting, on a command whose timings are exact."""

import json

import pytest

from tests.ort_profiles import profile_text
from tests.repos import REPLAY_CONFIG

DRIFT_CONFIG = REPLAY_CONFIG + "    budgets: {latency: {max_regression: 12%, max_drift: 20%}}\n"
TRACES_CONFIG = "benchmarks:\n  net:\n    traces: out/*.json\n    machine: npu-a\n    sources: [model.txt]\n"


def verdicts(result):
    return {check.name: check.verdict for check in result.cases[0].checks}


def record(live, *microseconds):
    for old in live.root.glob("out/*"):
        old.unlink()
    for number, each in enumerate(microseconds):
        live.write(f"out/{number}.json", profile_text([[("Conv", each)]] * 3))
    return live


@pytest.mark.slow
def test_small_steps_pass_one_by_one_until_drift_stops_the_third(live):
    live.config(DRIFT_CONFIG).timings(1000).commit()
    live.run("update")
    for step, time in enumerate((1080, 1166)):
        assert verdicts(live.branch(f"step{step}").timings(time).gate()) == {
            "latency": "pass",
            "latency max_drift": "pass",
        }
        live.run("update")  # A later recording must not move the anchor.
        live.squash_into_main()
    for _ in range(40):
        live.git("commit", "--quiet", "--allow-empty", "--message", "unrelated")
    assert verdicts(live.branch("third").timings(1260).gate()) == {"latency": "pass", "latency max_drift": "fail"}
    clone, env = live.pull_request()
    run = clone.check(env=env)
    assert run.status == 1 and "since the last approved state, +26.0%" in run.out

    live.run("update", "--reason", "worth it")
    assert verdicts(live.gate()) == {"latency": "pass", "latency max_drift": "accepted"}
    live.squash_into_main()
    assert verdicts(live.branch("fourth").timings(1360).gate()) == {"latency": "pass", "latency max_drift": "pass"}


def test_drift_with_no_baseline_to_drift_from_is_not_a_pass(live):
    assert verdicts(live.config(DRIFT_CONFIG).timings(1000).branch().gate())["latency max_drift"] == "error"
    live.run("update")
    assert verdicts(live.gate())["latency max_drift"] == "pass"


def test_an_approval_covers_its_pull_request_and_the_push_and_then_is_spent(live):
    live.config(REPLAY_CONFIG).timings(1000).branch().timings(1500)
    before = live.git("rev-parse", "main")
    live.run("update", "--allow", "30%", "--reason", "too little")
    assert live.gate().verdict == "fail"
    live.run("update", "--allow", "45%", "--reason", "better quality")
    assert live.gate().verdict == "accepted"
    live.squash_into_main()
    clone = live.shallow_clone("main")
    run = clone.check(env=clone.event("push", {"before": before}, GITHUB_REF="refs/heads/main"))
    assert (run.status, run.result["verdict"]) == (0, "accepted"), run
    live.timings(1000).branch("again").timings(1500)
    assert live.gate().verdict == "fail"


def test_an_update_without_a_reason_approves_nothing(live):
    live.config(REPLAY_CONFIG).timings(1000).branch().timings(1500).run("update")
    assert live.gate().verdict == "fail"
    assert live.run("update", "--allow", "50%").status == 2


def test_update_from_takes_the_size_from_a_result_of_this_very_recipe(live):
    live.config(REPLAY_CONFIG).timings(1000).branch().timings(1500).check()
    source = live.root.with_suffix(".result.json")
    assert live.run("update", "--from", source, "--reason", "from CI").status == 0
    assert live.baseline()["approval"]["sizes"]["net"]["latency"] == pytest.approx(0.5, abs=0.0011)
    run = live.timings(1501).run("update", "--from", source, "--reason", "stale")
    assert run.status == 2 and "a different model, sources or settings" in run.err


def test_without_sources_an_approval_is_bound_to_the_tree_and_survives_the_commit(live):
    live.config(REPLAY_CONFIG.replace("    sources: [timings.json]\n", "")).timings(1000).write("notes", "a").branch()
    live.timings(1500).write("notes", "b").run("update", "--reason", "meant")
    clone, env = live.pull_request()
    assert clone.check(env=env).result["verdict"] == "accepted"
    assert live.write("notes", "c").gate().verdict == "fail"


def test_update_leaves_alone_what_was_not_selected(live):
    live.config(REPLAY_CONFIG + "    dims: {n: [1, 2]}\n  ../../other: {traces: timings.json}").timings(1000).commit()
    live.run("update")
    other = live.root / "baselines/%2E.%2F..%2Fother.json"
    before = other.read_bytes(), next(iter(live.baseline()["machines"].values()))["cases"]["net[n=1]"]
    assert live.run("update", "-k", "net[n=2]").status == 0
    assert (other.read_bytes(), next(iter(live.baseline()["machines"].values()))["cases"]["net[n=1]"]) == before


def test_recordings_gather_by_machine_and_are_compared_only_within_one(live):
    live.config(TRACES_CONFIG).write("model.txt", "v1").write(".gitignore", "out").commit()
    record(live, 1000).run("update")
    assert "nothing new" in live.run("update").out
    assert record(live.branch(), 1450).gate().verdict == "inconclusive"
    assert live.run("check", "--strict").status == 1

    live.git("checkout", "--quiet", "main")
    record(live, 1010).run("update")
    assert "3 recordings on npu-a" in record(live, 990).run("update").out
    record(live.config(TRACES_CONFIG.replace("npu-a", "npu-b")), 5000).run("update")
    assert list(live.baseline()["machines"]) == ["npu-a", "npu-b"]
    (case,) = record(live.config(TRACES_CONFIG).branch("second"), 1450).gate().cases
    assert (case.mode, case.verdict, case.ops[0].op) == ("stored", "fail", "Conv")
    (case,) = live.config(TRACES_CONFIG.replace("npu-a", "npu-c")).gate().cases
    assert case.verdict == "inconclusive" and "another kind of machine" in case.checks[0].message

    assert "earlier recordings were dropped" in live.write("model.txt", "v2").run("update").out


def test_a_declared_benchmark_with_nothing_to_compare_is_an_error_until_approved(live):
    record(live.config(TRACES_CONFIG).write("model.txt", "v1").branch(), 1000).run("update")
    assert "no recording of it" in live.gate().cases[0].error
    live.run("update", "--allow", "0%", "--reason", "first baseline")
    assert (live.gate().verdict, live.gate().cases[0].mode) == ("pass", "new")


def test_a_base_that_no_longer_runs_gives_way_to_its_baseline(live):
    live.config(REPLAY_CONFIG.replace("[timings.json]", "[perfgate.yaml]")).timings(1000).commit()
    live.run("update")
    live.write("timings.json", "broken").branch().timings(3000)
    (case,) = live.gate().cases
    assert (case.mode, case.verdict) == ("stored", "fail") and "stands in" in case.warnings[0]
    assert live.gate(mode="paired").verdict == "error"


def test_loosened_budgets_are_in_the_report(live):
    live.config(REPLAY_CONFIG + "  old: {traces: x}").timings(1000).branch().timings(1300)
    run = live.config(REPLAY_CONFIG + "    budgets: {latency: {max_regression: 50%}}").check()
    assert run.status == 0
    assert "old: benchmark removed" in run.out and "'latency' loosened from 10% to 50%" in run.out


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (
            lambda text: text.replace('  "recipe"', '<<<<<<< HEAD\n  "recipe"', 1),
            "net.json:4: this is a merge-conflict",
        ),
        (lambda text: text.replace('"format": 1', '"format": 2'), "format 2"),
        (lambda text: text.replace('"format": 1', '"format": 1, "format": 1'), "duplicate key"),
        (lambda text: text[:50], "not a valid baseline"),
    ],
)
def test_a_damaged_baseline_is_named_and_never_overwritten(live, damage, said):
    live.config(REPLAY_CONFIG).timings(1000).branch().run("update")
    path = live.root / "baselines/net.json"
    path.write_text(text := damage(path.read_text()))
    assert said in live.gate().cases[0].error
    assert (live.run("update").status, path.read_text()) == (2, text)


def test_a_baseline_saved_by_a_windows_editor_reads_the_same(live):
    live.config(REPLAY_CONFIG).timings(1000).branch().timings(1500).run("update", "--reason", "größer")
    text = json.dumps(live.baseline(), indent="\t", ensure_ascii=False)
    live.write("baselines/net.json", text.replace("\n", "\r\n").encode("utf-8-sig"))
    live.write("timings.json", (live.root / "timings.json").read_bytes().replace(b"\n", b"\r\n"))
    assert live.gate().cases[0].approval_reason == "größer"
