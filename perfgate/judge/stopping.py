"""The stopping rule of a check: sample until every budget is settled, or the time is up."""

from dataclasses import replace

from perfgate.config.rules import OpRule
from perfgate.judge.backstops import is_raised
from perfgate.judge.case import CLEAR, Criteria, account_of, leans_over
from perfgate.judge.measure_checks import typical_change
from perfgate.judge.trial import StoppingRule, Trial
from perfgate.measures import LATENCY, THROUGHPUT
from perfgate.normalize.sample import Effort, Profiling
from perfgate.stats.intervals import MIN_PAIRS, PAIRS_TO_PASS, Risk, is_look, pairs_to_fail

PROFILES_TO_EXPLAIN = 3
MAX_PROFILES_TO_EXPLAIN = 12  # While the culprit is uncertain.
# Once one check has failed, the verdict stands. The others get this many samples to settle.
PAIRS_AFTER_A_FAILURE = 9
MAX_OVERTIME = 3  # Times the time limit, for a check that is likely to be over its budget.
LIKELY = 0.25  # The error rate of the bound that says so.
PAIRS_FOR_A_CLEAR_SLOWDOWN = 25  # However long they take.


class UntilSettled(StoppingRule):
    """Stops at the first scheduled look that settles every check, or at the time limit."""

    def __init__(self, criteria: Criteria, identical: bool = False, thorough: bool = False) -> None:
        """Sets how much to sample. A `thorough` rule profiles every sample, and takes enough for a recording."""
        # An identical model is run only to hold it to absolute limits, and one process settles a count.
        timed = [rule for rule in criteria.case.rules if not rule.is_exact and not (identical and rule.is_relative)]
        self._profiles_all = thorough or any(isinstance(rule, OpRule) for rule in timed)
        self._has_read_over = False
        self.min_samples = MIN_PAIRS if (timed or thorough) and not criteria.is_screened else 1

    def profiling(self, trial: Trial) -> Profiling:
        """Asks for one profile, which gives the exact changes, and for more only while the head is over budget."""
        if self._profiles_all:
            return Profiling.TIMES
        if not trial.taken:
            return Profiling.COUNTS
        is_wanted = len(trial.evidence.head.profiles) < PROFILES_TO_EXPLAIN and _reads_over_budget(trial)
        return Profiling.TIMES if is_wanted else Profiling.NOTHING

    def effort(self, trial: Trial) -> Effort:
        """Keeps pairs short, unless a case stays undecided or a cache that is slow to fill could decide it."""
        self._has_read_over = self._has_read_over or _reads_over_budget(trial)
        if self._has_read_over:
            return Effort.PATIENT
        is_first = not (trial.taken or trial.criteria.is_screened)
        if any(is_raised(rule, trial.evidence) for rule in trial.criteria.case.rules):
            return Effort.FULL
        return Effort.FULL if is_first or self._profiles_all or trial.taken >= PAIRS_TO_PASS else Effort.BRIEF

    def look(self, trial: Trial) -> tuple[bool, Risk]:
        risk = trial.criteria.risk
        if trial.criteria.is_screened and trial.taken < MIN_PAIRS:
            return trial.verdict == "pass", risk
        is_due = trial.taken == self.min_samples or is_look(trial.taken)
        if trial.has_time_for_another():
            return is_due and _is_settled(trial), risk
        # Past the time limit, there is one look at once and one when the overtime ends.
        has_overtime = trial.has_time_for_another(MAX_OVERTIME)
        if not is_due and risk.extra_look and (has_overtime or trial.seconds > MAX_OVERTIME * trial.limit_s):
            return False, risk
        stops = not _needs_overtime(trial, has_overtime)
        return stops, replace(risk, extra_look=risk.extra_look or trial.taken, is_last_look=stops)

    def wants_profiles(self, trial: Trial, taken: int) -> bool:
        base = trial.evidence.base
        if not (base and base.live and taken < MAX_PROFILES_TO_EXPLAIN and trial.verdict in ("fail", "accepted")):
            return False
        return taken > 0 and account_of(trial.criteria, trial.evidence).blame(trial.outcomes).is_unsettled


class UntilGainIsShown(UntilSettled):
    """Gives every pair new processes, as a layout that short pairs share could pass for a gain. Profiles the first."""

    def profiling(self, trial: Trial) -> Profiling:
        return Profiling.TIMES if self._profiles_all or not trial.taken else Profiling.NOTHING

    def effort(self, trial: Trial) -> Effort:
        return Effort.FULL

    def wants_profiles(self, trial: Trial, taken: int) -> bool:
        return False


def _reads_over_budget(trial: Trial) -> bool:
    base = trial.evidence.base
    if base is None or trial.taken < (MIN_PAIRS - 1 if trial.criteria.is_screened else 1):
        return False
    return typical_change(trial.evidence.head, base, LATENCY) > trial.criteria.case.latency_budget


def _is_settled(trial: Trial) -> bool:
    if trial.verdict == "error":
        return True
    if trial.verdict == "fail" and not _has_enough_to_fail(trial):
        return False
    if any(outcome.size_is_vague for outcome in trial.outcomes):
        return False
    if trial.verdict == "fail" and trial.taken >= PAIRS_AFTER_A_FAILURE:
        return True
    passes_on_timings = trial.verdict != "fail" and any(each.check.high_confidence for each in trial.outcomes)
    if passes_on_timings and trial.taken < PAIRS_TO_PASS and not _is_a_constant_count(trial):
        return False
    return not any(outcome.wants_more for outcome in trial.outcomes)


def _is_a_constant_count(trial: Trial) -> bool:
    """Whether all that the case is judged on is no timing, and has never varied on any side."""
    measures = trial.criteria.case.measures
    sides = trial.evidence.series.values()
    varies = any(len({sample.value(measure) for sample in side.samples}) > 1 for side in sides for measure in measures)
    return not (varies or trial.criteria.case.is_timed or THROUGHPUT in measures)


def _has_enough_to_fail(trial: Trial) -> bool:
    is_exact = any(each.check.verdict == "fail" and not each.check.low_confidence for each in trial.outcomes)
    return is_exact or trial.taken >= pairs_to_fail(trial.criteria.risk.alpha)


def _needs_overtime(trial: Trial, has_overtime: bool) -> bool:
    """Whether to go on past the time limit. Whatever a last look would newly fail goes on, while it may."""
    if trial.verdict == "fail":
        return not _has_enough_to_fail(trial)
    if trial.verdict != "inconclusive" or not (has_overtime or trial.taken < PAIRS_FOR_A_CLEAR_SLOWDOWN):
        return False
    alpha = LIKELY if has_overtime else CLEAR
    return any(leans_over(outcome, trial.criteria, trial.evidence, alpha) for outcome in trial.outcomes)
