"""Probes two versions of a benchmark together, and gives the facts about each of its cases."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from perfgate.config.case import Case
from perfgate.kinds import kind_of
from perfgate.lineup.lineup import Facts
from perfgate.lineup.plan import Planner
from perfgate.lineup.probes import Probes, Tried
from perfgate.lineup.reach import Reach, reach_of
from perfgate.normalize.sample import Role
from perfgate.run.side import AbsentError, RefusedError, Side

Sides = Mapping[Role, Side]
# Gives the sides of each case to try, by its name, once the probes have their listings.
Chooser = Callable[[Probes], Mapping[str, Sides]]


class Pairing(NamedTuple):
    """The probes, which have ended, and what they showed of each case by its name."""

    probes: Probes
    facts: dict[str, Facts]


def probe_together(planner: Planner, case: Case, sides: Sides, choose: Chooser, known: Facts) -> Pairing:
    """Probes cases that share their processes. `known` is what holds for them all."""
    project = planner.project
    started = time.monotonic()
    borrower = next(iter(known.versions), None)
    with Probes(sides, case.name, project.options, project.scratch, known.runs_apart, borrower) as probes:
        chosen = choose(probes)
        tried = dict(zip(chosen, probes.try_cases(list(chosen.values())), strict=True))
    shared = probes.judge()
    base = planner.base_of(case.benchmark_name)
    reach = Reach.EVERYTHING
    if base and Role.BASE in probes.usage and kind_of(case.benchmark).shows_what_it_runs and not shared:
        reach = reach_of(known.versions.get(Role.BASE, base), case, sides, probes.usage)

    def facts_of(own: Tried, of_the_case: Sides) -> Facts:
        is_new = isinstance(own.faults.get(Role.BASE), AbsentError)  # Whatever else is wrong with the base.
        needs_all_cores = not (own.uses_cores_alike or "threads" in case.benchmark.model_fields_set or case.load)
        return replace(
            known,
            faults=shared | own.faults if is_new else own.faults | shared,
            names={role: side.discovered for role, side in of_the_case.items()},
            is_unchanged=reach is Reach.NOTHING,
            is_affected=reach is Reach.EVERYTHING or (case.benchmark.row.is_suite and not own.ran_the_same),
            is_self_contained=probes.is_self_contained,
            needs_all_cores=needs_all_cores,
            probe_s=time.monotonic() - started,
        )

    return Pairing(probes, {name: facts_of(tried[name], chosen[name]) for name in chosen})


def apart_if_need_be(together: Pairing, planner: Planner, case: Case, sides: Sides, choose: Chooser) -> Pairing:
    """Probes a suite's sides one after the other if they may have been in each other's way."""
    if not (together.probes.share_a_port or _failures_of_one_side(together)):
        return together
    apart = probe_together(planner, case, sides, choose, Facts(runs_apart=True))
    is_better = _failures_of_one_side(apart) < _failures_of_one_side(together)
    return apart if apart.probes.share_a_port or is_better else together


def _failures_of_one_side(pairing: Pairing) -> int:
    failed = ([isinstance(fault, RefusedError) for fault in facts.faults.values()] for facts in pairing.facts.values())
    return sum(sides == [True] for sides in failed)
