"""Reads the trace of a benchmark in Python: its own functions, with PyTorch's, XLA's and ONNX Runtime's ops inside."""

import io
import re
from collections import Counter
from itertools import takewhile
from statistics import median
from typing import BinaryIO

import numpy as np
from more_itertools import map_reduce

from perfgate.traces import onnxruntime, pytorch
from perfgate.traces.origin import NOWHERE, Frame, Origin, origin_in_name
from perfgate.traces.python_file import File
from perfgate.traces.python_samples import Integers, OpClock, times_by_run
from perfgate.traces.trace import Node, Trace

OPENING = re.compile(rb'\s*\{\s*"perfgatePythonTrace"\s*:\s*1\b')
PYTORCH_ZERO = re.compile(r'"baseTimeNanoseconds":\s*(\d{1,19})')
FUNCTIONS_THREAD = 0


def recognises(head: bytes) -> bool:
    return OPENING.match(head) is not None


def read(stream: BinaryIO) -> list[Trace]:
    file = File.decode(stream.read())
    merger = _Merger(file)
    if with_ops := list(takewhile(lambda text: '"cpu_op"' in text, [file.pytorch or "", *file.later_pytorch])):
        merger.add_pytorch(_read_pytorch(with_ops))
    merger.add_xla()
    for session in (each for each in file.sessions if '"model_run"' in each.profile):
        inner = onnxruntime.read(io.BytesIO(session.profile.encode()))[0]
        merger.add_session(inner, session.name, session.start_ns - file.start_ns)
    merger.add_runs()
    return [merger.trace]


def _read_pytorch(texts: list[str]) -> Trace:
    """Reads PyTorch's traces of successive runs as one."""
    trace, *others = (pytorch.read(io.BytesIO(text.encode()))[0] for text in texts)
    for later in others:
        first = len(trace.events)
        for call in later.calls():
            trace.add(*call)
        for run in later.runs:
            trace.runs.add(*run)
        trace.forward_of |= {first + op: first + forward for op, forward in later.forward_of.items()}
        trace.defects += later.defects
    if steps := [each.phases_us for each in others if each.phases_us]:
        trace.phases_us = {phase: median(step[phase] for step in steps) for phase in steps[0]}
    return trace


