"""Sums a profile's calls by key, with what the thread pool's log says of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from perfgate.normalize.profile import Calls, Group, Grouping, Key, NodeTime, PoolSplit, Profile
from perfgate.normalize.source import Place
from perfgate.stats.arrays import Floats, Integers
from perfgate.traces.trace import NO_POOL, Form, PoolLog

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


def with_shapes_folded(log: Calls, is_folded: Callable[[Form], bool]) -> Calls:
    numbers: dict[Form, int] = {}
    forms = (Form(*form[:3], VARIES) if is_folded(form) else form for form in log.forms)
    new_number = np.array([numbers.setdefault(form, len(numbers)) for form in forms], np.int64)
    return replace(log, forms=list(numbers), form_of=new_number[log.form_of])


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
    node_names = np.array(list(names), dtype=object)[pairs[order] % len(names)].tolist()
    node_calls, node_us = (np.bincount(pair_of, values)[order].tolist() for values in (calls, time_us))
    node_times = list(map(NodeTime, node_names, node_calls, node_us))
    cells, sums = _sum_by_cell(group_of[called] * run_count + log.run, log.own_us, len(keys) * run_count)
    in_runs, positions = cells % run_count, np.arange(len(keys) + 1)
    cell_edges = pairwise(np.searchsorted(cells, positions * run_count).tolist())
    node_edges = pairwise(np.searchsorted(pairs, positions * len(names)).tolist())
    group_calls = np.bincount(group_of[members], calls).round(9).tolist()
    pools = _pool_splits(log, group_of, run_count, np.bincount(group_of[members], time_us).astype(np.float64))
    return {
        key: Group(count, in_runs[start:end], sums[start:end], node_times[first_node:last_node], pool)
        for key, count, (start, end), (first_node, last_node), pool in zip(
            keys, group_calls, cell_edges, node_edges, pools, strict=True
        )
    }


def _keys(log: Calls, nodes: Integers, by: Grouping, places: Sequence[Place] | None) -> tuple[list[Key], Integers]:
    """Returns the nodes' distinct keys in order of appearance, and the index of each node's key."""
    labels = log.label_of[nodes] if by in ("node", "module", "line") else 0
    of_nodes = log.form_of[nodes] * len(log.labels) + labels
    codes, first, code_of = np.unique(of_nodes, return_index=True, return_inverse=True)
    places = places or [Place()] * len(log.labels)
    positions: dict[Key, int] = {}
    numbers = [0] * len(codes)
    order = np.argsort(first)
    for at, code in zip(order.tolist(), codes[order].tolist(), strict=True):
        form, label = divmod(code, len(log.labels))
        key = KEYS[by](log.forms[form], log.labels[label].name, places[label])
        numbers[at] = positions.setdefault(key, len(positions))
    return list(positions), np.array(numbers, np.int64)[code_of]


def _sum_by_cell(cell_of: Integers, values: Floats, cell_count: int) -> tuple[Integers, Floats]:
    if cell_count <= len(cell_of):
        return np.arange(cell_count), np.bincount(cell_of, values, minlength=cell_count).astype(np.float64)
    # Shapes that change with every run would make the full table of groups by runs enormous.
    cells, position = np.unique(cell_of, return_inverse=True)
    return cells, np.bincount(position, values).astype(np.float64)


def _pool_splits(calls: Calls, group_of_node: Integers, run_count: int, time_us: Floats) -> list[PoolSplit | None]:
    """Returns each group's thread-pool split. A node with a negative group number is in no group."""
    log = calls.pool
    splits: list[PoolSplit | None] = [None] * len(time_us)
    if not log.event:
        return splits
    reading = np.searchsorted(log.event, calls.event, "right") - 1
    loops = np.asarray(log.loops)[reading]
    logged = calls.is_op & (reading >= 0) & (loops != NO_POOL)
    group = group_of_node[calls.node[logged]]
    columns = np.array([log.distribution_us, log.run_us, log.wait_us])[:, reading[logged]]
    pooled_us = np.array([np.bincount(group, column, len(time_us)) for column in columns]) / run_count
    # The pool's log still holds the waits for a core, which the group's time has lost.
    pooled_us *= np.minimum(1.0, time_us / np.maximum(pooled_us.sum(0), 1e-9))
    times = np.vstack((np.maximum(0.0, time_us - pooled_us.sum(0)), pooled_us)).T.tolist()
    balances = _balances(log, group_of_node[calls.node_of_event[log.event]], len(time_us))
    for number, sizes in _block_sizes(log, group, loops[logged]).items():
        serial_us, distribution_us, run_us, wait_us = times[number]
        balance = balances[number] if sizes else None
        splits[number] = PoolSplit(serial_us, distribution_us, run_us, wait_us, sorted(sizes), balance)
    return splits


def _block_sizes(log: PoolLog, group: Integers, loops: NDArray[np.int32]) -> dict[int, set[int]]:
    sizes, found = list(log.block_sizes), dict[int, set[int]]()
    pairs = np.sort(group * len(sizes) + loops)
    for pair in pairs[np.diff(pairs, prepend=-1) > 0].tolist():
        number, which = divmod(pair, len(sizes))
        found.setdefault(number, set()).update(sizes[which] or ())
    return found


def _balances(log: PoolLog, group_of_reading: Integers, group_count: int) -> list[float | None]:
    tasks = np.zeros((max(1, len(log.tasks_so_far)), group_count))
    for row, column in zip(tasks, log.tasks_so_far.values(), strict=False):
        so_far = np.asarray(column)
        group, done = group_of_reading[so_far >= 0], np.diff(so_far[so_far >= 0], prepend=0).clip(0)
        row += np.bincount(group[group >= 0], done[group >= 0], group_count)
    idlest, busiest = tasks.min(axis=0).tolist(), tasks.max(axis=0).tolist()
    return [least / most if most else None for least, most in zip(idlest, busiest, strict=True)]
