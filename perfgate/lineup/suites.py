"""Matches the two versions of a suite case by case, and accounts for the cases that only one side runs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from perfgate.config.case import Case
from perfgate.config.changes import setting_changes
from perfgate.config.loosened import loosened_in_a_suite
from perfgate.config.selection import is_selected
from perfgate.errors import redacted
from perfgate.lineup.lineup import Facts
from perfgate.lineup.listings import cases_in, files_of_a_suite, marks_in, old_names_in, similar_names, with_measures
from perfgate.lineup.probes import Probes
from perfgate.lineup.reach import changed_code
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import Suite
from perfgate.run.side import AbsentError, Side, SkippedError, with_names
from perfgate.worker.contract import Entry, Listing
from perfgate.workspace.hashes import digest

Shard = tuple[int, int]
Group = list[tuple[Case, dict[Role, Side]]]  # Cases that share their processes, each with its sides.


@dataclass
class Discovery:
    """The cases that this run is to judge, with the facts about each by its name."""

    cases: list[Case] = field(default_factory=list)
    facts: dict[str, Facts] = field(default_factory=dict)
    summary: Suite | None = None  # If the batch is a suite, as are the next three.
    listed: Sequence[Case] = ()  # All of the head's.
    loosened: Sequence[str] = ()
    warnings: Sequence[str] = ()


class MatchedSuite:
    """Both sides' listings of a suite, with the cases that this run takes from them."""

    def __init__(self, project: Project, base: Version | None, suite: Case, probes: Probes, shard: Shard) -> None:
        self.base = base
        self.is_declared_as_one = suite.benchmark.row.is_suite  # A command only turns out to be a suite.
        self._suite = suite
        self._select = project.options.select
        self._sides = sides = probes.sides
        self._own = own = with_measures(probes.listings[Role.HEAD] or Listing(), suite)
        self._theirs = theirs = with_measures(probes.listings.get(Role.BASE) or Listing(), suite)
        self._renamed = {}  # The old name of each case that both have.
        self.edited = frozenset[str]()
        changes = setting_changes(suite, self.base.own_case(suite)) if self.base else ()
        # Whether the config says something else about where its cases are.
        self.has_moved = suite.benchmark.kind in changes or "results" in changes
        if self.base and theirs.cases:
            was = marks_in(theirs, sides[Role.BASE].root)
            self._renamed = old_names_in(was, marks_in(own, sides[Role.HEAD].root))
        if self.base and self.is_declared_as_one:
            self.edited = files_of_a_suite(project.tree.changed_since(self.base.tree), (own, theirs))
        self._added = {name: entry for name, entry in own.cases.items() if name not in self._renamed}
        kept = set(self._renamed.values())
        self._removed = {name: entry for name, entry in theirs.cases.items() if name not in kept}
        self._old_names = self._renamed | similar_names(self._removed, self._added)
        self._listed = cases_in(suite, own._replace(cases={**own.cases, **self._lost()}))
        selected = [case for case in self._listed if is_selected(case, self._select)]
        self._chosen = {case.name: case for case in selected[shard[0] - 1 :: shard[1]]}

    def _lost(self) -> dict[str, Entry]:
        """Finds the cases that are gone though nobody removed them, as when their file is now skipped."""
        defining = {entry.file for listing in (self._own, self._theirs) for entry in listing.cases.values()}
        helpers = (self.edited & changed_code(self.base)) - defining if self.base else ()
        # A value that no longer fits its pattern may be the very one that got slower.
        must_be_whole = self.is_declared_as_one or self._suite.benchmark.results
        is_same_suite = must_be_whole and not (helpers or self.has_moved)
        paired = set(self._old_names.values())
        gone = {name: entry for name, entry in self._removed.items() if name not in paired}
        lost = {name: entry for name, entry in gone.items() if is_same_suite and entry.file not in self.edited}
        return lost | {name: entry for name, entry in gone.items() if entry.file in self._own.skipped}

    def group(self) -> Group:
        group = []
        for case in self._chosen.values():
            names = {Role.HEAD: case.discovered, Role.BASE: self._old_names.get(case.discovered, case.discovered)}
            group.append((case, with_names(self._sides, names)))
        return group

    def discovery(self, settled: Mapping[str, Facts]) -> Discovery:
        """Accounts for each case, given the facts about the version of it that is compared."""
        suite = self._suite
        found = Discovery(listed=self._listed, warnings=list(self._unmatched_patterns()))
        skipped = dict(self._own.skipped) if is_selected(suite, self._select) else {}
        loosened = list(self._what_is_gone())
        old_suite = self.base.declared(suite) if self.base else None
        for name, facts in settled.items():
            case = self._chosen[name]
            if isinstance(fault := facts.faults.get(Role.HEAD), SkippedError):
                skipped[case.discovered] = fault.why
                if not self._theirs.cases or Role.BASE in facts.faults:
                    continue
            if case.discovered in self._old_names and old_suite:
                loosened += loosened_in_a_suite(case, old_suite, self._old_names[case.discovered])
            if not (isinstance(fault, AbsentError) and Role.BASE in facts.faults):
                found.cases.append(case)
                found.facts[name] = replace(facts, listing=self._own if self.is_declared_as_one else None)
        found.loosened = list(dict.fromkeys(loosened))
        found.summary = Suite(
            name=suite.name,
            listing=digest(list(self._own.cases), 16),
            new=list(self._added) if self._theirs.cases else [],
            removed=list(self._removed),
            renamed={old: new for new, old in self._renamed.items() if old != new},
            skipped={name: redacted(why) for name, why in skipped.items()},
            left_out=list(self._own.left_out),
        )
        return found

    def _what_is_gone(self) -> Iterator[str]:
        for name in self._removed:
            yield f"{self._suite.found(name).name}: benchmark removed"
        for name, old_name in self._renamed.items():
            for measure in self._theirs.cases[old_name].measures:
                if measure not in self._own.cases[name].measures:
                    yield f"{self._suite.found(name).name}: no longer gives its {measure}"

    def _unmatched_patterns(self) -> Iterator[str]:
        suite = self._suite
        used = {pattern.named for pattern in map(suite.pattern_for, self._own.cases) if pattern}
        for pattern in (pattern for pattern in suite.patterns if pattern.named not in used):
            yield f"{suite.name}: the pattern '{pattern.named}' under `cases` applies to no case. `*` matches any text."
