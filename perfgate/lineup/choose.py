"""Decides what a case is compared with."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache

from perfgate.baselines.approval import waived_checks
from perfgate.baselines.store import path_of
from perfgate.config.case import Case
from perfgate.config.changes import setting_changes
from perfgate.config.rules import OpRule
from perfgate.environments.choose import Wanted
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import Series
from perfgate.kinds import kind_named, kind_of
from perfgate.kinds.dependencies import Dependencies
from perfgate.kinds.sides import SideMaker, requirements_in
from perfgate.lineup.lineage import Lineage
from perfgate.lineup.lineup import Lineup, Tried
from perfgate.lineup.other_configs import other_owner
from perfgate.lineup.pins import with_unmet_pins
from perfgate.lineup.reference import Reference
from perfgate.lineup.stored import Stored, Unusable, changed_input_files, recordings, stand_in
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import ExactChange, Mode
from perfgate.run.side import AbsentError, OtherInputsError, RejectedInputsError, Side, SideError, UnequalSidesError
from perfgate.system.job_python import python_with
from perfgate.workspace.hashes import text_digest
from perfgate.workspace.inputs import input_paths

Faults = Mapping[Role, SideError]
UNTRIED = Tried()
WAIVE = "If nothing else helps, let this one change go unmeasured: `perfgate update -k {} --allow 0% --reason ...`"


class Chooser:
    """Lines up the head's cases against one base."""

    def __init__(self, project: Project, base: Reference | None) -> None:
        self.project, self.base, self.options = project, base, project.options
        other = base.tree if base else project.tree
        self.sides = SideMaker(project.options, project.tree, other, project.config.shared_caches)
        self._lineage_of = cache(Lineage)
        self._requirements = cache(self._requirements_of)

    def line_up(self, case: Case, faults: Faults, tried: Tried = UNTRIED) -> Lineup:
        """Prepares a case's sides, but for those in `faults`, which do not run. Raises SideError on finding another."""
        if tried.head_fault:
            raise tried.head_fault
        lineup = self._line_up(case, {Role.BASE: tried.base_fault, **faults} if tried.base_fault else faults, tried)
        # A discovered case has been seen to run, so a new one is timed only for a limit of its own.
        is_needless = case.suite and lineup.mode == "new" and not (self.options.always_measure or _needs_a_sample(case))
        return replace(lineup, live={}) if is_needless else lineup

    def _line_up(self, case: Case, faults: Faults, tried: Tried) -> Lineup:
        lineup, base = self._with_approval(self._head_alone(case)), self.base_of(case.benchmark_name)
        if base is None or not _may_run(base, case):
            return lineup
        if any(rule.limit in ("max", "min") for rule in case.rules) and (earlier := recordings(base, case)):
            lineup = replace(lineup, history=None if earlier.series.machine else earlier.series)
        if side := self._side_at(base, Role.BASE, lineup, faults):
            lineup = self._against_live(base, lineup, replace(side, discovered=tried.old_name), tried)
        else:
            lineup = self._against_stored(base, lineup, faults.get(Role.BASE))
        lineup = _with_changes(base, lineup)
        drifts = any(rule.limit == "max_drift" for rule in case.rules)
        if lineup.mode in ("paired", "stored") and drifts and base.nearest(case):
            return self._with_anchor(base, lineup, faults)
        return lineup

    def discover(self, case: Case) -> list[Case]:
        """Lists the head's cases for one that the config declares."""
        with suppress(PerfgateError, OSError, MemoryError):  # The declared case then reports it.
            self.project.recipe_of(case.benchmark_name)  # Before a build can change the tree.
            return self.sides.discover(case, self.project.config, self._requirements(case.benchmark_name))
        return [case]

    def sides_of(self, case: Case) -> tuple[Side, Side | SideError | None]:
        """Prepares the head and the base, without deciding anything. It gives a base's fault in its place."""
        lineup, base = self._head_alone(case), self.base_of(case.benchmark_name)
        head = lineup.live[Role.HEAD]
        try:
            side = self._side_at(base, Role.BASE, lineup, {}) if base and _may_run(base, case) else None
        except SideError as error:
            if error.role is Role.HEAD:
                raise
            return head, error
        return head, with_unmet_pins(base, case.benchmark, head, side)[0] if base and side else None

    def base_of(self, benchmark: str) -> Reference | None:
        return self.base.holding(benchmark) if self.base else None

    def _head_alone(self, case: Case) -> Lineup:
        benchmark, project, tree = case.benchmark, self.project, self.project.tree
        project.recipe_of(case.benchmark_name)  # Before a build can change the tree.
        if not (kind := kind_of(benchmark)).can_run:
            series = Series(kind.recorded(case, tree), live=False, source=self.sides.source_of(tree))
            return Lineup(case, "new", recorded={Role.HEAD: series})
        if benchmark.requirements:
            tree.file(benchmark.requirements)
        head = self.sides.make(Role.HEAD, tree, case, project.config, self._requirements(case.benchmark_name))
        return Lineup(case, "new", {Role.HEAD: head})

    def _requirements_of(self, name: str) -> Wanted:
        """Reads the head's requirements and the base's."""
        benchmark, base = self.project.config.benchmarks[name], self.base_of(name)
        has_it = base and (base.config is None or base.name_of(name))
        if own := requirements_in(self.project.tree, benchmark):
            own.refuse_unknown_extras()
        return Wanted(own, [base.requirements(name) if base and has_it else None])

    def _with_approval(self, lineup: Lineup) -> Lineup:
        if not self.options.compares:
            return lineup
        name = lineup.case.benchmark_name
        base = self.base_of(name)
        own, at_base = self.project.baseline_of(name), base.baseline(name) if base else None
        if isinstance(at_base, PerfgateError):
            lineup = _warned(lineup, f"The base's baseline was not read: {at_base}.")
        if own is None or own.approval is None or (own.config and other_owner(self.project, name, own)):
            return lineup
        if at_base and not isinstance(at_base, PerfgateError) and at_base.approval == own.approval:
            return lineup
        approval = f"The approval in {path_of(self.project.config, name)}"
        if own.approval.recipe != self.project.recipe_of(name):
            return _warned(lineup, f"{approval} has lapsed, as the benchmark changed after it was written.")
        if base and self._lineage_of(base).is_spent(name):
            return _warned(lineup, f"{approval} was used by an earlier change, and does not apply again.")
        return replace(lineup, approval=own.approval)

    def _side_at(self, reference: Reference, role: Role, lineup: Lineup, faults: Faults) -> Side | None:
        case = lineup.case
        theirs = reference.counterpart(case) or case
        if not lineup.live or not kind_of(theirs.benchmark).can_run or self.options.mode == "stored" or role in faults:
            return None
        own = self._requirements(case.benchmark_name)
        wanted = Wanted(reference.requirements(case.benchmark_name) or own.own, [own.own, *own.others])
        side = self.sides.make(role, reference.tree, theirs, reference.config or self.project.config, wanted)
        has_the_case = not case.branch and reference.must_compare(case)
        head, record = Dependencies.of(lineup.live[Role.HEAD]), Dependencies.of(side)
        is_its_own = record.scripts == head.scripts and reference.tree.borrowed.isdisjoint(record.scripts)
        is_new = not is_its_own if not reference.may_have(case) else not has_the_case and reference.lacks_dims_of(case)
        own_dims = (reference.nearest(case) or case).dims
        return replace(side, own_dims=own_dims, has_the_case=has_the_case, must_match_outputs=is_new)

    def _against_live(self, base: Reference, lineup: Lineup, side: Side, tried: Tried) -> Lineup:
        head, benchmark = lineup.live[Role.HEAD], lineup.case.benchmark
        side, problem = with_unmet_pins(base, benchmark, head, side)
        if problem and base.may_have(lineup.case):
            return _uncompared(lineup, problem)
        if problem:
            return _warned(lineup, f"It is new, and was not compared, because {problem}.")
        if path := base.unreadable_requirements.get(lineup.case.benchmark_name):
            lineup = _warned(lineup, f"The base's {path} does not parse, so the head's was used for both.")
        theirs = base.counterpart(lineup.case) or lineup.case
        if not tried.is_affected and not any(setting_changes(lineup.case, theirs)):
            return replace(lineup, mode="identical", live=lineup.live if _needs_a_sample(lineup.case) else {})
        lineup = replace(lineup, changes=tuple(_edited_scripts(head, side, tried.file)))
        is_the_same = side.cannot_differ_from(head) and not Dependencies.of(side).unmet_pins
        if is_the_same and not self.options.always_measure:
            return replace(lineup, mode="identical", live=lineup.live if _must_run_anyway(base, lineup) else {})
        return replace(lineup, mode="paired", live={**lineup.live, Role.BASE: side})

    def _against_stored(self, base: Reference, lineup: Lineup, fault: SideError | None) -> Lineup:
        case, options = lineup.case, self.options
        if isinstance(fault, UnequalSidesError) and not _never_had(base, case, fault):
            return _uncompared(lineup, fault.reason)
        stored = self._stand_in(base, case, fault)
        if isinstance(stored, Unusable):
            if not _never_had(base, case, fault):
                lead = (
                    f"{fault}\nStored timings cannot be used instead" if fault else "there is nothing to compare with"
                )
                return _uncompared(lineup, f"{lead}: {stored.why}.\n{WAIVE.format(shlex.quote(case.benchmark_name))}")
            if isinstance(fault, AbsentError):  # Its suite lists it as new.
                return lineup
            kind = kind_of(case.benchmark)
            artifact = kind.inputs(case.benchmark).artifact
            is_news = fault and (base.config or kind.runs_against_any_base or (artifact and base.tree.find(artifact)))
            return _warned(lineup, f"It is new, and was not compared, because {fault}") if is_news else lineup
        if options.mode == "paired":
            cause = fault or "recorded traces cannot be run in pairs."
            raise PerfgateError(f"{cause}\nUse --mode auto to compare with the stored timings instead")
        if fault:
            lineup = _warned(lineup, f"The stored baseline stands in for the base, because {fault}")
        mode: Mode = "identical" if self._is_as_recorded(lineup.live.get(Role.HEAD), stored) else "stored"
        return replace(lineup, mode=mode, recorded={**lineup.recorded, Role.BASE: stored.series})

    def _stand_in(self, reference: Reference, case: Case, fault: SideError | None) -> Stored | Unusable:
        if isinstance(fault, OtherInputsError):
            return Unusable("its recordings are of other inputs too")
        return stand_in(
            reference, case, was_asked_for=not kind_of(case.benchmark).can_run or self.options.mode == "stored"
        )

    def _is_as_recorded(self, head: Side | None, stored: Stored) -> bool:
        if head is None or head.fingerprint is None or head.runtime_folders or self.options.always_measure:
            return False
        same_model = head.fingerprint == stored.machine.fingerprint
        return (
            same_model and kind_named(head.kind).runtime_version(head, self.project.scratch) == stored.machine.runtime
        )

    def _with_anchor(self, base: Reference, lineup: Lineup, faults: Faults) -> Lineup:
        case, name, fault = lineup.case, lineup.case.benchmark_name, faults.get(Role.ANCHOR)
        baseline = base.baseline(name)
        if baseline is None and self.project.baseline_of(name):  # This change brings the first one.
            return replace(lineup, anchor_is_base=True)
        if baseline is None or isinstance(baseline, PerfgateError):
            missing = "`max_drift` needs a baseline to measure from. Run `perfgate update`, and commit the result"
            return replace(lineup, no_anchor=str(baseline or missing))
        anchor = self._lineage_of(base).anchor(name)
        if anchor.commit == base.commit:
            return replace(lineup, anchor_is_base=True)
        if lineup.mode == "paired" and (side := self._side_at(anchor, Role.ANCHOR, lineup, faults)):
            if side.cannot_differ_from(lineup.live[Role.BASE]):
                return replace(lineup, anchor_is_base=True)
            return replace(lineup, live={**lineup.live, Role.ANCHOR: side})
        stored = self._stand_in(anchor, case, fault)
        if isinstance(stored, Stored):
            return replace(lineup, recorded={**lineup.recorded, Role.ANCHOR: stored.series})
        if anchor.config and anchor.name_of(name) and _never_had(anchor, case, fault):
            return lineup
        return replace(
            lineup,
            no_anchor=str(fault or f"the anchor, {anchor.commit[:7]}, cannot be run and has no usable stored timings"),
        )


