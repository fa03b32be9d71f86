"""Divides the time that each run of a Python benchmark spent outside ops among the benchmark's own lines."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from perfgate.traces.python_file import File

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
MIN_INTERVALS = 20  # Shorter runs share their samples with their neighbours.
STEP_OVERHEAD_NS = 500
FIRST_STEP_OVERHEAD_NS = 10_000
MAX_SLOWDOWN = 1.25  # Of the machine, between the traced run and the others.


class OpClock:
    """Tells how much of any span of time was spent outside the ops."""

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        starts, ends = np.array(sorted(spans) or [(0, 0)]).T
        ends = np.maximum.accumulate(ends)
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        # The corners of the curve of all the time in ops so far.
        self._times = np.column_stack((starts, ends)).ravel()
        self._in_ops = np.column_stack((np.zeros(len(starts)), ends - starts)).cumsum()

    def outside(self, starts: Integers, durations: Integers | int) -> Floats:
        before, after = np.interp([starts, starts + durations], self._times, self._in_ops)
        return np.asarray(durations - (after - before))


def times_by_run(file: File, starts: Integers, durations: Integers, clock: OpClock) -> Iterator[dict[int, float]]:
    """Yields each run's nanoseconds by position."""
    whole_ns = clock.outside(starts, durations)
    when, positions, weights = _ticks(file, clock) if file.interval_ns else _marks(file, clock)
    edges = [*np.searchsorted(when, starts).tolist(), len(when)]
    batches = list(_batches(edges, MIN_INTERVALS if file.interval_ns else 0))
    table = np.zeros((len(batches), len(file.positions)))  # A run's mean time in each batch, less its waits for a core.
    for row, runs in zip(table, batches, strict=True):
        own = slice(edges[runs.start], edges[runs.stop])
        row += np.bincount(positions[own], weights[own], len(row))
        row *= file.interval_ns / (runs.stop - runs.start) or 1
    if file.steps and batches:
        mean_ns = np.average(table, 0, [each.stop - each.start for each in batches])
        taken, given = _safepoint_bias(file, clock, mean_ns)
        table += np.outer(table @ taken, given) - table * taken
    for row, runs in zip(table, batches, strict=True):
        shares = {number: row[number] / row.sum() for number in np.flatnonzero(row).tolist()}
        yield from ({number: share * run_ns for number, share in shares.items()} for run_ns in whole_ns[runs].tolist())


def _ticks(file: File, clock: OpClock) -> tuple[Integers, Integers, Floats]:
    """Lists each moment at which a sample was due, with its position and its weight. One inside an op has none."""
    due, intervals, weights, positions = np.array(file.samples, np.float64).reshape(-1, 4).T
    of_sample = np.repeat(np.arange(len(due)), intervals.astype(np.int64))
    nth = np.arange(len(of_sample)) - np.searchsorted(of_sample, of_sample)
    when = due.astype(np.int64)[of_sample]
    is_outside = clock.outside(when + nth * file.interval_ns, 1)
    return when, positions.astype(np.int64)[of_sample], weights[of_sample] * is_outside


def _marks(file: File, clock: OpClock) -> tuple[Integers, Integers, Floats]:
    """Takes each mark as a sample that lasts until the next, unless that is in another run."""
    when, positions = np.array(file.marks, np.int64).reshape(-1, 2).T
    starts = [round(each.ts * 1000) for each in file.trace_events if each.cat == "run"]
    is_in_one_run = np.diff(np.searchsorted(starts, when, "right")) == 0
    return when[:-1], positions[:-1], clock.outside(when[:-1], np.diff(when)) * is_in_one_run


def _batches(edges: list[int], least: int) -> Iterator[slice]:
    """Groups neighbouring runs so that each group has that many ticks, if there are as many."""
    first, count = 0, len(edges) - 1
    for end in range(1, count + 1):
        if end == count or min(edges[end] - edges[first], edges[-1] - edges[end]) >= least:
            yield slice(first, end)
            first = end


def _safepoint_bias(file: File, clock: OpClock, sampled_ns: Floats) -> tuple[Floats, Floats]:
    """Gives the share of each position's samples that belongs elsewhere, and each position's share of all those.

    Python takes a sample only at a call or at the end of a loop. So the time of an operator, as in `word in words`,
    shows at a later line. The traced run bounds each line's time: it is at least that of its slow steps, and, as
    tracing only adds time, at most that of all its steps. Time moves from lines over their bounds to those under.
    """
    starts, durations, positions, is_inline = np.array(file.steps, np.int64).T
    took_ns = clock.outside(starts, durations)
    inline_ns = (took_ns - STEP_OVERHEAD_NS).clip(0) * is_inline
    least_ns = np.bincount(positions, inline_ns, len(sampled_ns)) - FIRST_STEP_OVERHEAD_NS
    quick_ns = np.array([np.inf if each.quick_ns is None else each.quick_ns for each in file.positions])
    most_ns = np.bincount(positions, took_ns, len(sampled_ns)) + quick_ns
    missing_ns = (least_ns - sampled_ns).clip(0)
    surplus_ns = (sampled_ns - most_ns).clip(0)
    moved = min(1, MAX_SLOWDOWN * missing_ns.sum() / max(surplus_ns.sum(), 1))
    return moved * surplus_ns / sampled_ns.clip(1), missing_ns / (missing_ns.sum() or 1)
