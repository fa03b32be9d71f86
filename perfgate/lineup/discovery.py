"""Finds the cases that a batch of declared ones holds, and what their probes show of each."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from perfgate.config.case import Case
from perfgate.config.selection import is_selected
from perfgate.errors import FAILURES, PerfgateError
from perfgate.kinds import kind_of
from perfgate.kinds.dependencies import Dependencies
from perfgate.lineup.lending import under_one_version
from perfgate.lineup.lineup import Facts
from perfgate.lineup.listings import files_of_a_suite
from perfgate.lineup.pairing import Sides, apart_if_need_be, probe_together
from perfgate.lineup.plan import Planner
from perfgate.lineup.probes import Probes
from perfgate.lineup.reach import changed_code
from perfgate.lineup.suites import Discovery, MatchedSuite, Shard
from perfgate.normalize.sample import Role
from perfgate.run.side import process_key
from perfgate.worker.contract import Entry, Listing


def discover(planner: Planner, batch: Sequence[Case], shard: Shard) -> Discovery:
    """Makes the batch's sides, and probes those that will run. A case's error is among its facts."""
    cases = {case.name: case for case in batch}
    facts = dict.fromkeys(cases, Facts())
    to_probe: dict[str, dict[str, Sides]] = {}
    for case in batch:
        with suppress(*FAILURES):  # Lining the case up reports it.
            if kind_of(case.benchmark).needs_a_probe and (sides := planner.sides_to_probe(case, Facts())):
                to_probe.setdefault(process_key(sides), {})[case.name] = sides
    for group in to_probe.values():
        try:
            found = _probe(planner, {name: cases[name] for name in group}, group, shard)
        except PerfgateError as error:
            found = Discovery(facts=dict.fromkeys(group, Facts({Role.HEAD: error})))
        if found.summary:
            return found
        facts |= found.facts
    # A declared case that may have been a suite is there to report why it is not.
    select = planner.project.options.select
    to_judge = [case for case in batch if is_selected(case, select) or Role.HEAD in facts[case.name].faults]
    return Discovery(to_judge, facts)


def _probe(planner: Planner, cases: Mapping[str, Case], group: Mapping[str, Sides], shard: Shard) -> Discovery:
    first = next(iter(cases.values()))
    sides = group[first.name]

    def choose(probes: Probes) -> Mapping[str, Sides]:
        return MatchedSuite(planner, first, sides, probes, shard).sides() if probes.listings[Role.HEAD] else group

    own = probe_together(planner, first, sides, choose, Facts())
    if first.benchmark.row.is_suite:
        own = apart_if_need_be(own, planner, first, sides, choose)
    if own.probes.listings[Role.HEAD]:
        return MatchedSuite(planner, first, sides, own.probes, shard).discovery(own.facts)
    base = planner.base_of(first.benchmark_name)
    if not (base and Role.BASE in sides and kind_of(first.benchmark).runs_against_any_base):
        return Discovery(facts=own.facts)
    # Such a file often holds the work itself, so each side's own version is compared too.
    scripts = (path for side in sides.values() for path in Dependencies.of(side).scripts)
    changed = changed_code(base)
    files = files_of_a_suite(changed, [Listing({path: Entry(file=path) for path in scripts})])
    if changed - files and own.probes.may_have_read(files) and not base.tree.borrowed:
        for name, also in under_one_version(planner, base, files, cases, own.facts).items():
            own.facts[name] = replace(own.facts[name], weight=0.5, also=replace(also, weight=0.5))
    return Discovery(facts=own.facts)
