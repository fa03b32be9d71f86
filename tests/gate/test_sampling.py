"""The sampling loop, through the real command line on scripted timings."""

import pytest

from perfgate.judge.backstops import STATED_SHARE
from tests.repos import MODEL_CONFIG


@pytest.mark.parametrize(("head", "status", "pairs"), [("1010", 0, 9), ("1200", 1, 4)])
def test_a_clear_case_stops_at_the_first_look_that_may_decide_it(scripted, head, status, pairs):
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head).check()
    assert (run.status, run.case["pairs"]) == (status, pairs)
    assert run.case["latency"]["head_us"] == pytest.approx(float(head))
    assert run.err.startswith("measuring net\n")


def test_an_unclear_case_stops_at_the_time_limit(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "900 1200 1040")
    run = scripted.check("--time-limit", "12s", "--strict")
    assert (run.status, run.case["verdict"], run.case["pairs"]) == (1, "inconclusive", 12)


def test_cases_that_are_not_measured_use_none_of_the_false_alarm_rate(scripted):
    scripted.config(MODEL_CONFIG + "".join(f"  same{n}: {{model: same.onnx}}\n" for n in range(9)))
    scripted.write("net.onnx", "1000").write("same.onnx", "1000").branch().write("net.onnx", "2000")
    for flags, share in [((), 0.01), (("--shard", "1/2"), 0.005)]:
        assert 1 - scripted.check(*flags).case["checks"][0]["low_confidence"] == pytest.approx(share * STATED_SHARE)


def test_what_another_benchmark_leaves_in_the_trees_reaches_neither_export_of_a_model(scripted):
    first = "{python: 'b.py:setup', sources: [b.py], build: echo 3000 > left}"
    scripted.config(f"benchmarks:\n  first: {first}\n  net: {{model: net.onnx, build: sh export.sh}}\n")
    scripted.write("b.py", "").write("export.sh", "cat left > net.onnx || echo 1000 > net.onnx")
    scripted.branch().write("export.sh", "echo 3000 > net.onnx")
    assert {case.name: case.verdict for case in scripted.gate().cases}["net"] == "fail"


@pytest.mark.parametrize(
    ("head", "verdict", "pairs"), [("1030 1130 1230", "fail", 24), ("930 1020 1110", "inconclusive", 8)]
)
def test_only_a_likely_failure_may_pass_the_time_limit(scripted, head, verdict, pairs):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head)
    case = scripted.check("--time-limit", "8s").case
    assert (case["verdict"], case["pairs"]) == (verdict, pairs)


@pytest.mark.parametrize(("head", "said"), [("700 1575", "too noisy"), ("1049 1051", "too close to the limit")])
def test_an_inconclusive_check_names_its_real_cause(scripted, head, said):
    assert said in scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head).check().out


def test_a_log_shows_each_slow_pair(scripted, monkeypatch):
    monkeypatch.setattr("perfgate.cli.progress.SECONDS_BETWEEN_LINES", 0)
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "1010").check()
    assert [line for line in run.err.splitlines() if "done" in line][:3] == [f"net: pair {n} done" for n in (1, 2, 3)]


def test_a_clear_slowdown_goes_on_past_any_time_limit_and_is_an_error_if_it_is_never_proved(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "1500 4500 2500 9000")
    case = scripted.check("--time-limit", "1s").case
    assert case["verdict"] == "fail" and case["pairs"] > 4
    strict = scripted.config(f"false_alarm_rate: 0.0000000001%\n{MODEL_CONFIG}").check("--time-limit", "1s")
    assert (strict.status, strict.case["pairs"]) == (2, 25) and "the time ran out" in strict.out


SUITE = "benchmarks: {net: {asv: suite}}"


def suite_after(repo, head, *arguments):
    """A case ran changed code if its script has a comment that the base's lacks."""
    repo.config(SUITE).write("suite/times", "a: 1000\nb: 1000\nc: 1000").branch().write("suite/times", head)
    cases = repo.check(*arguments).result["cases"]
    return [(case["checks"][0].get("reason"), case["pairs"]) for case in cases], cases


def test_only_cases_that_ran_changed_code_get_the_full_test_and_most_of_the_false_alarm_rate(scripted):
    found, cases = suite_after(scripted, "a: 1000 # edited\nb: 1040\nc: 1300")
    assert found == [("within_budget", 9), ("unaffected", 1), (None, 6)]
    rates = [(1 - cases[n]["checks"][0]["low_confidence"]) / STATED_SHARE for n in (0, 2)]
    assert rates == pytest.approx([0.008, 0.001])
    assert (cases[1]["mode"], cases[1]["latency"]["change"]) == ("paired", pytest.approx(0.04))


def test_a_screen_that_shows_something_is_cleared_only_by_two_more_that_do_not(scripted):
    found, _ = suite_after(scripted, "a: 1060 1000 1000\nb: 1060 1000 1060 1000\nc: 950")
    assert found == [("unaffected", 3), ("within_budget", 9), ("unaffected", 1)]


def test_always_measure_gives_every_case_the_full_test(scripted):
    assert suite_after(scripted, "a: 1000\nb: 1000\nc: 1001", "--always-measure")[0] == [("within_budget", 9)] * 3


def test_a_suite_shares_one_time_limit_and_only_a_likely_failure_passes_it(scripted):
    _, (slower, noisy, _) = suite_after(scripted, "a: 1150 1250 1450 # edited\nb: 700 1400\nc: 1000", "--time-limit=9s")
    assert (slower["verdict"], noisy["verdict"], noisy["pairs"]) == ("fail", "inconclusive", 4) and slower["pairs"] > 4


@pytest.mark.parametrize(("other", "is_cut_short"), [(2000, True), (1000, False)])
def test_once_a_case_has_failed_one_that_lies_on_its_budget_gets_25_pairs(scripted, other, is_cut_short):
    _, (_, close, _) = suite_after(scripted, f"a: {other} # edited\nb: 1080 1120 # edited\nc: 1000", "--time-limit=99s")
    assert (close["verdict"], close["pairs"] == 25) == ("inconclusive", is_cut_short)


def test_a_screen_does_not_pass_over_drift(scripted):
    scripted.config("benchmarks: {net: {asv: suite, budgets: {latency: {max_drift: 10%}}}}")
    scripted.write("suite/times", "a: 1000").run("update")
    scripted.commit()
    scripted.write("suite/times", "a: 1400").branch().write("suite/times", "a: 1440")
    assert [check["verdict"] for check in scripted.check().case["checks"]] == ["pass", "fail"]
