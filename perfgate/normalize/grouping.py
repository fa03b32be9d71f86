"""Sums a profile's calls by key."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from perfgate.normalize.calls import Calls, Mask, sum_by_cell
from perfgate.normalize.pool import pool_splits
from perfgate.normalize.profile import Group, Grouping, Key, NodeTime, Profile
from perfgate.normalize.source import Place
from perfgate.stats.arrays import Integers
from perfgate.traces.trace import Form

VARIES = "varies"  # Stands for shapes that change from run to run.

KEYS: dict[Grouping, Callable[[Form, str, Place], Key]] = {
    "provider": lambda form, *_: Key(form.kind, "", form.provider, ""),
    "op": lambda form, *_: Key(form.kind, form.op, form.provider, ""),
    "shape": lambda form, *_: Key(*form),
    "node": lambda form, name, _: Key(*form, name),
    "module": lambda form, _, place: Key(form.kind, "", "", "", place=Place(place.module)),
    "line": lambda form, _, place: Key(form.kind, "", "", "", place=place),
}


def grouped(profile: Profile, by: Grouping = "shape", places: Sequence[Place] | None = None) -> Profile:
    """Sums a profile's calls into groups. `places` has one for each of the calls' labels."""
    log = profile.log
    groups = _groups(log, len(profile.run_us), by, places) if log and len(log.event) else {}
    return replace(profile, groups=groups if log else profile.groups, by=by)


def over_runs(profile: Profile, kept: Mask) -> Profile:
    """Keeps some runs of a profile. Its groups still cover all runs until it is grouped again."""
    if profile.log is None or kept.all():
        return profile
    log = profile.log.only(kept[profile.log.run])
    renumbered = replace(log, run=(np.cumsum(kept) - 1)[log.run])
    return replace(profile, run_us=profile.run_us[kept], runs=int(kept.sum()), log=renumbered)


def with_shapes_folded(profile: Profile, is_folded: Callable[[Form], bool]) -> Profile:
    if (log := profile.log) is None:
        return profile
    numbers: dict[Form, int] = {}
    forms = (Form(*form[:3], VARIES) if is_folded(form) else form for form in log.forms)
    new_number = np.array([numbers.setdefault(form, len(numbers)) for form in forms], np.int64)
    return replace(profile, log=replace(log, forms=list(numbers), form_of=new_number[log.form_of]))


def within_modules(profile: Profile, is_wanted: Callable[[str], bool]) -> Profile:
    """Keeps only the calls of some modules. The result is cached, as every look at a trial asks for it again."""
    if (log := profile.log) is None:
        return replace(profile, groups={})
    wanted = np.array([each.module is not None and is_wanted(each.module) for each in profile.origins()], bool)
    key = wanted.tobytes()  # Origins can change between looks, once the optimised graph is known.
    if key not in profile.narrowed:
        profile.narrowed[key] = grouped(replace(profile, log=log.only(wanted[log.label_of[log.node]])))
    return profile.narrowed[key]


def _groups(log: Calls, run_count: int, by: Grouping, places: Sequence[Place] | None) -> dict[Key, Group]:
    """Builds the groups with array operations, since growing shapes make nearly as many nodes as events."""
    called, node_count = log.node, len(log.form_of)
    members = np.flatnonzero(np.bincount(called, minlength=node_count))
    group_of = np.full(node_count, -1)
    keys, group_of[members] = _keys(log, members, by, places)
    calls = np.bincount(called, log.counts, node_count)[members] / run_count
    time_us = np.bincount(called, log.own_us, node_count)[members] / run_count

    # Nodes that differ only in what the key leaves out are one, in order of appearance.
    names: dict[str, int] = {}
    name_of = np.array([names.setdefault(label.name, len(names)) for label in log.labels])[log.label_of[members]]
    pairs, first, pair_of = np.unique(group_of[members] * len(names) + name_of, return_index=True, return_inverse=True)
    order = np.lexsort((first, pairs // len(names)))
    node_times = list(
        map(
            NodeTime,
            np.array(list(names), dtype=object)[pairs[order] % len(names)].tolist(),
            np.bincount(pair_of, calls)[order].tolist(),
            np.bincount(pair_of, time_us)[order].tolist(),
        )
    )
    cells, sums = sum_by_cell(group_of[called] * run_count + log.run, log.own_us, len(keys) * run_count)
    in_runs, positions = cells % run_count, np.arange(len(keys) + 1)
    cell_edges = pairwise(np.searchsorted(cells, positions * run_count).tolist())
    node_edges = pairwise(np.searchsorted(pairs, positions * len(names)).tolist())
    group_calls = np.bincount(group_of[members], calls).round(9).tolist()
    pools = pool_splits(log, group_of, run_count, np.bincount(group_of[members], time_us).astype(np.float64))
    return {
        key: Group(count, in_runs[start:end], sums[start:end], node_times[first_node:last_node], pool)
        for key, count, (start, end), (first_node, last_node), pool in zip(
            keys, group_calls, cell_edges, node_edges, pools, strict=True
        )
    }


def _keys(log: Calls, nodes: Integers, by: Grouping, places: Sequence[Place] | None) -> tuple[list[Key], Integers]:
    """Returns the nodes' distinct keys in order of appearance, and the index of each node's key."""
    labels = log.label_of[nodes] if by in ("node", "module", "line") else 0
    codes, first, code_of = np.unique(
        log.form_of[nodes] * len(log.labels) + labels, return_index=True, return_inverse=True
    )
    positions: dict[Key, int] = {}
    found, order, key_of, nowhere = np.zeros(len(codes), np.int64), np.argsort(first), KEYS[by], Place()
    found[order] = [
        positions.setdefault(
            key_of(log.forms[form], log.labels[label].name, places[label] if places else nowhere), len(positions)
        )
        for form, label in (divmod(code, len(log.labels)) for code in codes[order].tolist())
    ]
    return list(positions), found[code_of]
