"""Works out from times alone which event lies inside which, and in which run."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfgate.errors import PerfgateError
from perfgate.stats.arrays import Integers
from perfgate.traces.trace import LATEST_NS, LONGEST_NS, Spans

NO_RUN = -1


class Intervals(NamedTuple):
    """Time spans on threads, as arrays of nanoseconds."""

    thread: Integers
    start: Integers
    duration: Integers

    @classmethod
    def of(cls, spans: Spans) -> "Intervals":
        thread, start, duration = map(np.asarray, (spans.thread, spans.start_ns, spans.duration_ns))
        lengths_fit = 0 <= duration.min(initial=0) <= duration.max(initial=0) < LONGEST_NS
        if not (lengths_fit and -LATEST_NS < start.min(initial=0) <= start.max(initial=0) < LATEST_NS):
            raise PerfgateError("the trace holds a negative or impossibly large time. Record it again")
        return cls(thread, start, duration)


def outermost_runs(runs: Intervals) -> Intervals:
    """Sorts runs by start and drops nested ones. Under graph capture a run calls itself, and is still one run."""
    kept = []
    for order in _by_thread(runs, np.lexsort((-runs.duration, runs.start, runs.thread))):
        kept.append(order[~_inside_earlier(runs.start[order] + runs.duration[order])])
    outer = np.concatenate(kept)
    by_start = outer[np.lexsort((runs.thread[outer], runs.start[outer]))]
    return Intervals(*(column[by_start] for column in runs))


def pauses_between(runs: Intervals) -> Integers:
    """Returns the idle time before each run but the first."""
    pauses: Integers = np.maximum(runs.start[1:] - np.maximum.accumulate(runs.start + runs.duration)[:-1], 0)
    return pauses


def self_times(events: Intervals, nests: NDArray[np.bool_], holds_subgraph: NDArray[np.bool_]) -> Integers:
    """Returns each event's duration less that of its direct children."""
    own = events.duration.copy()
    order = np.lexsort((~holds_subgraph, -events.duration, events.start, events.thread))
    for on_thread in _by_thread(events, order[nests[order]]):
        ends = events.start[on_thread] + events.duration[on_thread]
        inside = _inside_earlier(ends)
        # Most traces are flat, so only children and the events just before them need the slow walk.
        involved = inside | np.append(inside[1:], False)
        open_events: list[tuple[int, int]] = []
        for event, end in zip(on_thread[involved].tolist(), ends[involved].tolist(), strict=True):
            while open_events and open_events[-1][1] < end:
                open_events.pop()
            if open_events:
                own[open_events[-1][0]] -= events.duration[event]
            open_events.append((event, end))
    return np.maximum(own, 0, out=own)


def runs_of(events: Intervals, runs: Intervals, may_outlast: NDArray[np.bool_]) -> Integers:
    """Finds the run in which each event starts, preferring one on its own thread."""
    ends = runs.start + runs.duration
    latest = np.searchsorted(runs.start, events.start, side="right") - 1
    found = np.where(may_outlast | (events.start <= ends[latest]), latest, NO_RUN)
    if not (runs.start[1:] <= np.maximum.accumulate(ends)[:-1]).any():
        return found

    # Runs overlap, so the latest to start may be another thread's, or may have ended already.
    longest_open = np.maximum.accumulate(np.where(ends == np.maximum.accumulate(ends), np.arange(len(ends)), 0))[latest]
    found = np.where((found == NO_RUN) & (latest >= 0) & (events.start <= ends[longest_open]), longest_open, found)
    for thread in np.unique(runs.thread):
        own_runs, own_events = np.flatnonzero(runs.thread == thread), np.flatnonzero(events.thread == thread)
        starts = events.start[own_events]
        position = np.searchsorted(runs.start[own_runs], starts, side="right") - 1
        inside = (position >= 0) & (starts <= ends[own_runs[position]])
        found[own_events[inside]] = own_runs[position[inside]]
    return found


def _by_thread(intervals: Intervals, order: Integers) -> Iterator[Integers]:
    edges = [0, *(np.flatnonzero(np.diff(intervals.thread[order])) + 1).tolist(), len(order)]
    return (order[first:last] for first, last in pairwise(edges) if last > first)


def _inside_earlier(ends: Integers) -> NDArray[np.bool_]:
    return np.append(False, ends[1:] <= np.maximum.accumulate(ends)[:-1])
