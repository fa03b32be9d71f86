"""Makes cases from a suite's listing, and matches those of two versions."""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from itertools import product
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from more_itertools import map_reduce

from perfgate.config.case import Case
from perfgate.config.rules import OutputsRule
from perfgate.errors import PerfgateError
from perfgate.measures import MEASURES, Measure
from perfgate.printed_units import DIRECTIONS, meaning_of
from perfgate.worker.contract import Entry, Listing
from perfgate.workspace.hashes import file_digest

MIN_LIKENESS = 0.5
TESTS = ("test", "tests")
BENCHMARKS_FOLDER = re.compile(r"(?i)\w*bench(es|marks?|marking)?|(\w+_)?tests?|perf|performance")


class Marks(NamedTuple):
    """The ways to recognise a case under another name, the surest first. One that does not apply is empty."""

    name_in_its_file: str  # For one that has moved to another file.
    signature: str  # For one that has a new name.
    position: str  # Among one function's cases, in a file with this text. For a parameter that comes from elsewhere.


def marks_in(listing: Listing, root: Path) -> dict[str, Marks]:
    by_function = map_reduce(listing.cases, lambda name: (listing.cases[name].file, _function_of(name)))
    marks = {}
    for (file, function), names in by_function.items():
        text = file_digest(root / file) if (root / file).is_file() else ""
        for number, name in enumerate(names):
            signature = listing.cases[name].signature
            position = text and f"{text} {function} {number} of {len(names)}"
            marks[name] = Marks(signature and name.partition("::")[2], signature, position)
    return marks


def old_names_in(old: Mapping[str, Marks], new: Mapping[str, Marks]) -> dict[str, str]:
    """Gives the old name of each case in `new` that has one."""
    found = {name: name for name in new if name in old}
    for way in range(len(Marks._fields)):
        was = _by_unique_mark(old, set(found.values()), way)
        found |= {name: was[mark] for mark, name in _by_unique_mark(new, found, way).items() if mark in was}
    return found


def similar_names(removed: Mapping[str, Entry], added: Mapping[str, Entry]) -> dict[str, str]:
    """Pairs added cases with removed ones as git finds renames: the most alike first, if half of the text is shared."""
    likeness = {(old, new): _likeness(old, new, removed[old], added[new]) for old, new in product(removed, added)}
    found: dict[str, str] = {}
    for old, new in sorted(likeness, key=lambda pair: -likeness[pair]):
        if likeness[old, new] >= MIN_LIKENESS and new not in found and old not in found.values():
            found[new] = old
    return found


def _likeness(old_name: str, new_name: str, was: Entry, now: Entry) -> float:
    """Gives the share of their words that two cases have in common, and 1 more if they are of one function."""
    shared = len(set(was.words).intersection(now.words)) / max(len(was.words), len(now.words), 1)
    return shared + bool(shared and _function_of(old_name) == _function_of(new_name))


def _function_of(name: str) -> str:
    return re.split(r"[\[(]", name)[0]


def _by_unique_mark(cases: Mapping[str, Marks], taken: Collection[str], way: int) -> dict[str, str]:
    marks = {name: marks[way] for name, marks in cases.items() if name not in taken}
    counts = Counter(marks.values())
    return {mark: name for name, mark in marks.items() if mark and counts[mark] == 1}


def files_of_a_suite(paths: Iterable[str], listings: Collection[Listing]) -> frozenset[str]:
    """Picks those that define its cases, every conftest.py, and all in its folders of benchmarks or tests."""
    defining = {entry.file for listing in listings for entry in listing.cases.values()}
    folders = {listing.folder for listing in listings}
    for file in defining:
        named = [each for each in _folders_of(file) if BENCHMARKS_FOLDER.fullmatch(posixpath.basename(each))]
        # One that lies further out may be the library itself.
        folders.update(named[:1], (each for each in named if posixpath.basename(each) in TESTS))
    own = (p for p in paths if p in defining or posixpath.basename(p) == "conftest.py" or folders & set(_folders_of(p)))
    return frozenset(own)


def _folders_of(path: str) -> list[str]:
    return [str(folder) for folder in PurePosixPath(path).parents[:-1]]


def with_measures(listing: Listing, suite: Case) -> Listing:
    """Gives each result the measures of its units, and leaves out those that the config ignores."""
    ways = suite.benchmark.units
    cases = {}
    for name, entry in listing.cases.items():
        units = [unit for unit in entry.units if ways.get(unit) != "ignore"]
        found = {unit: _measure_of(unit, ways) for unit in units}
        measures = [*entry.measures, *(measure.name for measure in found.values() if measure)]
        if measures or units:
            cases[name] = entry._replace(measures=measures, units=[unit for unit in units if not found[unit]])
    return listing._replace(cases=cases, left_out=[name for name in listing.cases if name not in cases])


def _measure_of(unit: str, ways: Mapping[str, str]) -> Measure | None:
    meaning = meaning_of(unit)
    return meaning.measure if meaning else DIRECTIONS.get(ways.get(unit, ""))


def cases_in(suite: Case, listing: Listing) -> list[Case]:
    """Makes the cases of a listing `with_measures`. Raises if there are none, or if a unit or a budget is left over."""
    if unknown := {unit: name for name, entry in listing.cases.items() for unit in entry.units}:
        listed = ", ".join(f"'{unit}' (of {name})" for unit, name in unknown.items())
        fix = f"Say under `units` whether each is higher, lower or ignore, as in `units: {{'{min(unknown)}': lower}}`"
        raise PerfgateError(f"it is not known which way is better for {listed}. {fix}")
    if not listing.cases:
        hints = [f"{name} was skipped: {why}" for name, why in listing.skipped.items()]
        hints += [f"{name} is left out by `units`" for name in listing.left_out]
        hint = hints[0] if hints else f"Check what `{suite.benchmark.kind}` is given. Name a function as FILE.py:setup"
        raise PerfgateError(f"the suite has no benchmark, so there is nothing to compare. {hint}")
    by_name = {measure.name: measure for measure in MEASURES}
    measures = {name: [by_name[measure] for measure in entry.measures] for name, entry in listing.cases.items()}
    of_the_suite = {measure for own in measures.values() for measure in own}
    cases = [suite.found(name, own, of_the_suite) for name, own in measures.items()]
    applied = {rule.name for case in cases for rule in case.rules}
    stated = (rule for rule in suite.rules[1:] if not (isinstance(rule, OutputsRule) and rule.is_implied))
    for rule in (rule for rule in stated if rule.name not in applied):
        raise PerfgateError(f"no case of the suite gives what the budget '{rule.name}' limits. Remove the budget")
    return cases