def _may_run(base: Reference, case: Case) -> bool:
    return base.nearest(case) is not None or kind_of(case.benchmark).runs_against_any_base


def _never_had(reference: Reference, case: Case, fault: SideError | None) -> bool:
    """Whether a case is new since a commit. One that it does not declare is new only if the commit is not broken."""
    if (
        isinstance(fault, AbsentError)
        or not reference.may_have(case)
        or (case.branch and isinstance(fault, OtherInputsError | RejectedInputsError | None))
    ):
        return True
    if reference.must_compare(case) or not (kind := kind_of(case.benchmark)).can_run:
        return False
    return fault is None or isinstance(fault, (OtherInputsError, *kind.absence_errors))


def _uncompared(lineup: Lineup, why: str) -> Lineup:
    """Raises the reason why a case cannot be compared, unless an approval waives every comparison."""
    waived = waived_checks(lineup.approval, lineup.case)
    if any(rule.is_relative and rule.name not in waived for rule in lineup.case.rules):
        raise PerfgateError(why)
    return _warned(replace(lineup, no_base=why), "It was not compared with the base, as an approval waives that.")


def _must_run_anyway(base: Reference, lineup: Lineup) -> bool:
    """Whether an identical head must run, for an absolute limit or for something that it asks for and might not get."""
    case, benchmark, declared = lineup.case, lineup.case.benchmark, base.declared(lineup.case)
    module = runtime.module if (runtime := kind_of(benchmark).runtime(benchmark)) else "numpy"
    has_runtime = lineup.live[Role.HEAD].shared_python != python_with(module).path or python_with(module).has(module)
    return (
        not (declared and declared.benchmark == benchmark and has_runtime)
        or bool(benchmark.devices or changed_input_files(base, case))
        or not all(map(base.tree.find, input_paths(benchmark, base.project.tree.find)))
        or _needs_a_sample(case)
    )


