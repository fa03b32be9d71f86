"""Finds the cases of a suite on both sides, and learns from one untimed run what to do with each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from perfgate.config.case import Case
from perfgate.config.loosened import loosened_in_a_suite
from perfgate.config.selection import is_selected
from perfgate.errors import PerfgateError
from perfgate.kinds import shared_kind
from perfgate.lineup.choose import Chooser
from perfgate.lineup.lineup import Tried
from perfgate.lineup.renames import old_names_in
from perfgate.lineup.traceable import is_traceable
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import Suite
from perfgate.run.exploration import Exploration, Listing, Tryout
from perfgate.run.side import OtherKindError, Side, SideError
from perfgate.workspace.hashes import digest


@dataclass(frozen=True)
class Discovery:
    """What a declared case turned out to hold."""

    summary: Suite
    listed: Sequence[Case]  # All of the head's.
    cases: Sequence[Case]  # Those that this run is to judge.
    tried: Mapping[str, Tried]  # By the name of each of those.
    loosened: Sequence[str] = ()
    warnings: Sequence[str] = ()


def discover_suite(chooser: Chooser, suite: Case, shard: tuple[int, int]) -> Discovery | None:
    """Gives None for a command that turns out to write a trace."""
    project, base = chooser.project, chooser.base_of(suite.benchmark_name)
    head, other = chooser.sides_of(suite)
    if isinstance(other, Side) and other.kind != head.kind:
        other = OtherKindError(Role.BASE, "this benchmark is of another kind")
    sides = {Role.HEAD: head, Role.BASE: other} if isinstance(other, Side) else {Role.HEAD: head}
    traces = bool(base and isinstance(other, Side) and is_traceable(base, suite, head, other))
    with ExitStack() as stack:
        if (exploration := _explore(project, suite, sides, traces, stack)) is None:
            return None
        own, theirs = exploration.listings[Role.HEAD], exploration.listings.get(Role.BASE)
        listed, old_names = _cases_in(suite, own), old_names_in(theirs or Listing({}), own)
        chosen = [case for case in listed if is_selected(case, project.options.select)][shard[0] - 1 :: shard[1]]
        tryouts = _try_each(project, exploration, chosen, old_names)
    base_fault = other if isinstance(other, SideError) else exploration.base_fault
    tried, skipped = {}, {name: why for name, why in own.skipped.items() if is_selected(suite, project.options.select)}
    kept = set(old_names.values())
    removed = [name for name in (theirs.cases if theirs else ()) if name not in kept]
    loosened = [f"{suite.found(name).name}: benchmark removed" for name in removed]
    for name, old_name in old_names.items():
        lost = (each for each in (theirs or own).cases[old_name].measures if each not in own.cases[name].measures)
        loosened += [f"{suite.found(name).name}: no longer gives its {each.name}" for each in lost]
    old_suite = base.declared(suite) if base else None
    for case in chosen:
        name, at_head, at_base = case.discovered, *map(tryouts[case.discovered].get, (Role.HEAD, Role.BASE))
        assert at_head
        if at_head.state == "skipped":
            skipped[name] = at_head.message
            loosened += [f"{case.name}: newly skipped"] if at_base and at_base.state == "ran" else []
            continue
        tried[case.name] = Tried(
            head_fault=at_head.fault(Role.HEAD),
            base_fault=at_base.fault(Role.BASE) if at_base else base_fault,
            old_name=old_names.get(name, name),
            file=own.cases[name].file,
            is_affected=not at_base or at_head.is_affected or at_base.is_affected,
        )
        loosened += loosened_in_a_suite(case, old_suite, old_names[name]) if old_suite and name in old_names else ()
    summary = Suite(
        name=suite.name,
        listing=digest(list(own.cases), 16),
        new=[name for name in own.cases if theirs and name not in old_names],
        removed=removed,
        renamed={old: new for new, old in old_names.items() if old != new},
        skipped=skipped,
        left_out=list(own.left_out),
    )
    cases = [case for case in chosen if case.name in tried]
    return Discovery(summary, listed, cases, tried, list(dict.fromkeys(loosened)), list(_unmatched(suite, own)))


def cases_run_by(side: Side, suite: Case, project: Project) -> list[Case] | None:
    """Lists the selected cases that one side's suite has and does not skip. None if it is no suite."""
    with ExitStack() as stack:
        if (exploration := _explore(project, suite, {Role.HEAD: side}, False, stack)) is None:
            return None
        listed = _cases_in(suite, exploration.listings[Role.HEAD])
        chosen = [case for case in listed if is_selected(case, project.options.select)]
        tryouts = _try_each(project, exploration, chosen, {})
    return [case for case in chosen if tryouts[case.discovered][Role.HEAD].state not in ("skipped", "too slow")]


def listing_of(side: Side, suite: Case, project: Project) -> Listing | None:
    """Collects one side's suite, and runs none of it."""
    with ExitStack() as stack:
        exploration = _explore(project, suite, {Role.HEAD: side}, False, stack)
        return exploration.listings[Role.HEAD] if exploration else None


def _explore(
    project: Project, suite: Case, sides: Mapping[Role, Side], traces: bool, stack: ExitStack
) -> Exploration | None:
    if suite.benchmark.row.is_suite:
        project.options.progress.step(f"collecting {suite.name}")
    return shared_kind(sides).sampler(project.options, project.scratch).explore(sides, traces, stack)


def _try_each(
    project: Project, exploration: Exploration, cases: Sequence[Case], old_names: Mapping[str, str]
) -> dict[str, Mapping[Role, Tryout]]:
    found: dict[str, Mapping[Role, Tryout]] = {}
    for name in (case.discovered for case in cases):
        names = {Role.HEAD: name, Role.BASE: old_names[name]} if name in old_names else {Role.HEAD: name}
        absent = {Role.BASE: Tryout("absent")} if Role.BASE in exploration.listings else {}
        found[name] = absent | dict(exploration.try_case(names))
        project.options.progress.counted(f"running each case of {cases[0].plain.name} once", len(found), len(cases))
    return found


def _cases_in(suite: Case, listing: Listing) -> list[Case]:
    """Makes the cases of a listing. Raises an error if there are none, or if a budget would apply to none."""
    if not listing.cases:
        hints = [f"{name} was skipped: {why}" for name, why in listing.skipped.items()]
        hints += [f"{name} is of a type or unit that perfgate does not judge" for name in listing.left_out]
        hint = hints[0] if hints else f"Check `{suite.benchmark.kind}` in the config"
        raise PerfgateError(f"the suite has no benchmark, so there is nothing to compare. {hint}")
    measures = {measure for entry in listing.cases.values() for measure in entry.measures}
    cases = [suite.found(name, entry.measures, measures) for name, entry in listing.cases.items()]
    applied = {rule.name for case in cases for rule in case.rules}
    for rule in (each for each in suite.rules[1:] if each.name not in applied):
        raise PerfgateError(f"no case of the suite gives what the budget '{rule.name}' limits. Remove the budget")
    return cases


def _unmatched(suite: Case, listing: Listing) -> Iterator[str]:
    used = {pattern.named for pattern in map(suite.pattern_for, listing.cases) if pattern}
    for pattern in (each for each in suite.patterns if each.named not in used):
        yield f"{suite.name}: the pattern '{pattern.named}' under `cases` applies to no case. `*` matches any text."
