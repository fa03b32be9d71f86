"""Splits each group's time by what the thread pool's log says of its calls."""

import numpy as np
from numpy.typing import NDArray

from perfgate.normalize.calls import Calls
from perfgate.normalize.profile import PoolSplit
from perfgate.stats.arrays import Floats, Integers
from perfgate.traces.trace import NO_POOL, PoolLog


def pool_splits(calls: Calls, group_of_node: Integers, run_count: int, time_us: Floats) -> list[PoolSplit | None]:
    """Returns each group's thread-pool split. A node with a negative group number is in no group."""
    log, group_count = calls.pool, len(time_us)
    if not log.event:
        return [None] * group_count
    is_op = np.array([form.kind == "op" for form in calls.forms])[calls.form_of]
    group_of, counted = (
        np.where(is_op, group_of_node, -1)[calls.node_of_event],
        np.zeros(len(calls.node_of_event), bool),
    )
    counted[calls.event] = True
    starts = np.asarray(log.event)
    reading = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(group_of)))
    loops = np.asarray(log.loops)[reading]
    logged = (group_of[starts[0] :] >= 0) & (loops != NO_POOL)
    group, reading, counted = group_of[starts[0] :][logged], reading[logged], counted[starts[0] :][logged]
    distribution, run, wait = (
        np.bincount(group, np.where(counted, np.asarray(column)[reading], 0), group_count) / run_count
        for column in (log.distribution_us, log.run_us, log.wait_us)
    )
    # The pool's log still holds the waits for a core, which the group's time has lost.
    fitting = np.minimum(1.0, time_us / np.maximum(distribution + run + wait, 1e-9))
    distribution, run, wait = distribution * fitting, run * fitting, wait * fitting
    serial = np.maximum(0.0, time_us - distribution - run - wait)
    times = np.column_stack((serial, distribution, run, wait)).tolist()
    blocks, balances = _block_sizes(log, group, loops[logged]), _balances(log, group_of[starts], group_count)
    splits: list[PoolSplit | None] = [None] * group_count
    for number, sizes in blocks.items():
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
