"""One case's evidence as it comes in, and when there is enough of it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from msgspec import structs

from perfgate.config.rules import OpRule
from perfgate.judge.case import Criteria, account_of, conclude, judge
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Evidence
from perfgate.judge.explain.exact import rank_of
from perfgate.judge.measure_checks import reading_of
from perfgate.measures import LATENCY
from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Profiling, Role, Sample
from perfgate.result import CaseResult, ExactChange, Verdict, worst
from perfgate.stats.intervals import MIN_PAIRS, is_look, looks

PROFILES_TO_EXPLAIN = 3
MOST_PROFILES_TO_EXPLAIN = 12  # While the culprit is in doubt.
# Once one check has failed, the verdict stands. The others get this many samples to settle.
PAIRS_AFTER_A_FAILURE = 10
MOST_OVERTIME = 3  # Times the time limit, for a check that more samples would probably fail.


class Trial:
    def __init__(self, criteria: Criteria, evidence: Evidence, limit_s: float, thorough: bool = False) -> None:
        """A `thorough` trial profiles every sample and takes at least five, whatever its rules need."""
        self.criteria, self.evidence, self.limit_s = criteria, evidence, limit_s
        self.is_over, self.seconds = False, 0.0
        self.has_its_verdict = False  # From then on, samples only add to the explanation.
        self.findings = Findings()
        self.changes: list[ExactChange] = []  # Those that are known without running anything.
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
    def profiling(self) -> Profiling:
        """One profile gives the exact changes. More are taken only while the head looks slower."""
        head, base = self.evidence.head, self.evidence.base
        if self._profiles_all or self.has_its_verdict:
            return Profiling.TIMES
        if not head.samples:
            return Profiling.COUNTS
        if base is None or len(head.profiles) >= PROFILES_TO_EXPLAIN:
            return Profiling.NOTHING
        now, was = (fmean(series.logs(reading_of(LATENCY))) for series in (head, base))
        return Profiling.TIMES if math.expm1(now - was) > self.criteria.case.latency_budget / 2 else Profiling.NOTHING

    def seconds_left(self) -> tuple[float, float]:
        """Until its next look, and until its time limit."""
        taken = len(self.evidence.head.samples)
        if self.has_its_verdict:
            return self.seconds / taken, max(self.seconds / taken, self.limit_s - self.seconds)
        next_look = self._least if taken < self._least else next(size for size in looks() if size > taken)
        to_look, to_limit = (next_look - taken) * self.seconds / max(taken, 1), self.limit_s - self.seconds
        return (min(to_look, to_limit) if taken >= self._least and to_limit > 0 else to_look), max(to_look, to_limit)

    def add(self, samples: Mapping[Role, Sample], seconds: float) -> None:
        """`seconds` is the time spent on all samples so far."""
        seconds_spent, self.seconds = seconds - self.seconds, seconds
        for role, sample in samples.items():
            series = self.evidence.series[role]
            if not self.has_its_verdict:
                series.samples.append(sample)
            elif sample.profile:
                series.later_profiles.append(sample.profile)
        if not self.has_its_verdict:
            self._weigh()
        is_futile = self.has_its_verdict and not all(sample.profile for sample in samples.values())
        self.has_its_verdict |= self.is_over
        if self.has_its_verdict:
            self.is_over = is_futile or seconds + seconds_spent > self.limit_s or not self._wants_profiles()

    def _wants_profiles(self) -> bool:
        head, base = self.evidence.head, self.evidence.base
        taken = len(head.profiles) + len(head.later_profiles)
        if not (base and base.live and 0 < taken < MOST_PROFILES_TO_EXPLAIN):
            return False
        is_over_budget = self._verdict() in ("fail", "accepted")
        return (
            is_over_budget
            and account_of(self.criteria, self.evidence).blame(self.criteria.case.rules, self.outcomes).is_unsettled
        )

    def _weigh(self) -> None:
        self._outcomes, self.evidence.outputs = None, self.findings.outputs
        taken, seconds = len(self.evidence.head.samples), self.seconds
        if taken < self._least:
            return
        seconds_each = seconds / taken
        is_due = taken == self._least or is_look(taken)
        if seconds + seconds_each <= self.limit_s:
            self.is_over = is_due and self._is_settled(taken)
            return
        affordable = MOST_OVERTIME * self.limit_s / seconds_each
        risk = self.criteria.risk
        if is_due or risk.extra_look is None or taken + 1 > affordable:
            self.is_over = not self._is_about_to_fail(affordable)
            risk = replace(risk, extra_look=risk.extra_look or taken, is_last_look=self.is_over)
            self.criteria, self._outcomes = replace(self.criteria, risk=risk), None

    def _verdict(self) -> Verdict:
        return worst(outcome.check.verdict for outcome in self.outcomes)

    def _is_settled(self, taken: int) -> bool:
        if self._verdict() == "error":
            return True
        if any(outcome.size_is_vague for outcome in self.outcomes):
            return False
        if self._verdict() == "fail" and taken >= PAIRS_AFTER_A_FAILURE:
            return True
        return not any(outcome.wants_more for outcome in self.outcomes)

    def _is_about_to_fail(self, affordable: float) -> bool:
        if self._verdict() != "inconclusive" or affordable < len(self.evidence.head.samples) + 1:
            return False
        # Whatever a last look would fail goes on instead. So the rest of the rate is spent only once.
        at_last = judge(replace(self.criteria, risk=replace(self.criteria.risk, is_last_look=True)), self.evidence)
        return any(each.check.verdict == "fail" or each.samples_to_fail <= affordable for each in at_last)

    def result(self) -> CaseResult:
        result = conclude(self.criteria, self.evidence, self.outcomes)
        known = {change.subject for change in self.changes}
        observed = [each for each in result.exact_changes if each.kind != "setting" or each.subject not in known]
        return structs.replace(
            result,
            warnings=self.warnings + self.findings.warnings + result.warnings,
            notes=self.findings.notes + result.notes,
            seconds=self.seconds,
            inputs=self.findings.inputs,
            unexercised=self.findings.unexercised,
            exact_changes=sorted(self.changes + observed, key=rank_of),
        )
