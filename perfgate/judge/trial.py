"""Collects one case's samples and judges them as they come in."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from perfgate.config.rules import MeasureRule
from perfgate.judge.case import Criteria, conclude, judge
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Evidence
from perfgate.judge.explain.exact import with_packages
from perfgate.judge.explain.start_up import PHASES, with_cause
from perfgate.measures import Measure
from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Effort, Profiling, Role, Sample
from perfgate.result import CaseResult, Verdict, worst
from perfgate.stats.intervals import MIN_PAIRS, Risk
from perfgate.worker.contract import LineCost


class StoppingRule(ABC):
    """Decides when a trial has enough samples, and which of them to profile. It only reads the trial."""

    min_samples = MIN_PAIRS

    def profiling(self, trial: "Trial") -> Profiling:
        """Says what the next sample's profile is needed for, while there is no verdict."""
        return Profiling.NOTHING

    def effort(self, trial: "Trial") -> Effort:
        """Says how long the next pair is to run."""
        return Effort.FULL

    @abstractmethod
    def look(self, trial: "Trial") -> tuple[bool, Risk]:
        """Says whether the verdict stands after the latest sample, and at which risk to judge from now on."""

    def wants_profiles(self, trial: "Trial", taken: int) -> bool:
        """Whether explaining the verdict needs more profiles than were `taken`."""
        return False


class Trial:
    """Collects one case's samples until its stopping rule has a verdict, and then profiles to explain that."""

    def __init__(self, criteria: Criteria, evidence: Evidence, limit_s: float, rule: StoppingRule) -> None:
        self.criteria = criteria
        self.evidence = evidence
        self.limit_s = limit_s
        self.is_over = False
        self.seconds = 0.0
        self.findings = Findings()
        self._rule = rule
        self.has_its_verdict = False  # From then on, samples only add to the explanation.
        self._outcomes: list[Judged] | None = None
        self._conclusion: CaseResult | None = None
        self.start_up_costs: Mapping[Role, list[LineCost]] = {}

    @property
    def taken(self) -> int:
        return len(self.evidence.head.samples)

    @property
    def outcomes(self) -> list[Judged]:
        if self._outcomes is None:
            self._outcomes = judge(self.criteria, self.evidence)
        return self._outcomes

    @property
    def verdict(self) -> Verdict:
        return worst(outcome.check.verdict for outcome in self.outcomes)

    @property
    def profiling(self) -> Profiling:
        return Profiling.TIMES if self.has_its_verdict else self._rule.profiling(self)

    @property
    def effort(self) -> Effort:
        return self._rule.effort(self)

    def has_time_for_another(self, limits: float = 1) -> bool:
        """Whether one more sample would end within that many times the time limit."""
        return self.seconds + self.seconds / self.taken <= limits * self.limit_s

    def add(self, samples: Mapping[Role, Sample], seconds: float, findings: Findings | None = None) -> None:
        """Takes one sample of each side. `seconds` and `findings` cover all samples so far."""
        self._conclusion = None
        self.seconds = seconds
        self.findings = findings or self.findings
        is_futile = self.has_its_verdict and not all(sample.profile for sample in samples.values())
        for role, sample in samples.items():
            if not self.has_its_verdict:
                self.evidence.series[role].samples.append(sample)
            elif sample.profile:
                self.evidence.series[role].later_profiles.append(sample.profile)
        if not self.has_its_verdict:
            self.evidence, self._outcomes = replace(self.evidence, outputs=self.findings.outputs), None
            if self.taken >= self._rule.min_samples:
                self.has_its_verdict, risk = self._rule.look(self)
                if risk != self.criteria.risk:
                    self.criteria, self._outcomes = replace(self.criteria, risk=risk), None
        if self.has_its_verdict:
            head = self.evidence.head
            profiles = len(head.profiles) + len(head.later_profiles)
            self.is_over = is_futile or not self.has_time_for_another() or not self._rule.wants_profiles(self, profiles)

    def stop(self) -> None:
        """Ends it with the verdict that it has. Call it only once it has one, or at a scheduled look."""
        self.is_over = True

    @property
    def failed_measures(self) -> dict[str, Measure]:
        """The measure of each failed check."""
        failed = (outcome.rule for outcome in self.outcomes if outcome.check.verdict == "fail")
        return {rule.name: rule.measure for rule in failed if isinstance(rule, MeasureRule)}

    @property
    def failed_at_start_up(self) -> bool:
        return not PHASES.keys().isdisjoint(self.failed_measures.values())

    def result(self) -> CaseResult:
        result = self._conclusion = self._conclusion or conclude(self.criteria, self.evidence, self.outcomes)
        if failed := self.failed_measures:
            sides = self.evidence.head, self.evidence.base, self.start_up_costs
            checks = [with_cause(c, failed[c.name], *sides) if c.name in failed else c for c in result.checks]
            result = structs.replace(result, checks=checks)
        return structs.replace(
            result,
            warnings=self.findings.warnings + result.warnings,
            notes=self.findings.notes + result.notes,
            exact_changes=with_packages(result.exact_changes, self.findings.packages),
            seconds=self.seconds,
            inputs=self.findings.inputs,
            unexercised=self.findings.unexercised,
        )