class _Merger:
    """Merges several profilers' events. Each gets its own threads, so that unequal clocks cannot nest them wrongly."""

    def __init__(self, file: File) -> None:
        self.trace = Trace("python", sample_ns=file.interval_ns, calls_in_a_run=file.calls_in_a_run)
        self._file, self._origins = file, [each.origin._replace(callee=None) for each in file.positions]
        self._threads: dict[object, int] = {None: FUNCTIONS_THREAD}
        self._covered: list[tuple[int, int]] = []
        runs = [(round(each.ts * 1000), round(each.dur * 1000)) for each in file.trace_events if each.cat == "run"]
        self._run_starts, self._run_durations = np.array(runs, np.int64).reshape(-1, 2).T

    def add_pytorch(self, inner: Trace) -> None:
        """Adds PyTorch's events, each in the run that its step holds."""
        calls = inner.calls()
        own_starts = np.array(inner.events.start_ns)
        durations = np.array(inner.events.duration_ns)
        count = min(len(inner.runs), len(self._run_starts))
        shifts = self._clock_shifts(inner, count)
        step_of = np.clip(np.searchsorted(inner.runs.start_ns[:count], own_starts, "right") - 1, 0, None)
        for step in range(count):  # The two clocks differ a little, and no op may fall out of its run.
            if len(own := own_starts[step_of == step]):
                latest = self._run_starts[step] + self._run_durations[step] - own.max()
                shifts[step] = max(min(shifts[step], latest), self._run_starts[step] - own.min())
                to_last_op = int(own.max() + shifts[step] - self._run_starts[step])
                self._run_durations[step] = max(self._run_durations[step], to_last_op)
        starts = own_starts + shifts[step_of]
        outer, outer_of = np.unique(_outermost(np.array(inner.events.thread), starts, durations), return_inverse=True)
        origins = self._origins_of([calls[event].node.op for event in outer], starts[outer], durations[outer])
        holders = outer_of[[inner.forward_of.get(event, event) for event in range(len(calls))]].tolist()
        for call, start, holder in zip(calls, starts.tolist(), holders, strict=True):
            self._add(Node(*call.node[:5], origins[holder]), ("pytorch", call.thread), start, call.duration_ns)
        self.trace.phases_us = inner.phases_us
        self.trace.defects += inner.defects

    def add_session(self, inner: Trace, name: str, shift_ns: int) -> None:
        """Adds an ONNX Runtime session's events, with modules from their names and the line that called it."""
        starts = np.array(inner.runs.start_ns)
        callers = self._origins_of([name] * len(starts), starts + shift_ns, np.array(inner.runs.duration_ns))
        for (thread, start, duration), origin in zip(inner.runs, callers, strict=True):
            call = Node("op", "InferenceSession.run", "python", name, name, origin)
            self._add(call, (id(inner), name, thread), start + shift_ns, duration)
        order = np.argsort(starts)
        run_of = order[(np.searchsorted(starts, inner.events.start_ns, "right", order) - 1).clip(0)].tolist()
        for (node, thread, start, duration), run in zip(inner.calls(), run_of, strict=True):
            origin = Origin(origin_in_name(node.name).module, callers[run].frames)
            node = Node(*node[:4], f"{name}: {node.name}", origin)
            self._add(node, (id(inner), name, thread), start + shift_ns, duration)
        self.trace.defects += inner.defects

    def add_xla(self) -> None:
        for op in self._file.xla:
            frames = tuple(Frame(*line) for line in (*op.fused, *op.lines))
            origin = Origin(None, frames, is_fused=not {*op.fused} <= {*op.lines})
            node = Node("op", op.name, "xla", op.shape, op.name, origin)
            for thread, start_ns, duration_ns in op.calls:
                self._add(node, ("xla", thread), start_ns, duration_ns)

    def add_runs(self) -> None:
        """Adds the runs that count, each with its functions' calls and the time of their lines outside the ops."""
        file, first = self._file, int(bool(self._file.interval_ns))  # The traced run's own times are distorted.
        starts, durations = self._run_starts[first:], self._run_durations[first:]
        nodes = [each.function and _function(*each.function, each.origin) for each in file.positions]
        times = times_by_run(file, starts, durations, OpClock(self._covered))
        for start, duration, by_position, calls in zip(
            starts.tolist(), durations.tolist(), times, self._calls(starts), strict=True
        ):
            self.trace.runs.add(FUNCTIONS_THREAD, start, duration)
            spent = [(node, int(took_ns), 0) for number, took_ns in by_position.items() if (node := nodes[number])]
            for node, took_ns, count in (*((node, 0, count) for node, count in calls.items()), *spent):
                self.trace.counts[len(self.trace.events)] = count
                self.trace.add(node, FUNCTIONS_THREAD, start, took_ns)
                start += took_ns

    def _clock_shifts(self, inner: Trace, count: int) -> Integers:
        """Gives the offset of PyTorch's clock in each step, corrected only as far as needed for it to hold its run.

        It starts from the last step, because the first has a long lead-in and says little about the clocks.
        """
        zero = PYTORCH_ZERO.search(self._file.pytorch or "")
        shift, shifts = (int(zero[1]) if zero else 0) - self._file.start_ns, np.zeros(count, np.int64)
        for step in reversed(range(count)):
            latest = int(self._run_starts[step]) - inner.runs.start_ns[step]
            earliest = latest + int(self._run_durations[step]) - inner.runs.duration_ns[step]
            shift = shifts[step] = min(max(shift, earliest), latest)
        return shifts

    def _calls(self, starts: Integers) -> list[dict[Node, int]]:
        """Counts each function's calls in each run. The traced run stands for all that were sampled."""
        file = self._file
        if file.interval_ns:
            counted = ((file.positions[number], count) for number, count in file.calls)
            return [{_function(*at.function, at.origin): count for at, count in counted if at.function}] * len(starts)
        found: list[dict[Node, int]] = [Counter() for _ in starts]
        for event in (each for each in file.trace_events if each.cat == "function" and found):
            run = max(0, int(np.searchsorted(starts, round(event.ts * 1000), "right")) - 1)
            found[run][_function(event.name, event.args.get("place", ""), NOWHERE)] += 1
        return found

    def _origins_of(self, ops: list[str], starts: Integers, durations: Integers) -> list[Origin]:
        """Finds the line that called each op. In a sampled run, that is the line of its twin in the traced run."""
        file = self._file
        # An op's middle is farthest from the lines before and after, should the clocks disagree.
        marks = file.marks or [(each.start_ns, each.position) for each in file.steps if each.duration_ns]
        found = self._origins_at(marks, starts + durations // 2)
        if not file.interval_ns:
            return found
        # A sample that falls due inside an op is taken as the op returns.
        due = np.array([each.due_ns for each in file.samples], np.int64)
        was_sampled = np.searchsorted(due, starts + durations) > np.searchsorted(due, starts)
        sampled = self._origins_at([(each.due_ns, each.position) for each in file.samples], starts + durations)
        run_of, order = np.searchsorted(self._run_starts, starts, "right") - 1, np.argsort(starts, kind="stable")
        traced = order[run_of[order] == 0].tolist() if marks else []
        by_op = map_reduce(traced, ops.__getitem__, found.__getitem__, set)
        run, twins = 0, iter(traced)
        for each in order[run_of[order] > 0].tolist():
            if run_of[each] != run:
                run, twins = run_of[each], iter(traced)
            if (twin := next(twins, None)) is not None and ops[twin] == ops[each]:
                found[each] = found[twin]
                continue
            twins, known = iter(()), by_op.get(ops[each], set())  # This run has taken another path.
            found[each] = next(iter(known)) if len(known) == 1 else sampled[each] if was_sampled[each] else NOWHERE
        return found

    def _origins_at(self, marks: list[tuple[int, int]], times: Integers) -> list[Origin]:
        """Gives the origin of the latest mark before each time."""
        origins = [*(self._origins[number] for _, number in marks), NOWHERE]
        return [origins[each] for each in (np.searchsorted([when for when, _ in marks], times, "right") - 1).tolist()]

    def _add(self, node: Node, thread: object, start_ns: int, duration_ns: int) -> None:
        if len(self._run_starts) and start_ns >= self._run_starts[0]:  # Earlier ones are of the warm-up.
            self.trace.add(node, self._threads.setdefault(thread, len(self._threads)), start_ns, duration_ns)
            if node.kind == "op":
                self._covered.append((start_ns, start_ns + duration_ns))


def _function(name: str, place: str, origin: Origin) -> Node:
    return Node("op", name, "python", "", place, origin)


def _outermost(threads: Integers, starts: Integers, durations: Integers) -> Integers:
    """Finds, for each event, the outermost event that holds it on its thread."""
    found, outer = np.arange(len(starts)), -1
    thread_of, ends = threads.tolist(), (starts + durations).tolist()
    for event in np.lexsort((-durations, starts, threads)).tolist():
        if outer < 0 or thread_of[event] != thread_of[outer] or ends[event] > ends[outer]:
            outer = event
        found[event] = outer
    return found
