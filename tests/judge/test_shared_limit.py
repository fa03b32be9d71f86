"""How a suite's time limit is spent, on seeded samples."""

import math

import numpy as np

from perfgate.config.load import load_config
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.shared_limit import SharedLimit
from perfgate.judge.stopping import UntilSettled
from perfgate.judge.trial import Trial
from perfgate.lineup.lineup import Lineup
from perfgate.normalize.sample import Role, Sample, values_of_runs
from perfgate.stats.intervals import is_look

(CASE,) = load_config(b"benchmarks: {ops: {pytest: .}}", "").cases


def run(cases, limit_s, seed=0):
    """Each case has a true change, the noise of a pair, and the seconds that a pair takes."""
    random, trials = np.random.default_rng(seed), []
    for _ in cases:
        criteria = Lineup(CASE, "paired").criteria(0.01 / len(cases))
        trials.append(Trial(criteria, Evidence(Series(), Series()), math.inf, UntilSettled(criteria)))
    limit = SharedLimit(limit_s, trials)
    while going := [(trial, case) for trial, case in zip(trials, cases, strict=True) if not trial.is_over]:
        for trial, (change, noise, seconds) in going:
            times = {Role.HEAD: (1 + change) * random.lognormal(0, noise), Role.BASE: 1.0}
            trial.add(
                {role: Sample(values_of_runs(np.array([[us]]))) for role, us in times.items()}, trial.seconds + seconds
            )
        limit.ration([trial for trial, _ in going if not trial.is_over])
    return trials


def test_time_goes_to_the_cases_that_it_can_settle():
    trials = run([(0, 0.08, 0.1)] * 10 + [(0, 0.5, 1.0)] * 2, 30)
    assert [trial.verdict for trial in trials[:10]].count("pass") >= 9
    assert sum(trial.seconds for trial in trials) <= 30 and all(is_look(trial.taken) for trial in trials)


def test_a_likely_failure_may_go_on_past_the_limit():
    slower, unchanged = run([(0.3, 0.08, 1.0), (0, 0.3, 1.0)], 10)
    assert (slower.verdict, unchanged.verdict, unchanged.taken) == ("fail", "inconclusive", 5) and slower.taken > 5


def test_cases_at_their_budget_keep_to_the_error_rate():
    assert sum(any(t.verdict == "fail" for t in run([(0.1, 0.05, 0.1)] * 3, 4, seed)) for seed in range(150)) <= 4
