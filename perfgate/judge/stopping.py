"""The stopping rule of a check: sample until every budget is settled, or the time is up."""

import math
from dataclasses import replace
from statistics import fmean

from perfgate.config.rules import OpRule
from perfgate.judge.case import Criteria, account_of, judge
from perfgate.judge.measure_checks import reading_of
from perfgate.judge.trial import StoppingRule, Trial
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Profiling
from perfgate.stats.intervals import MIN_PAIRS, Risk, is_look

PROFILES_TO_EXPLAIN = 3
MAX_PROFILES_TO_EXPLAIN = 12  # While the culprit is uncertain.
# Once one check has failed, the verdict stands. The others get this many samples to settle.
PAIRS_AFTER_A_FAILURE = 10
MAX_OVERTIME = 3  # Times the time limit, for a check that more samples would probably fail.


class UntilSettled(StoppingRule):
    """Stops at the first scheduled look that settles every check, or at the time limit."""

    def __init__(self, criteria: Criteria, identical: bool = False, thorough: bool = False) -> None:
        """Sets how much to sample. A `thorough` rule profiles every sample and takes at least five."""
        # An identical model is run only to hold it to absolute limits, and one process settles a count.
        timed = [rule for rule in criteria.case.rules if not rule.is_exact and not (identical and rule.is_relative)]
        self._profiles_all = thorough or any(isinstance(rule, OpRule) for rule in timed)
        self.min_samples = MIN_PAIRS if timed or thorough else 1

    def profiling(self, trial: Trial) -> Profiling:
        """Asks for one profile, which gives the exact changes, and for more only while the head looks slower."""
        head, base = trial.evidence.head, trial.evidence.base
        if self._profiles_all:
            return Profiling.TIMES
        if not head.samples:
            return Profiling.COUNTS
        if base is None or len(head.profiles) >= PROFILES_TO_EXPLAIN:
            return Profiling.NOTHING
        now, was = (fmean(series.logs(reading_of(LATENCY))) for series in (head, base))
        return Profiling.TIMES if math.expm1(now - was) > trial.criteria.case.latency_budget / 2 else Profiling.NOTHING

    def look(self, trial: Trial) -> tuple[bool, Risk]:
        taken, risk, seconds_each = trial.taken, trial.criteria.risk, trial.seconds / trial.taken
        is_due = taken == self.min_samples or is_look(taken)
        if trial.seconds + seconds_each <= trial.limit_s:
            return is_due and _is_settled(trial), risk
        affordable = MAX_OVERTIME * trial.limit_s / seconds_each
        if not (is_due or risk.extra_look is None or taken + 1 > affordable):
            return False, risk
        stops = not _is_about_to_fail(trial, affordable)
        return stops, replace(risk, extra_look=risk.extra_look or taken, is_last_look=stops)

    def wants_profiles(self, trial: Trial, taken: int) -> bool:
        base, criteria = trial.evidence.base, trial.criteria
        if not (base and base.live and 0 < taken < MAX_PROFILES_TO_EXPLAIN and trial.verdict in ("fail", "accepted")):
            return False
        return account_of(criteria, trial.evidence).blame(criteria.case.rules, trial.outcomes).is_unsettled


def _is_settled(trial: Trial) -> bool:
    if trial.verdict == "error":
        return True
    if any(outcome.size_is_vague for outcome in trial.outcomes):
        return False
    if trial.verdict == "fail" and trial.taken >= PAIRS_AFTER_A_FAILURE:
        return True
    return not any(outcome.wants_more for outcome in trial.outcomes)


def _is_about_to_fail(trial: Trial, affordable: float) -> bool:
    if trial.verdict != "inconclusive" or affordable < trial.taken + 1:
        return False
    # Whatever a last look would fail goes on instead. So the rest of the rate is spent only once.
    at_last = judge(replace(trial.criteria, risk=replace(trial.criteria.risk, is_last_look=True)), trial.evidence)
    return any(each.check.verdict == "fail" or each.samples_to_fail <= affordable for each in at_last)
