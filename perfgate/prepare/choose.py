"""Decides what a case is compared with. `line_up` is the one place that does."""

import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec

from perfgate.baselines.approval import new_approval
from perfgate.baselines.store import parse_baseline, path_of
from perfgate.config.load import Case
from perfgate.config.rules import MeasureRule
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import Series
from perfgate.normalize.sample import Role
from perfgate.prepare.environments import Requirements
from perfgate.prepare.lineup import Lineup
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference, Stored
from perfgate.prepare.sides import requirements_in
from perfgate.run.process import runtime_version
from perfgate.run.recorded import find_traces, read_sample
from perfgate.run.side import Side, SideError
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.system.machine import host_with

Faults = Mapping[Role, SideError]


def machine_of(case: Case) -> str:
    return case.benchmark.machine or host_with(next(iter(case.benchmark.accelerators), None))


def line_up(project: Project, base: Reference | None, case: Case, faults: Faults) -> Lineup:
    """`faults` holds the sides that are known not to run. Raises SideError on finding another."""
    lineup, unreadable = _with_approval(project, base, _head_alone(project, base, case))
    theirs = base.counterpart(case) if base else None
    if base is None or theirs is None:
        return lineup
    stored = None if unreadable else base.stored(case, machine_of(case))
    lineup = replace(lineup, history=stored.series if stored and not stored.series.machine else None)
    if side := _side_at(project, base, base, Role.BASE, lineup, faults):
        lineup = _against_live(project, base, lineup, side)
    elif stored:
        lineup = _against_stored(project, lineup, stored, faults.get(Role.BASE))
    else:
        return _against_nothing(base, lineup, faults.get(Role.BASE), unreadable)
    if lineup.mode == "identical" or not any(rule.limit == "max_drift" for rule in case.rules):
        return lineup
    return _with_anchor(project, base, lineup, faults, unreadable)


def _head_alone(project: Project, base: Reference | None, case: Case) -> Lineup:
    benchmark, tree = case.benchmark, project.tree
    project.recipe_of(case.benchmark_name)  # Before a build can change the tree.
    if benchmark.traces:
        files = [tree.file(os.path.relpath(path, tree.root)) for path in find_traces(benchmark.traces, tree.root)]
        series = Series([read_sample(file, benchmark.part) for file in files], live=False)
        return Lineup(case, "new", recorded={Role.HEAD: series})
    if benchmark.requirements:
        tree.file(benchmark.requirements)
    wanted = _requirements(project, base, case)
    return Lineup(
        case, "new", {Role.HEAD: project.sides.make(Role.HEAD, tree, case, wanted[Role.HEAD], wanted.values())}
    )


def _requirements(project: Project, base: Reference | None, case: Case) -> dict[Role, Requirements | None]:
    theirs = base.counterpart(case) if base else None
    return {
        Role.HEAD: requirements_in(project.tree, case.benchmark, case.benchmark.requirements),
        Role.BASE: base.requirements(theirs, case) if base and theirs else None,
    }


def _with_approval(project: Project, base: Reference | None, lineup: Lineup) -> tuple[Lineup, str | None]:
    """Also gives the reason why the base's baseline cannot be read, if it cannot."""
    if not project.options.compares:
        return lineup, None
    case, path, unreadable = lineup.case, path_of(lineup.case.benchmark_name), None
    own = parse_baseline(project.tree.read(path), path)
    try:
        approval = new_approval(own, base.baseline(case) if base else None)
    except PerfgateError as error:  # It must not block the change that mends it.
        lineup, unreadable = _warned(lineup, f"The base's baseline was not read: {error}."), str(error)
        approval = new_approval(own, None)
    if approval and approval.recipe != project.recipe_of(case.benchmark_name):
        lapsed = f"The approval in {path} has lapsed, as the benchmark changed after it was written."
        return _warned(lineup, lapsed), unreadable
    return replace(lineup, approval=approval), unreadable


def _side_at(
    project: Project, base: Reference, reference: Reference, role: Role, lineup: Lineup, faults: Faults
) -> Side | None:
    theirs = reference.counterpart(lineup.case) or lineup.case
    if not lineup.live or theirs.benchmark.traces or project.options.mode == "stored" or role in faults:
        return None
    others = _requirements(project, base, lineup.case)
    wanted = reference.requirements(theirs, lineup.case) or others[Role.HEAD]
    return project.sides.make(role, reference.tree, theirs, wanted, others.values())


