"""Has both sides run one version of a benchmark whose own files the change edits."""

import math
from collections.abc import Mapping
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

# The head's input may be far too large for the base's code. Its probe gets this many times as long as the first ones.
PATIENCE = 5
MIN_TIMEOUT_S = 10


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
