"""Decides what a case is compared with."""

import shlex
from contextlib import suppress
from dataclasses import replace
from functools import cache

from perfgate.baselines.store import Baseline, path_of
from perfgate.config.case import Case
from perfgate.config.changes import setting_changes
from perfgate.config.rules import MeasureRule, OpRule
from perfgate.errors import FAILURES, PerfgateError
from perfgate.judge.evidence import Series
from perfgate.kinds import kind_named, kind_of, shared_kind
from perfgate.kinds.installation import Installation, are_identical
from perfgate.kinds.unmet_pins import with_unmet_pins
from perfgate.lineup.lineage import Lineage
from perfgate.lineup.lineup import Facts, Lineup
from perfgate.lineup.listings import files_of_a_suite
from perfgate.lineup.sides import Sides
from perfgate.lineup.states import Claim, NotRunError, claim_of, never_had
from perfgate.lineup.stored import Stored, changed_input_files, recordings, stand_in
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import ExactChange, Mode
from perfgate.run.side import AbsentError, Side, SideError, UnequalSidesError, reason_of
from perfgate.workspace.inputs import input_paths

WAIVE = "If nothing else helps, let this one change go unmeasured: `perfgate update -k {} --allow 0% --reason ...`"


class Planner:
    """Lines up the head's cases against one base."""

    def __init__(self, project: Project, base: Version | None) -> None:
        self.project = project
        self.sides = Sides(project, base)
        self._base = base
        self._options = project.options
        self._lineage_of = cache(Lineage)

    def base_of(self, benchmark: str) -> Version | None:
        return self._base.holding(benchmark) if self._base else None

    def variants(self, case: Case) -> list[Case]:
        """Lists the head's cases for one that the config declares."""
        with suppress(*FAILURES):  # The declared case then reports it.
            return kind_of(case.benchmark).variants(case, lambda: self.sides.of_the_head(case))
        return [case]

    def sides_to_probe(self, case: Case, facts: Facts) -> dict[Role, Side]:
        """Makes the head and the base, if that can be made. Returns none if they are identical and need no run."""
        case = replace(case, has_all_cores=kind_of(case.benchmark).runs_any_code and not case.load)
        head = self._head_of(case, facts)
        base = self.base_of(case.benchmark_name)
        if not (base and isinstance(side := self._side_at(base, Role.BASE, case, head, facts), Side)):
            return {Role.HEAD: head}
        if are_identical(head, side) and not self._options.always_measure:
            return {Role.HEAD: head} if _must_run_anyway(base, case, head) else {}
        return {Role.HEAD: head, Role.BASE: side}

    def line_up(self, case: Case, facts: Facts) -> Lineup:
        """Plans one case from what is known of its sides. Raises the reason if it cannot be judged."""
        if isinstance(fault := facts.faults.get(Role.HEAD), AbsentError):
            why = f"the base runs it, but {fault}. {WAIVE.format(shlex.quote(case.benchmark_name))}"
            unrun = case.keeping(lambda rule: rule.is_relative and isinstance(rule, MeasureRule))
            return _uncompared(self._with_approval(Lineup(unrun, "new")), why)
        if fault:
            raise fault
        case = replace(case, has_all_cores=facts.needs_all_cores, runs_apart=facts.runs_apart)
        lineup = self._with_approval(self._head_alone(case, facts))
        if (base := self.base_of(case.benchmark_name)) and _may_run(base, case):
            lineup = self._against(base, lineup)
        # A discovered case has been seen to run, so a new one is timed only for a limit of its own.
        is_wanted = self._options.always_measure or _needs_a_sample(case)
        return replace(lineup, live={}) if case.suite and lineup.mode == "new" and not is_wanted else lineup

    def _head_of(self, case: Case, facts: Facts) -> Side:
        if (version := facts.versions.get(Role.HEAD)) and (base := self.base_of(case.benchmark_name)):
            side = self.sides.of_a_borrower(version, Role.HEAD, case, base.own_case(case))
        else:
            side = self.sides.of_the_head(case)
        return replace(side, discovered=facts.names.get(Role.HEAD, side.discovered))

    def _head_alone(self, case: Case, facts: Facts) -> Lineup:
        kind = kind_of(case.benchmark)
        if kind.can_run:
            return Lineup(case, "new", {Role.HEAD: self._head_of(case, facts)}, facts=facts)
        tree = self.project.tree
        series = Series(kind.recorded(case, tree), live=False, source=self.sides.maker.source_of(tree))
        return Lineup(case, "new", recorded={Role.HEAD: series}, facts=facts)

    def _with_approval(self, lineup: Lineup) -> Lineup:
        if not self._options.compares or self._options.faster:
            return lineup
        name = lineup.case.benchmark_name
        base = self.base_of(name)
        own = self.project.baseline_of(name)
        at_base = base.baseline(name) if base else None
        if isinstance(at_base, PerfgateError):
            lineup = _warned(lineup, f"The base's baseline was not read: {at_base}.")
        if own is None or own.approval is None or (own.config and self.project.other_owner(name, own)):
            return lineup
        if isinstance(at_base, Baseline) and at_base.approval == own.approval:
            return lineup
        approval = f"The approval in {path_of(self.project.config, name)}"
        if own.approval.recipe != self.project.recipe_of(name):
            return _warned(lineup, f"{approval} has lapsed, as the benchmark changed after it was written.")
        if base and self._lineage_of(base).is_spent(name):
            return _warned(lineup, f"{approval} was used by an earlier change, and does not apply again.")
        return replace(lineup, approval=own.approval)

    def _against(self, base: Version, lineup: Lineup) -> Lineup:
        case = lineup.case
        if any(rule.limit in ("max", "min") for rule in case.rules) and (earlier := recordings(base, case)):
            lineup = replace(lineup, history=None if earlier.series.machine else earlier.series)
        side = self._side_at(base, Role.BASE, case, lineup.live.get(Role.HEAD), lineup.facts)
        if isinstance(side, Side):
            lineup = self._against_live(base, lineup, side)
        else:
            lineup = self._without_a_live_base(base, lineup, side)
        lineup = _with_changes(base, lineup)
        drifts = any(rule.limit == "max_drift" for rule in case.rules)
        if lineup.compares and drifts and base.nearest(case):
            return self._with_anchor(base, lineup)
        return lineup

    def _side_at(
        self, version: Version, role: Role, case: Case, head: Side | None, facts: Facts
    ) -> Side | PerfgateError:
        """Makes a version's side, or returns the reason why it will not run."""
        if role in facts.faults:
            return facts.faults[role]
        can_run = head and _may_run(version, case) and kind_of(version.own_case(case).benchmark).can_run
        if not (head and can_run) or self._options.mode == "stored":
            return NotRunError("there is nothing to compare with")
        try:
            lent = facts.versions.get(role)
            side = self.sides.of_a_borrower(lent, role, case, case) if lent else self.sides.of(version, role, case)
            shared_kind({Role.HEAD: head, role: side})
            if role is Role.BASE:
                side = with_unmet_pins(side, head, case.benchmark, version.moved_pins(case.benchmark.requirements))
        except SideError as error:
            if error.role is Role.HEAD:
                raise
            return error
        has_the_case = not case.branch and version.must_compare(case)
        own_dims = (version.nearest(case) or case).dims
        must_match = _may_do_another_job(version, case, head, side)
        side = replace(side, discovered=facts.names.get(role, head.discovered))
        return replace(side, own_dims=own_dims, has_the_case=has_the_case, must_match_outputs=must_match)

    def _against_live(self, base: Version, lineup: Lineup, side: Side) -> Lineup:
        case = lineup.case
        head = lineup.live[Role.HEAD]
        if path := base.unreadable_requirements.get(case.benchmark_name):
            lineup = _warned(lineup, f"The base's {path} does not parse, so the head's was used for both.")
        if lineup.facts.is_unchanged and not setting_changes(case, base.own_case(case)):
            return replace(lineup, mode="identical", live=lineup.live if _needs_a_sample(case) else {})
        was, now = Installation.of(side).scripts, Installation.of(head).scripts
        edited = [path for path in now if path in was and was[path] != now[path]]
        changes = tuple(ExactChange("setting", path, f"benchmark file {path} changed") for path in edited)
        lineup = replace(lineup, changes=changes)
        if are_identical(head, side) and not self._options.always_measure:
            return replace(lineup, mode="identical", live=lineup.live if _must_run_anyway(base, case, head) else {})
        return replace(lineup, mode="paired", live={**lineup.live, Role.BASE: side})

    def _without_a_live_base(self, base: Version, lineup: Lineup, fault: PerfgateError) -> Lineup:
        case = lineup.case
        is_new = never_had(base, case, fault) or not base.may_have(case)
        if isinstance(fault, UnequalSidesError) and not is_new:
            return _uncompared(lineup, reason_of(fault))
        stored = stand_in(base, case, fault)
        if isinstance(stored, Stored):
            return self._against_stored(lineup, stored, fault)
        if not is_new:
            lead = fault if isinstance(fault, NotRunError) else f"{fault}\nStored timings cannot be used instead"
            return _uncompared(lineup, f"{lead}: {stored}.\n{WAIVE.format(shlex.quote(case.benchmark_name))}")
        is_plainly_new = base.config is None and claim_of(base, case) is Claim.NOTHING
        if is_plainly_new or type(fault) in (AbsentError, NotRunError):
            return lineup
        return _warned(lineup, f"It is new, and was not compared, because {fault}")

    def _against_stored(self, lineup: Lineup, stored: Stored, fault: PerfgateError) -> Lineup:
        was_run = not isinstance(fault, NotRunError)
        if self._options.mode == "paired":
            cause = fault if was_run else "recorded traces cannot be run in pairs."
            raise PerfgateError(f"{cause}\nUse --mode auto to compare with the stored timings instead")
        if was_run:
            lineup = _warned(lineup, f"The stored baseline stands in for the base, because {fault}")
        mode: Mode = "identical" if self._is_as_recorded(lineup.live.get(Role.HEAD), stored) else "stored"
        return replace(lineup, mode=mode, recorded={**lineup.recorded, Role.BASE: stored.series})

    def _is_as_recorded(self, head: Side | None, stored: Stored) -> bool:
        if head is None or head.fingerprint is None or head.runtime_folders or self._options.always_measure:
            return False
        if head.fingerprint != stored.machine.fingerprint:
            return False
        return kind_named(head.kind).runtime_version(head, self.project.scratch) == stored.machine.runtime

    def _with_anchor(self, base: Version, lineup: Lineup) -> Lineup:
        case = lineup.case
        name = case.benchmark_name
        baseline = base.baseline(name)
        if baseline is None and self.project.baseline_of(name):  # This change brings the first one.
            return replace(lineup, anchor_is_base=True)
        if baseline is None or isinstance(baseline, PerfgateError):
            missing = "`max_drift` needs a baseline to measure from. Run `perfgate update`, and commit the result"
            return replace(lineup, no_anchor=str(baseline or missing))
        anchor = self._lineage_of(base).anchor(name)
        if anchor.commit == base.commit:
            return replace(lineup, anchor_is_base=True)
        head = lineup.live[Role.HEAD] if lineup.mode == "paired" else None
        facts = lineup.facts
        if head and facts.listing and Role.HEAD not in facts.versions:
            files = files_of_a_suite(self.project.tree.changed_since(anchor.tree), [facts.listing])
            lent = replace(facts, versions={Role.ANCHOR: anchor.with_heads(files)})
            builds_there = isinstance(self._side_at(anchor, Role.ANCHOR, case, head, lent), Side)
            facts = lent if builds_there else facts
        side = self._side_at(anchor, Role.ANCHOR, case, head, facts)
        if isinstance(side, Side) and are_identical(lineup.live[Role.BASE], side):
            return replace(lineup, anchor_is_base=True)
        if isinstance(side, Side):
            return replace(lineup, live={**lineup.live, Role.ANCHOR: side})
        if isinstance(stored := stand_in(anchor, case, side), Stored):
            return replace(lineup, recorded={**lineup.recorded, Role.ANCHOR: stored.series})
        if anchor.name_of(name) and never_had(anchor, case, side):
            return lineup
        not_run = f"the anchor, {anchor.commit[:7]}, cannot be run and has no usable stored timings"
        return replace(lineup, no_anchor=not_run if isinstance(side, NotRunError) else str(side))


