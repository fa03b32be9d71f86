"""Decides on fresh pairs whether one version is a step, in either direction, and finds its cause."""

import math
from dataclasses import dataclass
from statistics import fmean, stdev

from msgspec import Struct
from msgspec.structs import replace

from perfgate.judge.evidence import Evidence, log_ratios, uncertainty
from perfgate.judge.explain.account import Account
from perfgate.judge.explain.blame import Blame
from perfgate.judge.measure_checks import reading_of
from perfgate.judge.stopping import PROFILES_TO_EXPLAIN
from perfgate.judge.trial import StoppingRule, Trial
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Profiling
from perfgate.result import CaseResult, Culprit, Latency
from perfgate.stats.intervals import MISS_RATE, Interval, Risk, is_look, pairs_to_fail, sequential

MAX_PAIRS = 51
MAX_PROFILES = 10
SURELY_FOUND, GIVING_UP_ERRORS = 1.5, 3  # A step of this many times the smallest is hardly ever given up on.


class StepTest(Struct, frozen=True, kw_only=True):
    """A version against the one before it, in logarithms. It is part of the files under --keep."""

    estimate: float
    low: float
    high: float
    error: float  # The estimate's standard error.
    is_sure: bool  # That it is not zero, and at least half of `min_step`.
    min_step: float
    culprit: Culprit | None = None
    comparison: CaseResult | None = None

    def is_large(self, min_step: float) -> bool:
        return abs(math.expm1(self.estimate)) >= min_step

    def is_step(self, min_step: float) -> bool:
        return self.is_sure and self.is_large(min_step)


def latency_logs(trial: Trial) -> list[float]:
    read, evidence = reading_of(LATENCY), trial.evidence
    return log_ratios(evidence.head, evidence.base, read, read) if evidence.base else []


@dataclass(frozen=True)
class UntilStepIsClear(StoppingRule):
    """Stops once a change is surely a step, or is too small to become one."""

    alpha: float
    min_step: float

    def profiling(self, trial: Trial) -> Profiling:
        logs, taken = latency_logs(trial), len(trial.evidence.head.profiles)
        looks_like_one = len(logs) > 1 and abs(fmean(logs)) >= self.min_step and taken < PROFILES_TO_EXPLAIN
        return Profiling.TIMES if looks_like_one else Profiling.NOTHING

    def look(self, trial: Trial) -> tuple[bool, Risk]:
        test, taken = self._test(trial), trial.taken
        is_spent = taken >= MAX_PAIRS or trial.seconds * (1 + 1 / taken) > trial.limit_s
        # Giving up cannot cause a false step, so it needs no scheduled look.
        size = abs(test.estimate)
        is_small = size < self.min_step and size + GIVING_UP_ERRORS * test.error < SURELY_FOUND * self.min_step
        is_due = is_look(taken) and taken >= pairs_to_fail(self.alpha)
        return is_spent or is_small or (is_due and test.is_step(self.min_step)), trial.criteria.risk

    def wants_profiles(self, trial: Trial, taken: int) -> bool:
        if taken >= MAX_PROFILES or not (test := self._test(trial)).is_step(self.min_step):
            return False
        return taken < 2 or cause_of(trial.evidence, test).is_unsettled

    def outcome(self, trial: Trial) -> StepTest:
        """Gives the finished trial's test, with the cause if it is a step."""
        found = self._test(trial)
        return explained(found, trial.evidence, trial.result()) if found.is_step(self.min_step) else found

    def _test(self, trial: Trial) -> StepTest:
        assert trial.evidence.base
        logs = latency_logs(trial)
        of_waits = max(uncertainty(trial.evidence.head, trial.evidence.base))
        sign = math.copysign(1, fmean(logs))
        strict, usual = (sequential([sign * each for each in logs], Risk(rate)) for rate in (self.alpha / 2, MISS_RATE))
        return step_test(strict, usual, sign, stdev(logs) / math.sqrt(len(logs)), self.min_step, of_waits)


def step_test(strict: Interval, usual: Interval, sign: float, error: float, min_step: float, bias: float) -> StepTest:
    """Makes a test from two intervals of the change's size: one at the command's error rate, and one at 5%."""
    low, high = sorted((sign * (usual.low - bias), sign * (usual.high + bias)))
    is_sure = strict.low > bias and usual.low - bias > min_step / 2
    return StepTest(estimate=sign * usual.estimate, low=low, high=high, error=error, is_sure=is_sure, min_step=min_step)


def explained(test: StepTest, evidence: Evidence, comparison: CaseResult) -> StepTest:
    blame = cause_of(evidence, test)
    shown = replace(comparison, checks=[], culprit=None, no_culprit=blame.why_none)
    return replace(test, culprit=blame.culprit, comparison=shown)


def cause_of(evidence: Evidence, test: StepTest) -> Blame:
    """Finds a step's culprit. A speed-up is looked at backwards, as the slowdown that undoing it would be."""
    assert evidence.base
    slow, fast = (evidence.head, evidence.base) if test.estimate > 0 else (evidence.base, evidence.head)
    size, least = math.expm1(abs(test.estimate)), math.expm1(min(abs(test.low), abs(test.high)))
    fast_us = fast.typical(reading_of(LATENCY))
    latency = Latency(base_us=fast_us, head_us=fast_us * (1 + size), change=size, low=least)
    return Account(slow, fast, latency).blame([])