def _needs_a_sample(case: Case) -> bool:
    return not all(rule.is_relative and not isinstance(rule, OpRule) for rule in case.rules)


def _edited_scripts(head: Side, base: Side, file: str) -> Iterator[ExactChange]:
    """`file` is the one that defines a discovered case."""
    now, was = (
        {**each.scripts, **({file: text_digest(found)} if file and (found := each.tree.find(file)) else {})}
        for each in map(Dependencies.of, (head, base))
    )
    for path in (each for each in now if was.get(each, now[each]) != now[each]):
        yield ExactChange("setting", path, f"benchmark file {path} changed")


def _with_changes(base: Reference, lineup: Lineup) -> Lineup:
    case = lineup.case
    theirs = base.declared(case) or base.counterpart(case) or case
    changes = [ExactChange("setting", key, f"{key}: {was} → {now}") for key, was, now in setting_changes(case, theirs)]
    changes += [ExactChange("setting", path, f"input file {path} changed") for path in changed_input_files(base, case)]
    changes += lineup.changes
    if changes and lineup.mode in ("paired", "stored"):
        listed = "; ".join(change.message for change in changes)
        lineup = _warned(lineup, f"Its settings changed, which can hide a slower model: {listed}.")
    return replace(lineup, changes=tuple(changes))


def _warned(lineup: Lineup, warning: str) -> Lineup:
    return replace(lineup, warnings=(*lineup.warnings, warning))
