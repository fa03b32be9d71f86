"""Verdicts that depend on first calls, means, threads and waits, on samples that are made up."""

from dataclasses import replace

import numpy as np
import pytest

from perfgate.baselines.store import Approval
from perfgate.config.load import load_config
from perfgate.judge.backstops import risk_of
from perfgate.judge.case import Criteria, conclude, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.measures import CPU_TIME, FIRST_CALL, LATENCY, MEAN, OWN_CALL
from perfgate.normalize.findings import OutputDifference, agreement
from perfgate.normalize.sample import Sample, as_values
from perfgate.run.pair import Runs
from perfgate.run.schedule import Plan
from perfgate.run.timing import values_of
from perfgate.stats.intervals import Risk


def case_with(budgets=""):
    return load_config(
        f"benchmarks: {{net: {{python: 'a.py:f', items: 1, budgets: {{{budgets}}}}}}}".encode(), "c"
    ).cases[0]


def side(us, first_us=None, mean_us=None, own_us=None, **facts):
    times = us * (1 + np.arange(5) / 1000) if np.isscalar(us) else us
    means = times if mean_us is None else np.broadcast_to(mean_us, len(times))
    values = ({LATENCY: t, MEAN: mean, CPU_TIME: t} for t, mean in zip(times, means, strict=True))
    samples = (Sample(as_values(each | {FIRST_CALL: first_us, OWN_CALL: own_us}), **facts) for each in values)
    return Series([each.completed(1) for each in samples])


def result(base, head, budgets="", allow=None, sizes=None):
    criteria = Criteria(case_with(budgets), Risk(0.01)).with_backstops()
    if allow or sizes:
        approval = Approval("why", "", allow, {"net": sizes} if sizes else {})
        criteria = replace(criteria, allowed=approval.allowed_sizes(criteria.case))
    evidence = Evidence(head, base)
    return conclude(criteria, evidence, judge(criteria, evidence))


BACKSTOPS = {
    "a used-up input's work grows": (side(2, 200), side(2, 500), "first_call"),
    "a new cache hides slower work": (side(10_000, 11_000), side(3, 30_000), "first_call"),
    "a new cache": (side(10_000, 11_000), side(3, 12_000), None),
    "an import is put off until the first call": (side(1000, 1100), side(1000, 50_000), None),
    "a quick function gains a table": (side(1, 30), side(1, 600), None),
    "only cold caches": (side(1, 20), side(1, 60), None),
    "the first call compiles": (side(10), side(10), None),
    "some calls get slower": (side(100), side(100, mean_us=300), "mean"),
    "the machine stalls in two pairs": (side(100), side(100, mean_us=[900, 100, 400, 100, 100]), None),
    "making an iterable gets slower": (side(9000, own_us=20), side(9000, own_us=60), "own_call"),
    "making one is still a trifle": (side(9000, own_us=2), side(9000, own_us=6), None),
    "all calls get slower": (side(100, 5000), side(300, 15_000), "latency"),
}


@pytest.mark.parametrize(("base", "head", "failed"), BACKSTOPS.values(), ids=BACKSTOPS)
def test_work_that_the_median_does_not_show_is_judged(base, head, failed):
    found = {check.name: check.verdict for check in result(base, head).checks}
    assert found == {"latency": "pass"} | ({failed: "fail"} if failed else {})


@pytest.mark.parametrize(("mean_us", "verdict"), [(300, "accepted"), (900, "fail")])
def test_an_approval_of_latency_alone_covers_the_mean(mean_us, verdict):
    assert result(side(100), side(300, mean_us=mean_us), sizes={"latency": 2.0}).verdict == verdict


@pytest.mark.parametrize(
    ("base_doubt", "head_us", "head_doubt", "verdict"),
    [(0, 100, 0.7, "inconclusive"), (0.7, 200, 0, "inconclusive"), (0.7, 200, 0.7, "fail"), (0, 200, 0.7, "fail")],
)
def test_no_verdict_rests_on_a_wait_that_may_favour_one_side(base_doubt, head_us, head_doubt, verdict):
    found = result(side(100, doubt=base_doubt), side(head_us, doubt=head_doubt), "cpu_time: {max_regression: 5%}")
    assert [each.verdict for each in found.checks] == [verdict, "pass" if head_us == 100 else "fail"]


def test_the_threads_at_work_are_reported():
    found = result(side(100, threads=4), side(100))
    assert (found.threads, found.notes) == ({"head": 1, "base": 4}, ["Threads at work: 4 → 1."])


@pytest.mark.parametrize(("head_us", "verdict"), [(200, "accepted"), (3000, "fail")])
def test_an_approval_of_twice_the_time_allows_half_the_throughput(head_us, verdict):
    assert result(side(100), side(head_us), "throughput: {max_regression: 10%}", 1.0).checks[1].verdict == verdict


def test_a_clock_that_never_ticked_gives_no_cpu_time():
    def cpu_time(ticks):
        runs = Runs(*np.zeros((len(Runs._fields), 1)))._replace(times=np.ones(4), cpu_times=np.array(ticks, float))
        return values_of(runs._replace(to_first_item=np.ones(4), items=np.ones(4)), Plan(0, 1, 4), True).get(CPU_TIME)

    assert (cpu_time([0] * 4), cpu_time([0, 0, 10_000, 0])) == (None, [2500])


def test_outputs_in_the_same_direction_but_of_another_size_do_not_agree():
    scaled, rounded = (OutputDifference("y", max_abs_error=error, cosine=1.0, largest=8.0) for error in (792.0, 1e-6))
    assert agreement([scaled]).startswith("Outputs differ") and agreement([rounded]).startswith("Outputs agree")


def test_however_many_backstops_a_case_has_they_spend_no_more_than_its_rate():
    criteria = Criteria(case_with("memory: {max: 1GB}"), Risk(0.01)).with_backstops()
    rules = [rule for rule in criteria.case.rules if rule.name != "memory max"]
    assert len(rules) == 6
    assert sum(risk_of(rule, criteria.case, criteria.risk).alpha for rule in rules) == pytest.approx(0.01)