def _against_live(project: Project, base: Reference, lineup: Lineup, side: Side) -> Lineup:
    head, benchmark = lineup.live[Role.HEAD], lineup.case.benchmark
    share_a_runtime = head.python == side.python and not project.options.baseline_python
    if share_a_runtime and (moved := base.moved_pin(benchmark.model_runtime if head.spec else ONNXRUNTIME)):
        message = (
            f"{moved}, but both sides would run on the same runtime, so a slow upgrade would pass. "
            f"Add `requirements: {moved.path}` to the benchmark, or pass --baseline-python"
        )
        if head.spec:
            raise PerfgateError(message)
        lineup = _warned(lineup, f"{message}.")
    if side.cannot_differ_from(head) and not project.options.always_measure:
        return replace(lineup, mode="identical", live=lineup.live if _must_run_anyway(base, head, side) else {})
    return replace(lineup, mode="paired", live={**lineup.live, Role.BASE: side})


def _must_run_anyway(base: Reference, head: Side, twin: Side) -> bool:
    """Absolute limits are always checked, and so is all that the config asks for and might not get."""
    benchmark = head.case.benchmark
    has_runtime = head.python != sys.executable or find_spec(benchmark.model_runtime.module)
    return (
        not (base.declares(head.case) and twin.case.benchmark == benchmark and has_runtime)
        or bool(benchmark.accelerators)
        or not all(rule.is_relative and isinstance(rule, MeasureRule) for rule in head.case.rules)
    )


def _against_stored(project: Project, lineup: Lineup, stored: Stored, fault: SideError | None) -> Lineup:
    options, head = project.options, lineup.live.get(Role.HEAD)
    if options.mode == "paired":
        raise PerfgateError(
            f"{fault}\nUse --mode auto to let the stored baseline stand in"
            if fault
            else "recorded traces cannot be run in pairs. Use --mode auto"
        )
    if fault:
        lineup = _warned(lineup, f"The stored baseline stands in for the base, because {fault}")
    if stored.dims != lineup.case.dims:
        lineup = _warned(lineup, "The baseline was recorded at other dims, so each side ran on its own inputs.")
    same_model = head and head.fingerprint and head.fingerprint == stored.machine.fingerprint
    identical = (
        head
        and same_model
        and not options.always_measure
        and runtime_version(head, project.scratch) == stored.machine.runtime
    )
    return replace(
        lineup, mode="identical" if identical else "stored", recorded={**lineup.recorded, Role.BASE: stored.series}
    )


def _against_nothing(base: Reference, lineup: Lineup, fault: SideError | None, unreadable: str | None) -> Lineup:
    """With nothing to run and nothing stored, only what the base never declared may go uncompared."""
    case = lineup.case
    if (base.declares(case) or (fault and base.name_of(case))) and not lineup.approval:
        lack = unreadable or f"the base has no recording of it in {base.baseline_path(case)}"
        raise PerfgateError(
            (f"{fault}\nNor can a baseline stand in: " if fault else "there is nothing to compare with: ")
            + f"{lack}. Commit `perfgate update` on the base branch, or approve this change "
            "unmeasured with `perfgate update --allow 0% --reason ...`"
        )
    if fault and (base.config or base.tree.find(case.benchmark.model or "")):
        return _warned(lineup, f"It was not compared, because {fault}")
    return lineup


def _with_anchor(project: Project, base: Reference, lineup: Lineup, faults: Faults, unreadable: str | None) -> Lineup:
    baseline = None if unreadable else base.baseline(lineup.case)
    if baseline is None:
        return replace(lineup, no_anchor="the base has no baseline to drift from. Commit one with `perfgate update`")
    anchor = base.anchor(lineup.case, baseline)
    if lineup.mode == "paired" and (side := _side_at(project, base, anchor, Role.ANCHOR, lineup, faults)):
        if side.cannot_differ_from(lineup.live[Role.BASE]):
            return replace(lineup, anchor_is_base=True)
        return replace(lineup, live={**lineup.live, Role.ANCHOR: side})
    if stored := anchor.stored(lineup.case, machine_of(lineup.case)):
        return replace(lineup, recorded={**lineup.recorded, Role.ANCHOR: stored.series})
    return replace(lineup, no_anchor=str(faults[Role.ANCHOR]) if Role.ANCHOR in faults else None)


def _warned(lineup: Lineup, warning: str) -> Lineup:
    return replace(lineup, warnings=(*lineup.warnings, warning))
