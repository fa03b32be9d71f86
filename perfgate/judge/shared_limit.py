"""One time limit for all the cases of a suite, spent on those that are nearest to a verdict."""

import math
from collections.abc import Collection

from perfgate.judge.decision import limit_with, samples_to_settle
from perfgate.judge.stopping import MAX_OVERTIME, PROFILES_TO_EXPLAIN
from perfgate.judge.trial import Trial
from perfgate.stats.intervals import MIN_PAIRS, Interval, is_look, looks


class SharedLimit:
    """Stops the trials that the time left cannot settle.

    It stops one only at a scheduled look, whose bounds hold however the choice to go on is made.
    """

    def __init__(self, limit_s: float, trials: Collection[Trial]) -> None:
        self._limit_s, self._trials = limit_s, trials

    @property
    def seconds_left(self) -> float:
        return self._limit_s - sum(trial.seconds for trial in self._trials)

    def ration(self, trials: Collection[Trial]) -> None:
        """Sets time aside for each trial in turn: first for the likely failures, and then for the quickest."""
        left = self.seconds_left
        for trial in (each for each in trials if each.has_its_verdict and left <= 0):
            if len(trial.evidence.head.profiles) + len(trial.evidence.head.later_profiles) >= PROFILES_TO_EXPLAIN:
                trial.stop()
        waiting = [each for each in trials if not each.has_its_verdict and each.taken >= MIN_PAIRS]
        needs = {trial: _seconds_to_settle(trial) for trial in waiting}
        unlikely = []
        for trial in sorted(waiting, key=lambda each: (not _leans_to_fail(each), needs[each])):
            # Running out of time must not let a slowdown through that a little more would prove.
            has_overtime = _leans_to_fail(trial) and trial.verdict != "fail"
            if has_overtime and needs[trial] <= left + (MAX_OVERTIME - 1) * self._limit_s:
                left -= _seconds_until(trial, trial.taken + 1)  # Noise may be all that it leans on.
            elif needs[trial] <= left:
                left -= needs[trial]
            else:
                unlikely.append(trial)
        for trial in unlikely:  # An estimate from few pairs is rough, so spare time goes to these.
            if (to_look := _seconds_until(trial, trial.taken + 1)) <= left or not is_look(trial.taken):
                left -= to_look
            else:
                trial.stop()


def _leans_to_fail(trial: Trial) -> bool:
    return trial.verdict == "fail" or any(math.isfinite(each.samples_to_fail) for each in trial.outcomes)


def _seconds_to_settle(trial: Trial) -> float:
    needed = trial.taken + 1
    for check in (each.check for each in trial.outcomes if each.wants_more):
        if check.value is not None and check.low is not None and check.high is not None:
            limit = limit_with(check.budget, check.allowed)
            needed = max(needed, samples_to_settle(Interval(check.value, check.low, check.high), limit, trial.taken))
    return _seconds_until(trial, needed)


def _seconds_until(trial: Trial, samples: int) -> float:
    """Estimates the time until the first look that has that many samples."""
    return (next(size for size in looks() if size >= samples) - trial.taken) * trial.latest_seconds
