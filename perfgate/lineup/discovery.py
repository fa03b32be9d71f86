"""Finds the cases that a batch of declared ones holds, and what their probes show of each."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from perfgate.config.case import Case
from perfgate.config.selection import is_selected
from perfgate.errors import FAILURES, PerfgateError
from perfgate.kinds import kind_of
from perfgate.kinds.installation import Installation
from perfgate.lineup.lineup import Facts
from perfgate.lineup.listings import files_of_a_suite
from perfgate.lineup.plan import Planner
from perfgate.lineup.probes import Probes
from perfgate.lineup.reach import Reach, changed_code, reach_of, reads_ignored_files
from perfgate.lineup.suites import Discovery, Group, MatchedSuite, Shard
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.run.side import AbsentError, FailedBeforeError, RefusedError, SideError, process_key, with_names
from perfgate.worker.contract import Entry, Listing

# The head's input may be far too large for the base's code. Its probe gets this many times as long as the first ones.
PATIENCE = 5
MIN_TIMEOUT_S = 10


class Pairing(NamedTuple):
    """The probes, which have ended, and what they showed of each case by its name."""

    probes: Probes
    suite: MatchedSuite | None
    cases: list[Case]
    facts: dict[str, Facts]

    def failures_of_one_side(self) -> int:
        failed = ([isinstance(fault, RefusedError) for fault in facts.faults.values()] for facts in self.facts.values())
        return sum(sides == [True] for sides in failed)


def discover(planner: Planner, batch: Sequence[Case], shard: Shard) -> Discovery:
    """Makes the batch's sides, and probes those that will run. A case's error is among its facts."""
    facts = {case.name: Facts() for case in batch}
    groups: dict[str, Group] = {}
    for case in batch:
        with suppress(*FAILURES):  # Lining the case up reports it.
            if kind_of(case.benchmark).needs_a_probe and (sides := planner.sides_to_probe(case, Facts())):
                groups.setdefault(process_key(sides), []).append((case, sides))
    for group in groups.values():
        try:
            own = _together_or_apart(planner, group, shard)
            if own.suite:
                return own.suite.discovery(_facts_of_a_suite(planner, own, own.suite))
            facts |= own.facts | _second_comparisons(planner, own)
        except PerfgateError as error:
            facts |= {case.name: Facts({Role.HEAD: error}) for case, _ in group}
    # A declared case that may have been a suite is there to report why it is not.
    select = planner.project.options.select
    to_judge = [case for case in batch if is_selected(case, select) or Role.HEAD in facts[case.name].faults]
    return Discovery(to_judge, facts)


def _together_or_apart(planner: Planner, group: Group, shard: Shard) -> Pairing:
    """Probes a suite's sides again, one after the other, if they may have been in each other's way."""
    together = _probe(planner, group, Facts(), shard)
    first, _ = group[0]
    if not (first.benchmark.row.is_suite and (together.probes.share_a_port or together.failures_of_one_side())):
        return together
    apart = _probe(planner, group, Facts(runs_apart=True), shard)
    is_better = apart.failures_of_one_side() < together.failures_of_one_side()
    return apart if apart.probes.share_a_port or is_better else together


def _probe(planner: Planner, group: Group, known: Facts, shard: Shard | None = None) -> Pairing:
    """Probes a group, of which `known` holds. Given a `shard`, it replaces a suite with that share of its cases."""
    project = planner.project
    first, sides = group[0]
    benchmark = first.benchmark
    base = planner.base_of(first.benchmark_name)
    started = time.monotonic()
    borrower = next(iter(known.versions), None)
    with Probes(sides, first.name, project.options, project.scratch, known.runs_apart, borrower) as probes:
        suite = MatchedSuite(project, base, first, probes, shard) if shard and probes.listings[Role.HEAD] else None
        chosen = suite.group() if suite else group
        tried = probes.try_cases([of_the_case for _, of_the_case in chosen])
    shared = probes.judge()
    reach = Reach.EVERYTHING
    if base and Role.BASE in probes.usage and kind_of(benchmark).shows_what_it_runs and not shared:
        reach = reach_of(known.versions.get(Role.BASE, base), first, sides, probes.usage)
    facts = {}
    for (case, of_the_case), own in zip(chosen, tried, strict=True):
        is_new = isinstance(own.faults.get(Role.BASE), AbsentError)  # Whatever else is wrong with the base.
        facts[case.name] = replace(
            known,
            faults=shared | own.faults if is_new else own.faults | shared,
            names={role: side.discovered for role, side in of_the_case.items()},
            is_unchanged=reach is Reach.NOTHING,
            is_affected=reach is Reach.EVERYTHING or (benchmark.row.is_suite and not own.ran_the_same),
            is_self_contained=probes.is_self_contained,
            needs_all_cores=not (own.uses_cores_alike or "threads" in benchmark.model_fields_set or first.load),
            probe_s=time.monotonic() - started,
        )
    return Pairing(probes, suite, [case for case, _ in chosen], facts)


def _facts_of_a_suite(planner: Planner, own: Pairing, suite: MatchedSuite) -> dict[str, Facts]:
    """Settles which version of each case is compared, and which cases count as new."""
    probes = own.probes
    facts = dict(own.facts)
    is_edited = probes.may_have_read(suite.edited) or (suite.has_moved and suite.is_declared_as_one)
    if suite.base and is_edited and Role.BASE in probes.sides:
        facts = {name: replace(each, is_edited=True) for name, each in facts.items()}
        facts |= _under_one_version(planner, own, suite.base, suite.edited)
    # If nothing runs at the base, or it lacks some of the head's data, every later change would pass as new too.
    is_sound = any(Role.BASE not in each.faults for each in facts.values()) and suite.is_declared_as_one
    if is_sound and not reads_ignored_files(probes.sides, probes.usage):
        for name, of_the_case in facts.items():
            fault = of_the_case.faults.get(Role.BASE)
            if isinstance(fault, SideError) and type(fault) in (SideError, RefusedError):
                facts[name] = of_the_case.with_fault(FailedBeforeError(Role.BASE, fault.reason))
    return facts


def _second_comparisons(planner: Planner, own: Pairing) -> dict[str, Facts]:
    """Gives the cases whose script is edited a second comparison, under one version of it."""
    first = own.cases[0]
    base = planner.base_of(first.benchmark_name)
    if not (base and Role.BASE in own.probes.sides and kind_of(first.benchmark).runs_against_any_base):
        return {}
    # Such a file often holds the work itself, so each side's own version is compared too.
    scripts = (path for side in own.probes.sides.values() for path in Installation.of(side).scripts)
    changed = changed_code(base)
    files = files_of_a_suite(changed, [Listing({path: Entry(file=path) for path in scripts})])
    if not (changed - files and own.probes.may_have_read(files)) or base.tree.borrowed:
        return {}
    lent = _under_one_version(planner, own, base, files)
    return {name: replace(own.facts[name], weight=0.5, also=replace(also, weight=0.5)) for name, also in lent.items()}


def _under_one_version(planner: Planner, own: Pairing, base: Version, files: frozenset[str]) -> dict[str, Facts]:
    """Tries the head's `files` on the base's code, and then the base's on the head's.

    `own` is from each side's own version. Returns the facts of the cases that ran on both sides.
    """
    changed = planner.project.tree.changed_since(base.tree)
    found: dict[str, Facts] = {}
    for lender, borrower, of_the_head in ((Role.HEAD, Role.BASE, files), (Role.BASE, Role.HEAD, changed - files)):
        sound = (case for case in own.cases if own.facts[case.name].faults.keys().isdisjoint((Role.HEAD, lender)))
        if left := [case for case in sound if case.name not in found]:
            before = own.facts[left[0].name]
            version = base.with_heads(frozenset(of_the_head))
            known = Facts(versions={borrower: version}, lent_files=files, runs_apart=before.runs_apart)
            timeout_s = max(MIN_TIMEOUT_S, PATIENCE * before.probe_s) if lender is Role.HEAD else math.inf
            named = [(case, own.facts[case.name].names[lender]) for case in left]
            with suppress(PerfgateError):  # That version does not even start on the other side's code.
                found |= _runnable(planner, named, known, timeout_s)
    return found


def _runnable(planner: Planner, named: list[tuple[Case, str]], known: Facts, timeout_s: float) -> dict[str, Facts]:
    group = [(case, with_names(planner.sides_to_probe(case, known), dict.fromkeys(Role, name))) for case, name in named]
    _, started = group[0]  # The probes start from the first case's sides.
    if Role.BASE not in started:
        return {}
    started[Role.BASE] = replace(started[Role.BASE], timeout_s=min(timeout_s, started[Role.BASE].timeout_s))
    return {name: facts for name, facts in _probe(planner, group, known).facts.items() if not facts.faults}
