"""Has both sides run one version of a benchmark whose own files the change edits."""

import math
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.lineup.lineup import Facts
from perfgate.lineup.pairing import probe_together
from perfgate.lineup.plan import Planner
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.run.side import with_names
from perfgate.worker.contract import Listing

TESTS = ("test", "tests")
BENCHMARKS_FOLDER = re.compile(r"(?i)\w*bench(es|marks?|marking)?|(\w+_)?tests?|perf|performance")
# The head's input may be far too large for the base's code. Its probe gets this many times as long as the first ones.
PATIENCE = 5
MIN_TIMEOUT_S = 10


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


def _folders_of(path: str) -> Iterator[str]:
    while path := posixpath.dirname(path):
        yield path


def under_one_version(
    planner: Planner, base: Version, files: frozenset[str], cases: Mapping[str, Case], own: Mapping[str, Facts]
) -> dict[str, Facts]:
    """Tries the head's `files` on the base's code, and then the base's on the head's, for cases that share a process.

    `own` holds the facts from each side's own version. Returns those of the cases that ran on both sides.
    """
    changed = planner.project.tree.changed_since(base.tree)
    found: dict[str, Facts] = {}
    for lender, borrower, of_the_head in ((Role.HEAD, Role.BASE, files), (Role.BASE, Role.HEAD, changed - files)):
        left = [name for name in cases if name not in found and own[name].faults.keys().isdisjoint((Role.HEAD, lender))]
        if left:
            version = base.with_heads(frozenset(of_the_head))
            known = Facts(versions={borrower: version}, lent_files=files, runs_apart=own[left[0]].runs_apart)
            timeout_s = max(MIN_TIMEOUT_S, PATIENCE * own[left[0]].probe_s) if lender is Role.HEAD else math.inf
            named = [(cases[name], own[name].names[lender]) for name in left]
            with suppress(PerfgateError):  # That version does not even start on the other side's code.
                found |= _runnable(planner, named, known, timeout_s)
    return found


def _runnable(planner: Planner, named: list[tuple[Case, str]], known: Facts, timeout_s: float) -> dict[str, Facts]:
    chosen = {
        case.name: with_names(planner.sides_to_probe(case, known), {Role.HEAD: name, Role.BASE: name})
        for case, name in named
    }
    first = named[0][0]
    if Role.BASE not in chosen[first.name]:
        return {}
    sides = dict(chosen[first.name])
    sides[Role.BASE] = replace(sides[Role.BASE], timeout_s=min(timeout_s, sides[Role.BASE].timeout_s))
    pairing = probe_together(planner, first, sides, lambda _: chosen, known)
    return {name: facts for name, facts in pairing.facts.items() if not facts.faults}