def _may_run(version: Version, case: Case) -> bool:
    return version.nearest(case) is not None or kind_of(case.benchmark).runs_against_any_base


def _may_do_another_job(version: Version, case: Case, head: Side, side: Side) -> bool:
    """Whether a version runs a Python benchmark that is not its own, or at a size that it has no argument for."""
    own = Installation.of(side)
    if not own.scripts or not kind_of(case.benchmark).reads_only_its_sources:
        return False
    if version.may_have(case):
        return not version.must_compare(case) and version.lacks_dims_of(case)
    return own.scripts != Installation.of(head).scripts or not version.tree.borrowed.isdisjoint(own.scripts)


def _uncompared(lineup: Lineup, why: str) -> Lineup:
    """Raises the reason why a case cannot be compared, unless an approval waives every comparison."""
    waived = lineup.approval.waived_checks(lineup.case) if lineup.approval else ()
    if any(rule.is_relative and rule.name not in waived for rule in lineup.case.rules):
        raise PerfgateError(why)
    return _warned(replace(lineup, no_base=why), "It was not compared with the base, as an approval waives that.")


def _must_run_anyway(base: Version, case: Case, head: Side) -> bool:
    """Whether an identical head must run, for an absolute limit or for something that it asks for and might not get."""
    benchmark = case.benchmark
    declared = base.declared(case)
    runtime = kind_of(benchmark).runtime(benchmark)
    module = runtime.module if runtime else ""
    packages = Installation.of(head).runs_in.packages
    has_runtime = not module or packages.layer or packages.python.has(module)
    has_inputs = all(map(base.tree.find, input_paths(benchmark, base.project.tree.find)))
    is_as_at_the_base = declared and declared.benchmark == benchmark and not changed_input_files(base, case)
    return not (is_as_at_the_base and has_runtime and has_inputs) or bool(benchmark.devices) or _needs_a_sample(case)


def _needs_a_sample(case: Case) -> bool:
    return not all(rule.is_relative and not isinstance(rule, OpRule) for rule in case.rules)


def _with_changes(base: Version, lineup: Lineup) -> Lineup:
    case = lineup.case
    theirs = base.declared(case) or base.counterpart(case) or case
    changes = [ExactChange("setting", key, f"{key}: {text}") for key, text in setting_changes(case, theirs).items()]
    changes += [ExactChange("setting", path, f"input file {path} changed") for path in changed_input_files(base, case)]
    changes += lineup.changes
    if changes and lineup.compares:
        listed = "; ".join(change.message for change in changes)
        lineup = _warned(lineup, f"Its settings changed, which can hide a slower model: {listed}.")
    return replace(lineup, changes=tuple(changes))


def _warned(lineup: Lineup, warning: str) -> Lineup:
    return replace(lineup, warnings=(*lineup.warnings, warning))
