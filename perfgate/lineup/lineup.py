"""What one case is compared with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from msgspec import structs

from perfgate.baselines.store import Approval
from perfgate.config.case import Case
from perfgate.config.rules import MeasureRule
from perfgate.errors import PerfgateError
from perfgate.judge.case import Criteria
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.explain.exact import rank_of
from perfgate.kinds import kind_of
from perfgate.kinds.installation import Installation
from perfgate.lineup.version import Version
from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Role
from perfgate.result import CaseResult, ExactChange, Mode
from perfgate.run.sampler import Subject
from perfgate.run.side import Side, SideError
from perfgate.stats.intervals import Risk
from perfgate.worker.contract import Listing


@dataclass(frozen=True)
class Facts:
    """What the probes have shown of one case."""

    faults: Mapping[Role, PerfgateError] = field(default_factory=dict)  # Of the sides that do not run.
    names: Mapping[Role, str] = field(default_factory=dict)  # In each side's suite.
    versions: Mapping[Role, Version] = field(default_factory=dict)  # Of a side that runs the other's benchmark.
    lent_files: frozenset[str] = frozenset()  # Which it has from the other.
    listing: Listing | None = None  # The head's, by which the anchor is lent the suite's files.
    is_edited: bool = False  # Whether each side runs its own version of a suite, though the two differ.
    is_unchanged: bool = False  # Whether the change leaves its whole suite as it was.
    is_affected: bool = True  # False if it ran none of the code that changed.
    is_self_contained: bool = False  # Whether its processes left files, ports and devices alone.
    needs_all_cores: bool = False
    runs_apart: bool = False
    probe_s: float = 0.0  # For all the cases that share its probes.
    also: "Facts | None" = None  # For a second comparison. The worse of the two counts.
    weight: float = 1.0  # Of its checks, when the false-alarm rate is split.

    def notes(self) -> Iterator[str]:
        """Says how the comparison was made."""
        if self.versions:
            lender = "head" if Role.BASE in self.versions else "base"
            yield f"The benchmark's files changed, so both sides ran the {lender}'s version of them."
        if self.is_edited:
            yield f"No version of the benchmark runs on both sides, so the base ran its own {self.names[Role.BASE]}."
        if self.needs_all_cores:
            yield "It ran on all cores, as the sides use them differently. To choose the number, set `threads`."
        if self.runs_apart:
            yield "The sides cannot run at the same time, so they ran one after the other, which is noisier."

    def with_fault(self, fault: SideError) -> "Facts":
        if fault.role is Role.ANCHOR and self.listing:  # It may still run its own version of the suite.
            return replace(self, listing=None)
        return replace(self, faults={**self.faults, fault.role: fault})


@dataclass(frozen=True)
class Lineup:
    """The sides of one case by role, live or recorded, with the mode in which they are compared."""

    case: Case
    mode: Mode
    live: Mapping[Role, Side] = field(default_factory=dict)  # The sides to run now.
    recorded: Mapping[Role, Series] = field(default_factory=dict)  # The sides that were run in other jobs.
    history: Series | None = None  # Recordings that show how much jobs on this machine differ.
    anchor_is_base: bool = False
    no_base: str | None = None  # Why nothing is compared, though the base has this case.
    no_anchor: str | None = None  # Why drift cannot be judged, though the anchor has this case.
    changes: tuple[ExactChange, ...] = ()  # To the way that the case is run.
    approval: Approval | None = None
    warnings: tuple[str, ...] = ()
    facts: Facts = field(default_factory=Facts)

    @classmethod
    def of_pair(cls, case: Case, head: Side, base: Side, is_self_contained: bool = False) -> "Lineup":
        return cls(case, "paired", {Role.HEAD: head, Role.BASE: base}, facts=Facts(is_self_contained=is_self_contained))

    def new_subject(self, patience: float = 1.0) -> Subject:
        """Tells the runner what the budgets need of the live sides' samples."""
        case = self.case
        budgets = case.benchmark.budgets
        return Subject(
            case.name,
            self.live,
            case.measures,
            needs_modules=any(budget.module is not None for budget in budgets.ops),
            needs_outputs=case.needs_a_gain and not budgets.outputs,
            needs_counts=bool(budgets.ops),
            rtol=(budgets.outputs and budgets.outputs.rtol) or 0.0,
            patience=patience,
            is_self_contained=self.facts.is_self_contained or not kind_of(case.benchmark).needs_a_probe,
            runs_apart=case.runs_apart,
            findings=Findings(packages=self._changed_packages()),
        )

    def _changed_packages(self) -> list[tuple[str, str, str]]:
        if Role.BASE not in self.live:
            return []
        was, now = (Installation.of(self.live[role]).versions for role in (Role.BASE, Role.HEAD))
        names = sorted(name for name in {*was, *now} if was.get(name) != now.get(name))
        # One that both sides have is the likelier cause.
        names.sort(key=lambda name: not (name in was and name in now))
        return [(name, was.get(name, "absent"), now.get(name, "absent")) for name in names]

    def described(self, result: CaseResult) -> CaseResult:
        """Adds to a trial's result what was known without running anything."""
        known = {change.subject for change in self.changes}
        observed = [each for each in result.exact_changes if each.kind != "setting" or each.subject not in known]
        changes = sorted([*self.changes, *observed], key=rank_of)
        notes = [*(self.facts.notes() if self.mode == "paired" else ()), *result.notes]
        return structs.replace(result, warnings=[*self.warnings, *result.warnings], notes=notes, exact_changes=changes)

    def criteria(self, alpha: float) -> Criteria:
        case = self.case
        can_screen = all(isinstance(rule, MeasureRule) and rule.is_relative for rule in case.rules)
        is_screened = can_screen and self.mode == "paired" and not self.facts.is_affected
        criteria = Criteria(case, Risk(alpha * self.facts.weight), is_screened=is_screened)
        if self.compares and case.is_timed:
            criteria = criteria.with_backstops()
        if (approval := self.approval) is None:
            return criteria
        return replace(
            criteria,
            allowed=approval.allowed_sizes(criteria.case),
            reason=approval.reason,
            waived=approval.waived_checks(case),
            covers_the_case=approval.covers(case),
        )

    @property
    def compares(self) -> bool:
        """Whether its relative rules are measured."""
        return self.mode in ("paired", "stored")

    def new_evidence(self) -> Evidence:
        """Makes evidence with the recorded sides, and an empty series for each live one."""
        series = {Role.HEAD: Series()} | {role: Series(source=side.source) for role, side in self.live.items()}
        for role, each in self.recorded.items():
            series[role] = replace(each, samples=[sample.completed(self.case.items) for sample in each.samples])
        return Evidence(
            head=series[Role.HEAD],
            base=series.get(Role.BASE),
            anchor=series.get(Role.BASE if self.anchor_is_base else Role.ANCHOR),
            history=self.history,
            identical=self.mode == "identical",
            noise=self.case.benchmark.noise,
            no_base=self.no_base,
            no_anchor=self.no_anchor,
        )
