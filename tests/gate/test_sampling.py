"""The sampling loop, through the real command line on scripted timings."""

import pytest

from tests.repos import MODEL_CONFIG


@pytest.mark.parametrize(("head", "status"), [("1010", 0), ("1200", 1)])
def test_a_clear_case_stops_at_five_pairs(scripted, head, status):
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head).check()
    assert (run.status, run.case["pairs"], run.case["latency"]["head_us"]) == (status, 5, pytest.approx(float(head)))
    assert run.err.startswith("measuring net\n")


def test_an_unclear_case_stops_at_the_time_limit(scripted):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "900 1200 1040")
    run = scripted.check("--time-limit", "12s", "--strict")
    assert (run.status, run.case["verdict"], run.case["pairs"]) == (1, "inconclusive", 12)


def test_cases_that_are_not_measured_use_none_of_the_false_alarm_rate(scripted):
    scripted.config(MODEL_CONFIG + "".join(f"  same{n}: {{model: same.onnx}}\n" for n in range(9)))
    scripted.write("net.onnx", "1000").write("same.onnx", "1000").branch().write("net.onnx", "2000")
    assert scripted.check().case["checks"][0]["low_confidence"] == pytest.approx(0.99)
    assert scripted.check("--shard", "1/2").case["checks"][0]["low_confidence"] == pytest.approx(0.995)


@pytest.mark.parametrize(
    ("head", "verdict", "pairs"), [("1030 1130 1230", "fail", 20), ("930 1020 1110", "inconclusive", 8)]
)
def test_only_a_likely_failure_may_pass_the_time_limit(scripted, head, verdict, pairs):
    scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head)
    case = scripted.check("--time-limit", "8s").case
    assert (case["verdict"], case["pairs"]) == (verdict, pairs)


@pytest.mark.parametrize(("head", "said"), [("700 1575", "too noisy"), ("1049 1051", "too close to the limit")])
def test_an_inconclusive_check_names_its_real_cause(scripted, head, said):
    assert said in scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", head).check().out


def test_a_log_shows_each_slow_pair_with_the_time_left(scripted, monkeypatch):
    monkeypatch.setattr("perfgate.cli.progress.SECONDS_BETWEEN_LINES", 0)
    run = scripted.config(MODEL_CONFIG).write("net.onnx", "1000").branch().write("net.onnx", "1010").check()
    assert run.err.splitlines()[1:-1] == [
        f"net: pair {n} done, about {5 - n} s left, or up to {60 - n} s if unclear" for n in range(1, 5)
    ]
