"""Size and throughput, on scripted timings."""

import numpy as np
import pytest

from perfgate.errors import PerfgateError
from perfgate.judge.case import Criteria, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.measures import ERRORS, LATENCY
from perfgate.normalize.sample import Sample
from perfgate.stats.intervals import Risk
from tests.repos import MODEL_CONFIG
from tests.samples import case_with


def check_of(repo, budgets, head, base="1000"):
    repo.config(f"{MODEL_CONFIG}    items: 8\n    budgets: {{latency: {{max_regression: 900%}}, {budgets}}}")
    return repo.write("net.onnx", base).branch().write("net.onnx", head).check().case["checks"][1]


@pytest.mark.parametrize(
    ("budget", "head", "verdict", "value"),
    [
        ("max_regression: 10%", "1100", "pass", 1 - 1 / 1.1),
        ("max_regression: 10%", "1120", "fail", 1 - 1 / 1.12),
        ("max_regression: 10%", "500", "pass", -1),
        ("min: 2000/s", "2000", "pass", 4000),
        ("min: 9000/s", "2000", "fail", 4000),
    ],
)
def test_throughput_is_better_when_higher(scripted, budget, head, verdict, value):
    check = check_of(scripted, f"throughput: {{{budget}}}", head)
    assert (check["verdict"], check["value"]) == (verdict, pytest.approx(value))


@pytest.mark.parametrize(
    ("budget", "head", "verdict"),
    [("max_regression: 25%", "1000 ", "pass"), ("max_regression: 25%", "1000  ", "fail"), ("max: 3B", "1000", "fail")],
)
def test_size_is_exact(scripted, budget, head, verdict):
    check = check_of(scripted, f"size: {{{budget}}}", head.encode())
    assert (check["verdict"], check["low"], check["low_confidence"]) == (verdict, check["value"], None)


def test_a_stream_budget_on_a_model_is_an_error(scripted):
    assert "run that yields" in check_of(scripted, "first_item: {max_regression: 5%}", "1001")["message"]


@pytest.mark.parametrize(
    ("was", "now"),
    [
        ("throughput: {min: 20/s}", "throughput: {min: 10/s}"),
        ("outputs: {atol: 1e-4}", "outputs: {min_cosine: 0.9}"),
        ("outputs: {min_cosine: 0.99}", "outputs: {min_cosine: 0.9}"),
        ("outputs: {atol: 0}", "outputs: {atol: 0, names: a}"),
    ],
)
def test_a_loosened_budget_is_shown(scripted, was, now):
    scripted.config(f"{MODEL_CONFIG}    items: 8\n    budgets: {{{was}}}").write("net.onnx", "1000").branch()
    assert (
        "loosened"
        in scripted.config(f"{MODEL_CONFIG}    items: 8\n    budgets: {{{now}}}").check().result["loosened"][0]
    )


@pytest.mark.parametrize(
    ("threads", "head_us", "waited", "verdict"),
    [
        ((2, 1), 1300, 0.5, "inconclusive"),
        ((1, 2), 800, 0.5, "inconclusive"),
        ((2, 1), 3000, 0.5, "fail"),
        ((2, 1), 1300, 0, "fail"),
    ],
)
def test_a_crowded_machine_cannot_tell_what_threads_gain(threads, head_us, waited, verdict):
    head, base = (
        Series(
            [Sample({LATENCY: np.array([time + n])}, threads=count, cores=count, waited_share=waited) for n in range(5)]
        )
        for time, count in zip((head_us, 1000), threads, strict=True)
    )
    assert judge(Criteria(case_with(), Risk(0.01)), Evidence(head, base))[0].check.verdict == verdict


def test_a_drop_that_could_never_happen_is_no_budget():
    with pytest.raises(PerfgateError, match="could never fail"):
        case_with("{throughput: {max_regression: 100%}}")


def test_failures_in_one_pair_fail_a_budget_that_their_share_exceeds():
    def series(*shares):
        return Series([Sample({LATENCY: np.full(3, 1000.0), ERRORS: np.array([each])}) for each in shares])

    criteria = Criteria(case_with("{errors: {max: 1%}}"), Risk(0.01, is_last_look=True))
    outcomes = judge(criteria, Evidence(series(0, 0, 0.3, 0, 0, 0), series(*[0] * 6)))
    assert (outcomes[-1].check.verdict, outcomes[-1].check.value) == ("fail", pytest.approx(0.05))


@pytest.mark.parametrize(("head_us", "verdict"), [(1000, "pass"), (2000, "inconclusive")])
def test_one_pair_can_screen_a_rate(head_us, verdict):
    head, base = (Series([Sample({LATENCY: np.full(3, float(us))}).completed(1)]) for us in (head_us, 1000))
    criteria = Criteria(case_with("{throughput: {max_regression: 10%}}"), Risk(0.01), is_screened=True)
    assert judge(criteria, Evidence(head, base))[-1].check.verdict == verdict
