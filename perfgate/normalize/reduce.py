"""`Trace` to `Profile`."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from perfgate.errors import PerfgateError
from perfgate.normalize.profile import Group, Grouping, Key, NodeTime, PoolSplit, Profile
from perfgate.normalize.timeline import Intervals, outermost_runs, runs_of, self_times
from perfgate.stats.arrays import Floats, Integers
from perfgate.traces.trace import Means, Node, PoolLog, Trace

SUBGRAPH_OPS = frozenset({"If", "Loop", "Scan", "IF", "WHILE"})

KEYS: dict[Grouping, Callable[[Node], Key]] = {
    "provider": lambda node: Key(node.kind, "", node.provider, ""),
    "op": lambda node: Key(node.kind, node.op, node.provider, ""),
    "shape": lambda node: Key(node.kind, node.op, node.provider, node.shape),
    "node": lambda node: Key(node.kind, node.op, node.provider, node.shape, node.name),
}


def normalize(trace: Trace, warmup: int | Sequence[bool] | None = None, by: Grouping = "shape") -> Profile:
    """`warmup` is how many runs to drop, or a flag for each run. By default: the first of several."""
    if trace.means:
        return _from_means(trace, trace.means, by)
    if not trace.runs:
        raise PerfgateError("the trace holds no runs. Run the model at least once while profiling")
    runs = outermost_runs(Intervals.of(trace.runs))
    kept = _kept_runs(len(runs.start), warmup)
    count = int(kept.sum())
    groups = _groups(trace, runs, kept, by) if trace.events else {}
    return Profile(trace.source, runs.duration[kept] / 1000, groups, count, True, trace.warnings, trace.defects, by)


def _kept_runs(count: int, warmup: int | Sequence[bool] | None) -> NDArray[np.bool_]:
    if warmup is None:
        warmup = min(1, count - 1)
    if isinstance(warmup, int):
        if not 0 <= warmup < count:
            raise PerfgateError(f"a warm-up of {warmup} does not fit its {count} runs. Use 0 to {count - 1}")
        return np.arange(count) >= warmup
    if len(warmup) != count:
        raise PerfgateError(f"the profile holds {count} runs where {len(warmup)} were made")
    return ~np.array(warmup, dtype=bool)


def _groups(trace: Trace, runs: Intervals, kept: NDArray[np.bool_], by: Grouping) -> dict[Key, Group]:
    nodes, node_of, events = list(trace.nodes), np.asarray(trace.event_node), Intervals.of(trace.events)
    is_op = np.array([node.kind == "op" for node in nodes])[node_of]
    own_ns = self_times(events, is_op, np.array([node.op in SUBGRAPH_OPS for node in nodes])[node_of])
    # The appended entry is where events outside every run land.
    run_of = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[runs_of(events, runs, ~is_op)]
    counted, run_count = run_of >= 0, int(kept.sum())
    pool_us = _pool_times(trace.pool, node_of, counted, len(nodes)) / run_count
    node_of, run_of, own_us = node_of[counted], run_of[counted], own_ns[counted] / 1000
    del own_ns
    calls = np.bincount(node_of, minlength=len(nodes)) / run_count
    time_us = np.bincount(node_of, own_us, minlength=len(nodes)) / run_count

    members: dict[Key, list[int]] = {}
    for number in np.flatnonzero(calls).tolist():
        members.setdefault(KEYS[by](nodes[number]), []).append(number)
    group_of = np.zeros(len(nodes), np.int64)
    for position, numbers in enumerate(members.values()):
        group_of[numbers] = position
    cells, sums = _sum_by_cell(group_of[node_of] * run_count + run_of, own_us, len(members) * run_count)
    edges = np.searchsorted(cells, np.arange(len(members) + 1) * run_count)
    return {
        key: Group(
            calls=round(float(calls[numbers].sum()), 9),
            in_runs=cells[first:last] % run_count,
            times_us=sums[first:last],
            nodes=[NodeTime(nodes[n].name, float(calls[n]), float(time_us[n])) for n in numbers],
            pool=_pool_split(trace.pool, numbers, pool_us, float(time_us[numbers].sum())),
        )
        for (key, numbers), first, last in zip(members.items(), edges[:-1], edges[1:], strict=True)
    }


def _sum_by_cell(cell_of: Integers, values: Floats, cell_count: int) -> tuple[Integers, Floats]:
    if cell_count <= len(cell_of):
        return np.arange(cell_count), np.bincount(cell_of, values, minlength=cell_count).astype(np.float64)
    # Shapes that change with every run would make the full table of groups by runs enormous.
    cells, position = np.unique(cell_of, return_inverse=True)
    return cells, np.bincount(position, values).astype(np.float64)


def _pool_times(log: PoolLog, node_of: Integers, counted: NDArray[np.bool_], node_count: int) -> Floats:
    event = np.asarray(log.event)
    return np.array(
        [
            np.bincount(node_of[event], np.where(counted[event], column, 0), minlength=node_count)
            for column in (log.distribution_us, log.run_us, log.wait_us)
        ],
        dtype=np.float64,
    )


def _pool_split(log: PoolLog, numbers: list[int], pool_us: Floats, time_us: float) -> PoolSplit | None:
    logged = [number for number in numbers if number in log.block_sizes]
    if not logged:
        return None
    distribution, run, wait = pool_us[:, logged].sum(axis=1).tolist()
    tasks: Counter[str] = Counter()
    for number in logged:
        tasks.update(log.worker_tasks[number])
    blocks = sorted(set().union(*(log.block_sizes[number] for number in logged)))
    busiest = max(tasks.values(), default=0)
    return PoolSplit(
        serial_us=max(0.0, time_us - distribution - run - wait),
        distribution_us=distribution,
        run_us=run,
        wait_us=wait,
        block_sizes=blocks,
        balance=min(tasks.values()) / busiest if blocks and busiest > 0 else None,
    )


def _from_means(trace: Trace, means: Means, by: Grouping) -> Profile:
    groups: dict[Key, Group] = {}
    for row in means.rows:
        group = groups.setdefault(KEYS[by](row.node), Group(0, np.zeros(1, np.int64), np.zeros(1)))
        group.calls += row.calls
        group.times_us += row.time_us
        group.nodes.append(NodeTime(row.node.name, row.calls, row.time_us))
    latency = np.array([means.latency_us], dtype=np.float64)
    return Profile(trace.source, latency, groups, means.runs, False, trace.warnings, trace.defects, by)
