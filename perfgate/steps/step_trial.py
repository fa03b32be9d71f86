"""Decides on fresh pairs whether one version is a step, in either direction, and finds its cause."""

import math
from statistics import fmean, stdev

from msgspec.structs import replace

from perfgate.judge.evidence import Evidence, crowded_threads, log_ratios
from perfgate.judge.explain.account import Account
from perfgate.judge.explain.blame import Blame
from perfgate.judge.measure_checks import reading_of
from perfgate.judge.trial import PROFILES_TO_EXPLAIN, Trial
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Profiling
from perfgate.prepare.lineup import Lineup
from perfgate.result import CaseResult, Latency
from perfgate.stats.intervals import MIN_PAIRS, MISS_RATE, Interval, Risk, is_look, sequential
from perfgate.steps.kept import StepTest

MOST_PAIRS = 57
MOST_PROFILES = 10
SURELY_FOUND, GIVING_UP_ERRORS = 1.5, 3  # A step of this many times the smallest is hardly ever given up on.


class StepTrial(Trial):
    def __init__(self, lineup: Lineup, alpha: float, limit_s: float, min_step: float) -> None:
        super().__init__(lineup.criteria(alpha), lineup.new_evidence(), limit_s)
        self.alpha, self.min_step = alpha, min_step

    @property
    def logs(self) -> list[float]:
        read = reading_of(LATENCY)
        return log_ratios(self.evidence.head, self.evidence.base, read, read) if self.evidence.base else []

    @property
    def profiling(self) -> Profiling:
        logs, taken = self.logs, len(self.evidence.head.profiles)
        looks_like_one = len(logs) > 1 and abs(fmean(logs)) >= self.min_step and taken < PROFILES_TO_EXPLAIN
        return Profiling.TIMES if looks_like_one or self.has_its_verdict else Profiling.NOTHING

    def _weigh(self) -> None:
        taken = len(self.evidence.head.samples)
        self._outcomes, self.evidence.outputs = None, self.findings.outputs
        if taken >= MIN_PAIRS and (taken >= MOST_PAIRS or self.seconds * (1 + 1 / taken) > self.limit_s):
            self.is_over = True
        elif taken >= MIN_PAIRS:
            # Giving up cannot cause a false step, so it needs no scheduled look.
            test = self._test()
            size = abs(test.estimate)
            is_small = size < self.min_step and size + GIVING_UP_ERRORS * test.error < SURELY_FOUND * self.min_step
            self.is_over = is_small or (is_look(taken) and test.is_step(self.min_step))

    def _wants_profiles(self) -> bool:
        head = self.evidence.head
        taken = len(head.profiles) + len(head.later_profiles)
        if taken >= MOST_PROFILES or not (test := self._test()).is_step(self.min_step):
            return False
        return taken < 2 or cause_of(self.evidence, test).is_unsettled

    def _test(self) -> StepTest:
        assert self.evidence.base
        logs, doubt = self.logs, abs(crowded_threads(self.evidence.head, self.evidence.base))
        sign = math.copysign(1, fmean(logs))
        sizes = [sign * each for each in logs]
        strict, usual = sequential(sizes, Risk(self.alpha / 2)), sequential(sizes, Risk(MISS_RATE))
        return step_test(strict, usual, sign, stdev(logs) / math.sqrt(len(logs)), self.min_step, doubt)

    def test(self) -> StepTest:
        found = self._test()
        return explained(found, self.evidence, self.result()) if found.is_step(self.min_step) else found


def step_test(
    strict: Interval, usual: Interval, sign: float, error: float, min_step: float, doubt: float = 0
) -> StepTest:
    """The intervals are of the size, whichever way it goes: one at the command's error rate, and one at 5%."""
    low, high = sorted((sign * (usual.low - doubt), sign * (usual.high + doubt)))
    is_sure = strict.low > doubt and usual.low - doubt > min_step / 2
    return StepTest(estimate=sign * usual.estimate, low=low, high=high, error=error, is_sure=is_sure, min_step=min_step)


def explained(test: StepTest, evidence: Evidence, comparison: CaseResult) -> StepTest:
    blame = cause_of(evidence, test)
    shown = replace(comparison, checks=[], culprit=None, no_culprit=blame.why_none)
    return replace(test, culprit=blame.culprit, comparison=shown)


def cause_of(evidence: Evidence, test: StepTest) -> Blame:
    """A speed-up is looked at backwards, as the slowdown that undoing it would be."""
    assert evidence.base
    slow, fast = (evidence.head, evidence.base) if test.estimate > 0 else (evidence.base, evidence.head)
    size, least = math.expm1(abs(test.estimate)), math.expm1(min(abs(test.low), abs(test.high)))
    fast_us = fast.typical(reading_of(LATENCY))
    latency = Latency(base_us=fast_us, head_us=fast_us * (1 + size), change=size, low=least)
    return Account(slow, fast, latency).blame([], [])
