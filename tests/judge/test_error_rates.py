"""The rates that the decision promises, on the simulation."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from perfgate.judge.case import Criteria, alpha_of_each, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Sample
from perfgate.stats.intervals import Risk, sequential
from tests.judge.simulation import SCENARIOS, NoisyMachine, approved, creeping, model, outcomes, run_case
from tests.samples import case_with


def at_most(count, trials, rate):
    return count <= binom.ppf(0.95, trials, rate)


def test_both_error_rates_and_the_interval_hold_for_a_change_exactly_at_the_budget():
    random, case, trials = np.random.default_rng(1), case_with(), 2000
    checks = [run_case(case, 0.01, NoisyMachine(random, model(1.05), model(1)))[0] for _ in range(trials)]
    assert 0 < sum(check.verdict == "fail" for check in checks) <= 0.01 * trials
    assert 0 < sum(check.verdict == "pass" for check in checks) <= 0.05 * trials
    assert sum(check.low <= 0.05 <= check.high for check in checks) >= 0.94 * trials


@pytest.mark.slow
def test_a_gain_of_exactly_what_is_asked_is_seldom_confirmed_and_a_larger_one_mostly():
    assert 0 < outcomes(SCENARIOS["`--faster 5%`, with a gain of exactly 5%"], 1500)["pass"] <= 15
    assert outcomes(SCENARIOS["`--faster 5%`, with a gain of 8%"], 100)["pass"] > 80


@pytest.mark.slow
def test_the_false_alarm_rate_is_for_all_cases_checks_and_groups_together():
    # At 20%, a few dozen runs can tell a rate that holds from one that is not split.
    random, rate, trials = np.random.default_rng(2), 0.2, 60
    cases = [case_with('{ops: [{op: "*", each: shape, max_regression: 5%}]}')] * 3

    def runs_that_fail(alpha):
        return sum(
            any(
                check.verdict == "fail"
                for case in cases
                for check in run_case(case, alpha, NoisyMachine(random, model(1.05, 4), model(1, 4)))
            )
            for _ in range(trials)
        )

    assert runs_that_fail(alpha_of_each(cases, rate)) <= rate * trials < runs_that_fail(rate)


@pytest.mark.parametrize(("change", "verdict"), [(0.0, "pass"), (0.10, "fail")])
def test_a_clear_case_is_settled_early(change, verdict):
    random = np.random.default_rng(3)
    machines = [NoisyMachine(random, model(1 + change), model(1)) for _ in range(200)]
    assert sum(run_case(case_with(), 0.01, machine)[0].verdict == verdict for machine in machines) >= 190
    assert np.median([machine.taken for machine in machines]) <= 9


def test_the_time_limit_never_stops_a_case_before_four_pairs():
    case, machine = case_with(), NoisyMachine(np.random.default_rng(4), model(3), model(1))
    hurried = replace(case, benchmark=case.benchmark.model_copy(update={"time_limit": 1.0}))
    assert (run_case(hurried, 0.01, machine)[0].verdict, machine.taken) == ("fail", 4)


def test_bounds_hold_over_hundreds_of_samples():
    random, trials = np.random.default_rng(5), 2000
    intervals = [sequential(random.normal(0, 1, 320).tolist(), Risk(0.01, is_last_look=True)) for _ in range(trials)]
    assert at_most(sum(each.low > 0 for each in intervals), trials, 0.01)
    assert at_most(sum(each.high < 0 for each in intervals), trials, 0.05)


@pytest.mark.parametrize("recordings", [1, 3, 6])
def test_stored_timings_keep_both_rates_when_jobs_differ(recordings):
    random, criteria, trials = np.random.default_rng(6), Criteria(case_with(), Risk(0.01)), 1000

    def job(factor, processes):
        speed = factor * np.exp(random.normal(0, 0.15 / np.sqrt(2)))
        return [Sample({LATENCY: 1000 * speed * np.exp(random.normal(0, 0.01, 1))}) for _ in range(processes)]

    verdicts = []
    for _ in range(trials):
        base = Series([job(1, 1)[0] for _ in range(recordings)], live=False)
        verdicts.append(judge(criteria, Evidence(Series(job(1.05, 5)), base))[0].check.verdict)
    assert at_most(verdicts.count("fail"), trials, 0.01)
    assert at_most(verdicts.count("pass"), trials, 0.05)


@pytest.mark.parametrize(
    ("scenario", "verdict", "rate", "trials"),
    [
        ("30% of the head's processes are 40% slower", "pass", 0.05, 400),
        ("Skewed noise, exactly at the budget", "fail", 0.01, 300),
        ("Skewed noise, exactly at the budget", "pass", 0.05, 300),
        ("Unchanged, and half of all processes take twice as long", "fail", 0.01, 300),
        ("A noisy tenfold slowdown, as one of 300 checks, with no time to spare", "inconclusive", 0, 100),
        ("A screened case at twice its budget", "pass", 0.05, 300),
        ("20 cases of very unequal noise, all at the budget: the worst", "fail", 0.01, 15),
        ("Drift of 9.5% at the base and 10.5% at the head", "pass", 0.05, 100),
        ("Drift of 15% at the base, and an unchanged head", "fail", 0.01, 100),
        ("Calls move to another shape as another op goes", "fail", 0.01, 50),
        ("An op in 3 of 8 runs, exactly at its budget", "fail", 0.01, 100),
        ("One job a side of three files each, unchanged", "fail", 0.01, 400),
        ("Three recordings, exactly at the budget", "fail", 0.01, 1000),
    ],
)
def test_wrong_verdicts_are_rare(scenario, verdict, rate, trials):
    assert at_most(outcomes(SCENARIOS[scenario], trials)[verdict], trials, rate)


@pytest.mark.parametrize(
    "scenario", ["The same, and they take five times as long", "An op in 3 of 8 runs goes from 0.5 to 50 ms"]
)
def test_a_slowdown_that_a_sum_or_a_median_would_hide_is_caught(scenario):
    assert outcomes(SCENARIOS[scenario], 50) == {"fail": 50}


def test_three_recordings_catch_more_than_one():
    one, three = (outcomes(SCENARIOS[f"{count}, +80%"], 300)["fail"] for count in ("One recording", "Three recordings"))
    assert three > one


def test_steps_of_one_percent_do_not_add_up_for_ever():
    assert max(outcomes(creeping, 10)) <= 30


@pytest.mark.parametrize("size", [1.1, 2, 20])
def test_the_approval_that_a_failure_offers_is_accepted_on_another_machine(size):
    assert at_most(100 - outcomes(approved(size), 100)["accepted"], 100, 0.01)
