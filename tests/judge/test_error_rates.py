"""The whole decision on seeded, unkind noise: the real stopping rule and comparator, with made-up processes."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binom

from perfgate.judge.case import Criteria, alpha_of_each, judge
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.trial import Trial
from perfgate.measures import LATENCY
from perfgate.normalize.profile import Group, Key, Profile
from perfgate.normalize.sample import Role, Sample
from perfgate.stats.intervals import sequential
from tests.samples import case_with

ROUNDS = 8
SECONDS_A_PAIR = 3.5  # So the default time limit ends at 17 pairs, at the fifth look.


class NoisyMachine:
    """Its speed wanders, single blocks stall, and each process has a heavy-tailed speed of its own."""

    def __init__(self, random, change, groups=0):
        self.random, self.change, self.groups, self.taken, self.speed = random, change, groups, 0, 0.0

    def sample(self):
        self.taken += 1
        drift = self.speed + np.cumsum(self.random.normal(0, 0.02, ROUNDS))
        self.speed = drift[-1]
        return {Role.HEAD: self.process(np.exp(drift) * (1 + self.change)), Role.BASE: self.process(np.exp(drift))}

    def process(self, speed):
        shape = (self.groups + 1, ROUNDS)
        stalls = (self.random.random(shape) < 0.1) * self.random.exponential(0.5, shape)
        own = 0.01 * self.random.standard_t(3, (self.groups + 1, 1))
        latency, *ops = 1000 * speed * np.exp(own + stalls + self.random.normal(0, 0.01, shape))
        groups = {
            Key("op", f"Op{n}", "", "float[1]"): Group(1, np.arange(ROUNDS), times) for n, times in enumerate(ops)
        }
        return Sample({LATENCY: latency}, profile=Profile("onnxruntime", sum(ops), groups, ROUNDS) if ops else None)


def run_case(case, alpha, machine):
    trial = Trial(Criteria(case, alpha), Evidence(Series(), Series()), case.benchmark.time_limit / 1e6)
    while not trial.is_over:
        trial.add(machine.sample(), machine.taken * SECONDS_A_PAIR)
    return [each.check for each in trial.outcomes]


def at_most(count, trials, rate):
    return count <= binom.ppf(0.95, trials, rate)


def test_both_error_rates_and_the_interval_hold_for_a_change_exactly_at_the_budget():
    random, case, trials = np.random.default_rng(1), case_with(), 2000
    checks = [run_case(case, 0.01, NoisyMachine(random, 0.05))[0] for _ in range(trials)]
    assert 0 < sum(check.verdict == "fail" for check in checks) <= 0.01 * trials
    assert 0 < sum(check.verdict == "pass" for check in checks) <= 0.05 * trials
    assert sum(check.low <= 0.05 <= check.high for check in checks) >= 0.94 * trials


def test_the_false_alarm_rate_is_for_all_cases_checks_and_groups_together():
    # At 20%, a few dozen runs can tell a rate that holds from one that is not split.
    random, rate, trials = np.random.default_rng(2), 0.2, 60
    cases = [case_with('{ops: [{op: "*", each: shape, max_regression: 5%}]}')] * 3

    def runs_that_fail(alpha):
        return sum(
            any(
                check.verdict == "fail"
                for case in cases
                for check in run_case(case, alpha, NoisyMachine(random, 0.05, 4))
            )
            for _ in range(trials)
        )

    assert runs_that_fail(alpha_of_each(cases, rate)) <= rate * trials < runs_that_fail(rate)


@pytest.mark.parametrize(("change", "verdict"), [(0.0, "pass"), (0.10, "fail")])
def test_a_clear_case_is_settled_early(change, verdict):
    random = np.random.default_rng(3)
    machines = [NoisyMachine(random, change) for _ in range(200)]
    assert sum(run_case(case_with(), 0.01, machine)[0].verdict == verdict for machine in machines) >= 190
    assert np.median([machine.taken for machine in machines]) <= 7


def test_the_time_limit_never_stops_a_case_before_five_pairs():
    case, machine = case_with(), NoisyMachine(np.random.default_rng(4), 2.0)
    hurried = replace(case, benchmark=case.benchmark.model_copy(update={"time_limit": 1.0}))
    assert (run_case(hurried, 0.01, machine)[0].verdict, machine.taken) == ("fail", 5)


def test_bounds_hold_over_hundreds_of_samples():
    random, trials = np.random.default_rng(5), 2000
    intervals = [sequential(random.normal(0, 1, 320).tolist(), 0.01) for _ in range(trials)]
    assert at_most(sum(each.low > 0 for each in intervals), trials, 0.01)
    assert at_most(sum(each.high < 0 for each in intervals), trials, 0.05)


@pytest.mark.parametrize("recordings", [1, 3, 6])
def test_stored_timings_keep_both_rates_when_jobs_differ(recordings):
    random, criteria, trials = np.random.default_rng(6), Criteria(case_with(), 0.01), 1000

    def job(factor, processes):
        speed = factor * np.exp(random.normal(0, 0.15 / np.sqrt(2)))
        return [Sample({LATENCY: 1000 * speed * np.exp(random.normal(0, 0.01, 1))}) for _ in range(processes)]

    verdicts = []
    for _ in range(trials):
        base = Series([job(1, 1)[0] for _ in range(recordings)], live=False)
        verdicts.append(judge(criteria, Evidence(Series(job(1.05, 5)), base))[0].check.verdict)
    assert at_most(verdicts.count("fail"), trials, 0.01)
    assert at_most(verdicts.count("pass"), trials, 0.05)
