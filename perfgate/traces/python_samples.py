"""Divides the time that each run of a Python benchmark spent outside ops among the benchmark's own lines."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from perfgate.traces.python_file import File, Position, Step

Integers = NDArray[np.int64]
Floats = NDArray[np.float64]
MIN_INTERVALS = 20  # Shorter runs share their samples with their neighbours.
STEP_OVERHEAD_NS, FIRST_STEP_OVERHEAD_NS = 500, 10_000
STEPS_SEARCHED, TIMES_FOLLOWED = 64, 3


class OpClock:
    """Tells how much of any span of time was spent outside the ops."""

    def __init__(self, spans: Sequence[tuple[int, int]]) -> None:
        self._starts, ends = np.array(sorted(spans) or [(0, 0)]).T
        ends = np.maximum.accumulate(ends)
        self._starts[1:] = np.maximum(self._starts[1:], ends[:-1])
        self._lengths = ends - self._starts

    def outside(self, starts: Integers, durations: Integers | int) -> Integers:
        found: Integers = durations - self._in_ops_before(starts + durations) + self._in_ops_before(starts)
        return found

    def _in_ops_before(self, times: Integers) -> Integers:
        latest, before = np.maximum(np.searchsorted(self._starts, times, "right") - 1, 0), np.cumsum(self._lengths)
        found: Integers = (before - self._lengths)[latest] + np.clip(
            times - self._starts[latest], 0, self._lengths[latest]
        )
        return found


def times_by_run(file: File, starts: Integers, durations: Integers, clock: OpClock) -> Iterator[dict[int, float]]:
    """Yields each run's nanoseconds by position."""
    whole_ns = clock.outside(starts, durations).astype(np.float64)
    when, positions, weights = _ticks(file, clock) if file.interval_ns else _marks(file, clock)
    edges = [*np.searchsorted(when, starts).tolist(), len(when)]
    batches = list(_batches(edges, MIN_INTERVALS if file.interval_ns else 0))
    table = np.zeros((len(batches), len(file.positions)))  # A run's mean time in each batch, less its waits for a core.
    for row, runs in zip(table, batches, strict=True):
        own = slice(edges[runs.start], edges[runs.stop])
        row += np.bincount(positions[own], weights[own], len(row))
        row *= file.interval_ns / (runs.stop - runs.start) or 1
    sizes = [each.stop - each.start for each in batches]
    for source, target, share in _corrections(file, clock, np.average(table, 0, sizes)) if batches else ():
        table[:, target] += share * table[:, source]
        table[:, source] *= 1 - share
    for row, runs in zip(table, batches, strict=True):
        shares = {number: row[number] / row.sum() for number in np.flatnonzero(row).tolist()}
        yield from ({number: share * run_ns for number, share in shares.items()} for run_ns in whole_ns[runs].tolist())


def _ticks(file: File, clock: OpClock) -> tuple[Integers, Integers, Floats]:
    """Lists each moment at which a sample was due, with its position and its weight. One inside an op has none."""
    due, intervals, weights, positions = np.array(file.samples, np.float64).reshape(-1, 4).T
    of_sample = np.repeat(np.arange(len(due)), intervals.astype(np.int64))
    nth = np.arange(len(of_sample)) - np.searchsorted(of_sample, of_sample)
    when = due.astype(np.int64)[of_sample]
    return (
        when,
        positions.astype(np.int64)[of_sample],
        weights[of_sample] * clock.outside(when + nth * file.interval_ns, 1),
    )


def _marks(file: File, clock: OpClock) -> tuple[Integers, Integers, Floats]:
    """Takes each mark as a sample that lasts until the next, unless that is in another run."""
    when, positions = np.array(file.marks, np.int64).reshape(-1, 2).T
    starts = [round(each.ts * 1000) for each in file.trace_events if each.cat == "run"]
    is_in_one_run = np.diff(np.searchsorted(starts, when, "right")) == 0
    return when[:-1], positions[:-1], clock.outside(when[:-1], np.diff(when)) * is_in_one_run.astype(np.float64)


def _batches(edges: list[int], least: int) -> Iterator[slice]:
    """Groups neighbouring runs so that each group has that many ticks, if there are as many."""
    first, count = 0, len(edges) - 1
    for end in range(1, count + 1):
        if end == count or min(edges[end] - edges[first], edges[-1] - edges[end]) >= least:
            yield slice(first, end)
            first = end


def _corrections(file: File, clock: OpClock, sampled_ns: Floats) -> Iterator[tuple[int, int, float]]:
    """Yields the shares of time to move from one position to another.

    Python takes a sample only at a call or at the end of a loop. So the time of an operator, as in `a @ b` or
    `word in words`, shows at a later line. The traced run timed such steps, and tells which lines follow them.
    It also tells which of a line's time is in a native function.
    """
    positions, steps, sampled_ns = file.positions, file.steps, sampled_ns.copy()
    starts, durations = (np.array([step[column] for step in steps], np.int64) for column in (0, 1))
    traced_ns, visits = Counter[int](), dict[int, list[int]]()
    for index, (step, took_ns) in enumerate(zip(steps, clock.outside(starts, durations).tolist(), strict=True)):
        at = positions[step.position]
        if took_ns > STEP_OVERHEAD_NS and at.function and (step.is_native or not at.callee):
            traced_ns[step.position] += took_ns - STEP_OVERHEAD_NS
            visits.setdefault(step.position, []).append(index)
    on_a_line: dict[object, list[int]] = {}
    for number, position in enumerate(positions):
        on_a_line.setdefault(_line_of(position), []).append(number)
    # Tracing only adds time, so sampled runs that took longer show that the machine has slowed down since.
    span_ns = steps[-1].start_ns - steps[0].start_ns if steps else 0
    slowdown = max(1.0, sampled_ns.sum() / span_ns) if span_ns > 0 else 1.0
    for target, indexes in visits.items():
        missing_ns = slowdown * traced_ns[target] - FIRST_STEP_OVERHEAD_NS - sampled_ns[target]
        if steps[indexes[0]].is_native:
            sources = [each for each in on_a_line[_line_of(positions[target])] if not positions[each].callee]
        else:
            lines = dict.fromkeys(_line_of(positions[step.position]) for step in _after(steps, indexes))
            sources = [each for line in lines for each in on_a_line[line] if each != target]
        for source in (each for each in sources if sampled_ns[each] > 0):
            if (moved_ns := min(missing_ns, sampled_ns[source])) <= 0:
                break
            yield source, target, moved_ns / sampled_ns[source]
            missing_ns -= moved_ns
            sampled_ns[source] -= moved_ns
            sampled_ns[target] += moved_ns


def _after(steps: Sequence[Step], indexes: list[int]) -> Iterator[Step]:
    for distance in range(1, STEPS_SEARCHED):
        yield from (steps[each + distance] for each in indexes[:TIMES_FOLLOWED] if each + distance < len(steps))


def _line_of(position: Position) -> object:
    return position.file, position.line, position.callers
