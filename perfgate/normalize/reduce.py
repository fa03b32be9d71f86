"""`Trace` to `Profile`. It works out from times alone which event lies inside which, and in which run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.normalize.grouping import grouped
from perfgate.normalize.profile import Calls, Grouping, Mask, Profile
from perfgate.stats.arrays import Floats, Integers, median_of
from perfgate.traces.trace import LATEST_NS, LONGEST_NS, MeanRow, Means, Node, Nodes, Spans, Trace

SUBGRAPH_OPS = frozenset({"If", "Loop", "Scan", "IF", "WHILE"})
NO_RUN = -1


class LastRuns(NamedTuple):
    """What a worker knows of the runs at the end of its trace. All before them are dropped."""

    kept: Mask
    waits_us: Floats  # For a core, in each run that is kept.
    times_us: Floats  # Of those runs, less their waits.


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


def normalize(trace: Trace, warmup: int | LastRuns | None = None, by: Grouping = "shape") -> Profile:
    """Reduces a trace to a profile. `warmup` is how many runs to drop: by default, the first of several."""
    return grouped(ungrouped(trace, warmup), by)


def ungrouped(trace: Trace, warmup: int | LastRuns | None = None) -> Profile:
    """Reduces a trace to a profile that has its calls but no groups yet."""
    if trace.means:
        return _from_means(trace, trace.means)
    if not trace.runs:
        raise PerfgateError("the trace holds no runs. Run the model at least once while profiling")
    runs = _outermost_runs(Intervals.of(trace.runs))
    kept = _kept_runs(len(runs.start), warmup)
    count = int(kept.sum())
    wall_us, waits_us = runs.duration[kept] / 1000, np.zeros(count)
    if isinstance(warmup, LastRuns):  # Part of a wait may fall just outside what the profiler calls the run.
        waits_us = np.clip(wall_us - warmup.times_us, 0, warmup.waits_us)
    log = _calls(trace, runs, kept, waits_us) if trace.events else None
    idle_ns = np.maximum(runs.start[1:] - np.maximum.accumulate(runs.start + runs.duration)[:-1], 0)
    # The pause after a warm-up run may hold the program's own setup.
    pauses = idle_ns[kept[:-1] & kept[1:]]
    between_us = median_of(pauses / 1000) if len(pauses) else None
    run_us, sample_us = (wall_us - waits_us) / trace.calls_in_a_run, trace.sample_ns / 1000 / trace.calls_in_a_run
    found = Profile(trace.source, run_us, {}, count, True, trace.warnings, trace.defects, between_runs_us=between_us)
    # The phases are of wall time, which holds any wait for a core.
    scale = median_of(run_us) / (sum(trace.phases_us.values()) or 1)
    phases_us = {phase: took * scale for phase, took in trace.phases_us.items()}
    return replace(found, log=log, sample_us=sample_us, phases_us=phases_us)


def mean_profile(profiles: Sequence[Profile]) -> Profile:
    """Makes one profile of means from several, in which each counts alike."""
    rows = []
    for log, runs in ((each.log, len(each.run_us) * len(profiles)) for each in profiles if each.log):
        calls, times = (np.bincount(log.node, weights) / runs for weights in (log.counts, log.own_us))
        for node in np.flatnonzero(calls).tolist():
            form, label = log.forms[log.form_of[node]], log.labels[log.label_of[node]]
            rows.append(MeanRow(Node(*form, *label), float(calls[node]), float(times[node])))
    warnings = list(dict.fromkeys(text for each in profiles for text in each.warnings))
    means = Means(sum(each.runs for each in profiles), fmean(each.run_us.mean() for each in profiles), rows)
    return _from_means(Trace(profiles[0].source, warnings=warnings), means)


def _kept_runs(count: int, warmup: int | LastRuns | None) -> Mask:
    if warmup is None:
        warmup = min(1, count - 1)
    if isinstance(warmup, int):
        if not 0 <= warmup < count:
            raise PerfgateError(f"a warm-up of {warmup} does not fit its {count} runs. Use 0 to {count - 1}")
        return np.arange(count) >= warmup
    if len(warmup.kept) > count:
        raise PerfgateError(f"the profile holds {count} runs where {len(warmup.kept)} were made")
    return np.append(np.zeros(count - len(warmup.kept), bool), warmup.kept)


def _calls(trace: Trace, runs: Intervals, kept: Mask, waits_us: Floats) -> Calls:
    forms = list(trace.nodes.forms)
    form_of, label_of = np.divmod(np.fromiter(trace.nodes.pairs, np.int64), 1 << Nodes.LABEL_BITS)
    node_of, events = np.asarray(trace.event_node), Intervals.of(trace.events)
    is_op = np.array([form.kind == "op" for form in forms])[form_of][node_of]
    own_ns = _self_times(events, is_op, np.array([form.op in SUBGRAPH_OPS for form in forms])[form_of][node_of])
    # The appended entry is where events outside every run land.
    run_of = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[_runs_of(events, runs, ~is_op)]
    counted = np.flatnonzero(run_of >= 0)
    run_of, own_us = run_of[counted], own_ns[counted] / 1000
    if waits_us.any():
        ops, wall_us = is_op[counted], runs.duration[kept] / 1000
        own_us[ops] = without_waits(own_us[ops], node_of[counted][ops], run_of[ops], waits_us, wall_us)
    counts = None
    if trace.counts or trace.calls_in_a_run > 1:
        counts = np.ones(len(node_of))
        counts[list(trace.counts)] = list(trace.counts.values())
        counts, own_us = counts[counted] / trace.calls_in_a_run, own_us / trace.calls_in_a_run
    labels = list(trace.nodes.labels)
    return Calls(forms, labels, form_of, label_of, node_of, counted, run_of, own_us, counts, trace.pool)


def without_waits(own_us: Floats, node_of: Integers, run_of: Integers, waits_us: Floats, wall_us: Floats) -> Floats:
    """Subtracts each run's wait for a core from its calls. Three arguments are by call, and the last two by run.

    Only a run's whole wait is known. A wait is far longer than a call's usual variation, so it is taken from the calls
    that most exceed their node's quickest. What that leaves is of nodes that waited in every run, and is spread evenly.
    """
    quickest = np.full(node_of.max(initial=0) + 1, np.inf)
    np.minimum.at(quickest, node_of, own_us)
    excess, corrected = own_us - quickest[node_of], own_us.copy()
    for run in np.flatnonzero(waits_us).tolist():
        calls = np.flatnonzero(run_of == run)
        calls = calls[np.argsort(-excess[calls])]
        taken = np.diff(np.minimum(np.cumsum(excess[calls]), waits_us[run]), prepend=0.0)
        corrected[calls] -= taken
        corrected[calls] *= (wall_us[run] - waits_us[run]) / (wall_us[run] - taken.sum())
    return corrected


def _from_means(trace: Trace, means: Means) -> Profile:
    """Builds a profile from a table of means, as one run in which each row is an event on a thread of its own."""
    one_run = Trace(trace.source, warnings=trace.warnings, defects=trace.defects)
    one_run.runs.add(0, 0, round(means.latency_us * 1000))
    for number, row in enumerate(means.rows):
        one_run.add(row.node, number, 0, round(row.time_us * 1000))
        one_run.counts[number] = row.calls
    return replace(ungrouped(one_run), runs=means.runs, has_samples=False)


def _outermost_runs(runs: Intervals) -> Intervals:
    """Sorts runs by start and drops nested ones. Under graph capture a run calls itself, and is still one run."""
    threads = _by_thread(runs, np.lexsort((-runs.duration, runs.start, runs.thread)))
    outer = np.concatenate([order[~_inside_earlier(runs.start[order] + runs.duration[order])] for order in threads])
    by_start = outer[np.lexsort((runs.thread[outer], runs.start[outer]))]
    return Intervals(*(column[by_start] for column in runs))


def _self_times(events: Intervals, nests: Mask, holds_subgraph: Mask) -> Integers:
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


def _runs_of(events: Intervals, runs: Intervals, may_outlast: Mask) -> Integers:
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


def _inside_earlier(ends: Integers) -> Mask:
    return np.append(False, ends[1:] <= np.maximum.accumulate(ends)[:-1])
