"""One case's evidence as it comes in, and when there is enough of it."""

import math
from collections.abc import Mapping
from statistics import fmean

from msgspec.structs import replace

from perfgate.config.rules import OpRule
from perfgate.judge.case import Criteria, conclude, judge
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Evidence
from perfgate.judge.measure_checks import reading_of
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Role, Sample
from perfgate.result import CaseResult, worst
from perfgate.stats.intervals import MIN_PAIRS, is_look

MOST_PROFILES_TO_EXPLAIN = 3
# Once one check has failed, the verdict stands. The others get this many samples to settle.
PAIRS_AFTER_A_FAILURE = 10


class Trial:
    def __init__(self, criteria: Criteria, evidence: Evidence, limit_s: float, thorough: bool = False) -> None:
        """A `thorough` trial profiles every sample and takes at least five, whatever its rules need."""
        self.criteria, self.evidence, self.limit_s = criteria, evidence, limit_s
        self.is_over = False
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._outcomes: list[Judged] | None = None
        # An identical model is run only to hold it to absolute limits, and one process settles a count.
        rules = criteria.case.rules
        timed = [rule for rule in rules if not rule.is_exact and not (evidence.identical and rule.is_relative)]
        self._profiles_all = thorough or any(isinstance(rule, OpRule) for rule in timed)
        self._least = MIN_PAIRS if timed or thorough else 1

    @property
    def outcomes(self) -> list[Judged]:
        if self._outcomes is None:
            self._outcomes = judge(self.criteria, self.evidence)
        return self._outcomes

    @property
    def wants_profile(self) -> bool:
        """One profile gives the exact changes. More are taken only while the head looks slower."""
        head, base = self.evidence.head, self.evidence.base
        if self._profiles_all or not head.samples:
            return True
        if base is None or len(head.samples) >= MOST_PROFILES_TO_EXPLAIN:
            return False
        now, was = (fmean(series.logs(reading_of(LATENCY))) for series in (head, base))
        return math.expm1(now - was) > self.criteria.case.latency_budget / 2

    def add(self, samples: Mapping[Role, Sample], seconds: float) -> None:
        """`seconds` is the time spent on all samples so far."""
        for role, sample in samples.items():
            self.evidence.series[role].samples.append(sample)
        self._outcomes = None
        taken = len(self.evidence.head.samples)
        if taken >= self._least:
            out_of_time = seconds * (taken + 1) / taken > self.limit_s
            self.is_over = out_of_time or ((taken == self._least or is_look(taken)) and self._is_settled(taken))

    def _is_settled(self, taken: int) -> bool:
        verdict = worst(outcome.check.verdict for outcome in self.outcomes)
        if verdict == "error" or (verdict == "fail" and taken >= PAIRS_AFTER_A_FAILURE):
            return True
        return not any(outcome.wants_more for outcome in self.outcomes)

    def result(self) -> CaseResult:
        result = conclude(self.criteria, self.evidence, self.outcomes)
        return replace(result, warnings=self.warnings + result.warnings, notes=self.notes + result.notes)
