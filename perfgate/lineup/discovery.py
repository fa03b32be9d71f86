"""Finds the cases that a batch of declared ones holds, and what their probes show of each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from perfgate.config.case import Case
from perfgate.config.loosened import loosened_in_a_suite
from perfgate.config.selection import is_selected
from perfgate.errors import PerfgateError, redacted
from perfgate.kinds import kind_of
from perfgate.lineup.lineup import Facts
from perfgate.lineup.listings import cases_in, marks_in, old_names_in
from perfgate.lineup.plan import Planner
from perfgate.lineup.probes import Probes, Tried
from perfgate.lineup.reach import Reach, reach_of
from perfgate.normalize.sample import Role
from perfgate.result import Suite
from perfgate.run.side import AbsentError, Side, SkippedError, process_key
from perfgate.worker.contract import Listing
from perfgate.workspace.hashes import digest

Shard = tuple[int, int]


@dataclass
class Discovery:
    """The cases that this run is to judge, with the facts about each by its name."""

    cases: list[Case] = field(default_factory=list)
    facts: dict[str, Facts] = field(default_factory=dict)
    summary: Suite | None = None  # If the batch is a suite, as are the next three.
    listed: Sequence[Case] = ()  # All of the head's.
    loosened: Sequence[str] = ()
    warnings: Sequence[str] = ()


def discover(planner: Planner, batch: Sequence[Case], shard: Shard) -> Discovery:
    """Makes the batch's sides, and probes those that will run. A case's error is among its facts."""
    found = Discovery()
    to_probe: dict[str, list[tuple[Case, dict[Role, Side]]]] = {}
    for case in batch:
        found.facts[case.name] = Facts()
        with suppress(PerfgateError, OSError, MemoryError):  # Lining the case up reports it.
            if kind_of(case.benchmark).needs_a_probe and (sides := planner.sides_to_probe(case)):
                to_probe.setdefault(process_key(sides), []).append((case, sides))
    for group in to_probe.values():
        first, sides = group[0]
        try:
            with Probes(sides, first.name, planner.project.options, planner.project.scratch) as probes:
                suite = _Suite(planner, first, sides, probes, shard) if probes.listings[Role.HEAD] else None
                tried = probes.try_cases(suite.sides if suite else [sides for _, sides in group])
            if suite:
                return suite.discovery(tried)
            shared = probes.judge()
            is_affected = bool(shared) or _reach(planner, first, sides, probes) is Reach.EVERYTHING
            for (case, _), own in zip(group, tried, strict=True):
                facts = Facts(own.faults | shared, is_affected=is_affected, is_self_contained=probes.is_self_contained)
                found.facts[case.name] = facts
        except PerfgateError as error:
            found.facts |= {case.name: Facts({Role.HEAD: error}) for case, _ in group}
    # A declared case that may have been a suite is there to report why it is not.
    select = planner.project.options.select
    found.cases = [case for case in batch if is_selected(case, select) or Role.HEAD in found.facts[case.name].faults]
    return found


def _reach(planner: Planner, case: Case, sides: Mapping[Role, Side], probes: Probes) -> Reach:
    base = planner.base_of(case.benchmark_name)
    if not base or Role.BASE not in probes.usage or not kind_of(case.benchmark).shows_what_it_runs:
        return Reach.EVERYTHING
    return reach_of(base, case, sides, probes.usage)


class _Suite:
    """The two versions of a suite, matched case by case."""

    def __init__(self, planner: Planner, suite: Case, sides: Mapping[Role, Side], probes: Probes, shard: Shard) -> None:
        self._planner = planner
        self._suite = suite
        self._own_sides = sides
        self._probes = probes
        self._own = probes.listings[Role.HEAD] or Listing()
        self._theirs = probes.listings.get(Role.BASE)
        self._old_names = {}
        if self._theirs:
            was = marks_in(self._theirs, sides[Role.BASE].root)
            self._old_names = old_names_in(was, marks_in(self._own, sides[Role.HEAD].root))
        self._listed = cases_in(suite, self._own)
        selected = [case for case in self._listed if is_selected(case, planner.project.options.select)]
        self._chosen = selected[shard[0] - 1 :: shard[1]]
        self.sides = list(map(self._sides_of, self._chosen))

    def _sides_of(self, case: Case) -> dict[Role, Side]:
        names = {Role.HEAD: case.discovered, Role.BASE: self._old_names.get(case.discovered, case.discovered)}
        return {role: replace(side, discovered=names[role]) for role, side in self._own_sides.items()}

    def discovery(self, tried: Sequence[Tried]) -> Discovery:
        suite = self._suite
        found = Discovery(listed=self._listed, warnings=list(self._unmatched_patterns()))
        shared = self._probes.judge()
        base = self._planner.base_of(suite.benchmark_name)
        reach = Reach.EVERYTHING if shared else _reach(self._planner, suite, self._own_sides, self._probes)
        skipped = dict(self._own.skipped) if is_selected(suite, self._planner.project.options.select) else {}
        loosened = list(self._what_is_gone())
        old_suite = base.declared(suite) if base else None
        for case, (faults, ran_the_same) in zip(self._chosen, tried, strict=True):
            name = case.discovered
            if isinstance(fault := faults.get(Role.HEAD), SkippedError):
                skipped[name] = fault.why
                if self._theirs and Role.BASE not in faults:
                    loosened.append(f"{case.name}: newly skipped")
                continue
            if name in self._old_names and old_suite:
                loosened += loosened_in_a_suite(case, old_suite, self._old_names[name])
            # A new case is new, whatever else is wrong with the base.
            faults = shared | faults if isinstance(faults.get(Role.BASE), AbsentError) else faults | shared
            found.cases.append(case)
            found.facts[case.name] = Facts(
                faults,
                self._old_names.get(name, name),
                self._own.cases[name].file,
                is_unchanged=reach is Reach.NOTHING,
                is_affected=reach is Reach.EVERYTHING or not ran_the_same,
                is_self_contained=self._probes.is_self_contained,
            )
        found.loosened = list(dict.fromkeys(loosened))
        found.summary = self._summary({name: redacted(why) for name, why in skipped.items()})
        return found

    def _removed(self) -> list[str]:
        kept = set(self._old_names.values())
        return [name for name in (self._theirs.cases if self._theirs else ()) if name not in kept]

    def _what_is_gone(self) -> Iterator[str]:
        for name in self._removed():
            yield f"{self._suite.found(name).name}: benchmark removed"
        for name, old_name in self._old_names.items():
            for measure in (self._theirs or self._own).cases[old_name].measures:
                if measure not in self._own.cases[name].measures:
                    yield f"{self._suite.found(name).name}: no longer gives its {measure}"

    def _summary(self, skipped: dict[str, str]) -> Suite:
        return Suite(
            name=self._suite.name,
            listing=digest(list(self._own.cases), 16),
            new=[name for name in self._own.cases if self._theirs and name not in self._old_names],
            removed=self._removed(),
            renamed={old: new for new, old in self._old_names.items() if old != new},
            skipped=skipped,
            left_out=list(self._own.left_out),
        )

    def _unmatched_patterns(self) -> Iterator[str]:
        suite = self._suite
        used = {pattern.named for pattern in map(suite.pattern_for, self._own.cases) if pattern}
        for pattern in (pattern for pattern in suite.patterns if pattern.named not in used):
            yield f"{suite.name}: the pattern '{pattern.named}' under `cases` applies to no case. `*` matches any text."
