"""Splits each group's time by what the thread pool's log says of its calls."""

import numpy as np
from numpy.typing import NDArray

from perfgate.normalize.calls import Calls
from perfgate.normalize.profile import PoolSplit
from perfgate.stats.arrays import Floats, Integers
from perfgate.traces.trace import NO_POOL, PoolLog


def pool_splits(calls: Calls, group_of_node: Integers, run_count: int, time_us: Floats) -> list[PoolSplit | None]:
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
