"""`Trace` to `Profile`."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfgate.errors import PerfgateError
from perfgate.normalize.pool import pool_splits
from perfgate.normalize.preemption import without_waits
from perfgate.normalize.profile import Group, Grouping, Key, NodeTime, Profile
from perfgate.normalize.timeline import Intervals, outermost_runs, pauses_between, runs_of, self_times
from perfgate.stats.arrays import Floats, Integers, median_of
from perfgate.traces.trace import Form, Means, Node, Nodes, Trace

SUBGRAPH_OPS = frozenset({"If", "Loop", "Scan", "IF", "WHILE"})

KEYS: dict[Grouping, Callable[[Form | Node, str], Key]] = {
    "provider": lambda form, _: Key(form.kind, "", form.provider, ""),
    "op": lambda form, _: Key(form.kind, form.op, form.provider, ""),
    "shape": lambda form, _: Key(form.kind, form.op, form.provider, form.shape),
    "node": lambda form, name: Key(form.kind, form.op, form.provider, form.shape, name),
}


class LastRuns(NamedTuple):
    """What a worker knows of the runs at the end of its trace. All before them are dropped."""

    kept: NDArray[np.bool_]
    waits_us: Floats  # For a core, in each run that is kept.
    times_us: Floats  # Of those runs, less their waits.


def normalize(trace: Trace, warmup: int | LastRuns | None = None, by: Grouping = "shape") -> Profile:
    """`warmup` is how many runs to drop: by default, the first of several."""
    if trace.means:
        return _from_means(trace, trace.means, by)
    if not trace.runs:
        raise PerfgateError("the trace holds no runs. Run the model at least once while profiling")
    runs = outermost_runs(Intervals.of(trace.runs))
    kept = _kept_runs(len(runs.start), warmup)
    count = int(kept.sum())
    wall_us, waits_us = runs.duration[kept] / 1000, np.zeros(count)
    if isinstance(warmup, LastRuns):  # Part of a wait may fall just outside what the profiler calls the run.
        waits_us = np.clip(wall_us - warmup.times_us, 0, warmup.waits_us)
    groups = _groups(trace, runs, kept, waits_us, by) if trace.events else {}
    # The pause after a warm-up run may hold the program's own setup.
    pauses = pauses_between(runs)[kept[:-1] & kept[1:]]
    between_us = median_of(pauses / 1000) if len(pauses) else None
    run_us = wall_us - waits_us
    return Profile(trace.source, run_us, groups, count, True, trace.warnings, trace.defects, by, between_us)


def _kept_runs(count: int, warmup: int | LastRuns | None) -> NDArray[np.bool_]:
    if warmup is None:
        warmup = min(1, count - 1)
    if isinstance(warmup, int):
        if not 0 <= warmup < count:
            raise PerfgateError(f"a warm-up of {warmup} does not fit its {count} runs. Use 0 to {count - 1}")
        return np.arange(count) >= warmup
    if len(warmup.kept) > count:
        raise PerfgateError(f"the profile holds {count} runs where {len(warmup.kept)} were made")
    return np.append(np.zeros(count - len(warmup.kept), bool), warmup.kept)


def _groups(trace: Trace, runs: Intervals, kept: NDArray[np.bool_], waits_us: Floats, by: Grouping) -> dict[Key, Group]:
    """Works on whole columns, since growing shapes make nearly as many nodes as events."""
    forms, node_count = list(trace.nodes.forms), len(trace.nodes)
    form_of, name_of = np.divmod(np.fromiter(trace.nodes.pairs, np.int64, node_count), 1 << Nodes.NAME_BITS)
    name_texts = np.array(list(trace.nodes.names), dtype=object)[name_of]
    node_of, events = np.asarray(trace.event_node), Intervals.of(trace.events)
    is_op = np.array([form.kind == "op" for form in forms])[form_of][node_of]
    own_ns = self_times(events, is_op, np.array([form.op in SUBGRAPH_OPS for form in forms])[form_of][node_of])
    # The appended entry is where events outside every run land.
    run_of = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[runs_of(events, runs, ~is_op)]
    counted, run_count = run_of >= 0, int(kept.sum())
    called, run_of, own_us = node_of[counted], run_of[counted], own_ns[counted] / 1000
    del own_ns
    if waits_us.any():
        ops = is_op[counted]
        own_us[ops] = without_waits(own_us[ops], called[ops], run_of[ops], waits_us, runs.duration[kept] / 1000)
    calls = np.bincount(called, minlength=node_count)
    time_us = np.bincount(called, own_us, minlength=node_count) / run_count

    members = np.flatnonzero(calls)
    group_of = np.full(node_count, -1)
    keys, group_of[members] = _keys(forms, form_of[members], name_texts[members], by)
    members = members[np.argsort(group_of[members], kind="stable")]
    node_times = list(
        map(NodeTime, name_texts[members].tolist(), (calls[members] / run_count).tolist(), time_us[members].tolist())
    )
    cells, sums = _sum_by_cell(group_of[called] * run_count + run_of, own_us, len(keys) * run_count)
    in_runs, positions = cells % run_count, np.arange(len(keys) + 1)
    cell_edges = pairwise(np.searchsorted(cells, positions * run_count).tolist())
    node_edges = pairwise(np.searchsorted(group_of[members], positions).tolist())
    group_calls = (np.bincount(group_of[members], calls[members]) / run_count).round(9).tolist()
    group_us = np.bincount(group_of[members], time_us[members]).astype(np.float64)
    pools = pool_splits(trace.pool, np.where(is_op, group_of[node_of], -1), counted, run_count, group_us)
    return {
        key: Group(count, in_runs[first:last], sums[first:last], node_times[first_node:last_node], pool)
        for key, count, (first, last), (first_node, last_node), pool in zip(
            keys, group_calls, cell_edges, node_edges, pools, strict=True
        )
    }


def _keys(forms: list[Form], form_of: Integers, names: NDArray[np.object_], by: Grouping) -> tuple[list[Key], Integers]:
    """The keys of some nodes in order of appearance, and the position of each node's among them."""
    positions: dict[Key, int] = {}
    key_of = KEYS[by]
    if by == "node":
        keys = map(key_of, map(forms.__getitem__, form_of.tolist()), names.tolist())
        found = np.array([positions.setdefault(key, len(positions)) for key in keys], np.int64)
        return list(positions), found
    used, by_form = list(dict.fromkeys(form_of.tolist())), np.zeros(len(forms), np.int64)
    by_form[used] = [positions.setdefault(key_of(forms[form], ""), len(positions)) for form in used]
    return list(positions), by_form[form_of]


def _sum_by_cell(cell_of: Integers, values: Floats, cell_count: int) -> tuple[Integers, Floats]:
    if cell_count <= len(cell_of):
        return np.arange(cell_count), np.bincount(cell_of, values, minlength=cell_count).astype(np.float64)
    # Shapes that change with every run would make the full table of groups by runs enormous.
    cells, position = np.unique(cell_of, return_inverse=True)
    return cells, np.bincount(position, values).astype(np.float64)


def _from_means(trace: Trace, means: Means, by: Grouping) -> Profile:
    groups: dict[Key, Group] = {}
    for row in means.rows:
        group = groups.setdefault(KEYS[by](row.node, row.node.name), Group(0, np.zeros(1, np.int64), np.zeros(1)))
        group.calls += row.calls
        group.times_us += row.time_us
        group.nodes.append(NodeTime(row.node.name, row.calls, row.time_us))
    latency = np.array([means.latency_us], dtype=np.float64)
    return Profile(trace.source, latency, groups, means.runs, False, trace.warnings, trace.defects, by)
