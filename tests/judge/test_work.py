"""Verdicts and warnings that depend on first runs, threads and waits, on samples that are made up."""

import numpy as np
import pytest

from perfgate.baselines.approval import allowed_sizes
from perfgate.baselines.store import Approval
from perfgate.config.load import load_config
from perfgate.judge.case import Criteria, conclude, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.measures import CPU_TIME, LATENCY, MEAN
from perfgate.normalize.findings import OutputDifference, agreement
from perfgate.normalize.sample import Sample, as_values
from perfgate.run.pair import Runs
from perfgate.run.schedule import Plan
from perfgate.run.values import values_of
from perfgate.stats.intervals import Risk


def case_with(budgets=""):
    return load_config(
        f"benchmarks: {{net: {{python: 'a.py:f', items: 1, budgets: {{{budgets}}}}}}}".encode(), "c"
    ).cases[0]


def side(us, first_us=None, mean_us=None, **facts):
    times = us * (1 + np.arange(5) / 1000) if np.isscalar(us) else us
    phases = {"first run": first_us} if first_us else {}
    samples = (Sample(as_values({LATENCY: t, MEAN: mean_us or t, CPU_TIME: t}), phases=phases, **facts) for t in times)
    return Series([each.completed(1) for each in samples])


def result(base, head, budgets="", allow=None):
    case = case_with(budgets)
    allowed = allowed_sizes(Approval("why", "", allow), case) if allow else {}
    criteria, evidence = Criteria(case, Risk(0.01), allowed), Evidence(head, base)
    return conclude(criteria, evidence, judge(criteria, evidence))


def test_timed_runs_that_skip_the_first_runs_work_on_one_side_are_no_speed_up():
    cached, real = result(side(10_000, 11_000), side(3, 12_000)), result(side(10_000, 11_000), side(3, 40))
    assert (cached.verdict, real.verdict, real.warnings) == ("inconclusive", "pass", [])
    assert "may measure a cache" in cached.warnings[0]
    assert "Only the base's" in result(side(3, 12_000), side(10_000, 11_000)).warnings[0]
    assert "no work is timed" in result(side(3, 12_000), side(3, 12_000)).warnings[0]


def test_a_first_run_that_grew_severalfold_is_mentioned_unless_all_runs_did():
    assert "first run grew from 20.0 ms to 1.50 s" in result(side(9000, 20_000), side(9000, 1.5e6)).warnings[0]
    assert not result(side(20_000, 20_000), side(200_000, 200_000)).warnings


@pytest.mark.parametrize(
    ("base_doubt", "head_us", "head_doubt", "verdict"),
    [(0, 100, 0.7, "inconclusive"), (0.7, 200, 0, "inconclusive"), (0.7, 200, 0.7, "fail"), (0, 200, 0.7, "fail")],
)
def test_no_verdict_rests_on_a_wait_that_may_favour_one_side(base_doubt, head_us, head_doubt, verdict):
    found = result(side(100, doubt=base_doubt), side(head_us, doubt=head_doubt), "cpu_time: {max_regression: 5%}")
    assert [each.verdict for each in found.checks] == [verdict, "pass" if head_us == 100 else "fail"]


def test_the_threads_at_work_are_reported_and_a_loss_that_one_core_hides_is_named():
    found = result(side(100, threads=4), side(100))
    assert (found.threads, found.notes) == ({"head": 1, "base": 4}, ["Threads at work: 4 → 1."])
    assert "set `threads` to 4" in found.warnings[0]


def test_the_warning_about_the_mean_needs_a_median_within_its_budget():
    noisy = side(np.array([100, 250, 110, 240, 158.0]), mean_us=300)
    assert (result(side(100), noisy).verdict, result(side(100), noisy).warnings) == ("inconclusive", [])
    assert "though the median is not" in result(side(100), side(100, mean_us=300)).warnings[0]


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
