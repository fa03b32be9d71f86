"""Reads the trace of a benchmark in Python: its own functions, with PyTorch's and ONNX Runtime's profiles inside."""

import io
import re
from typing import BinaryIO

import msgspec
import numpy as np
from numpy.typing import NDArray

from perfgate.errors import PerfgateError
from perfgate.traces import onnxruntime, pytorch
from perfgate.traces.origin import NOWHERE, Frame, Origin, origin_in_name
from perfgate.traces.trace import Node, Trace, extend

OPENING = re.compile(rb'\s*\{\s*"perfgatePythonTrace"\s*:\s*1\b')
FUNCTIONS_THREAD = 0


class _Event(msgspec.Struct):
    cat: str
    name: str
    ts: float
    dur: float
    args: dict[str, str]


class _Session(msgspec.Struct, rename="camel"):
    name: str
    start_ns: int
    profile: str


class _Position(msgspec.Struct):
    function: tuple[str, str] | None  # Its name and its place, as its events give them.
    file: str | None
    line: int
    module: str | None

    @property
    def origin(self) -> Origin:
        return Origin(self.module, (Frame(self.file, self.line),) if self.file else ())


class _File(msgspec.Struct, rename="camel"):
    start_ns: int
    trace_events: list[_Event]
    pytorch: str | None
    sessions: list[_Session]
    positions: list[_Position] = []
    marks: list[tuple[int, int]] = []  # When the run moved to a position, and that position's number.


def recognises(head: bytes) -> bool:
    return OPENING.match(head) is not None


def read(stream: BinaryIO) -> list[Trace]:
    try:
        file = msgspec.json.decode(stream.read(), type=_File)
    except msgspec.DecodeError as error:
        raise PerfgateError(f"the trace is damaged or cut off ({error}). Record it again") from error
    if not all(0 <= number < len(file.positions) for _, number in file.marks):
        raise PerfgateError("the trace is damaged: it refers to a line that it does not list. Record it again")
    merger = _Merger([event for event in file.trace_events if event.cat == "run"], file.positions, file.marks)
    if file.pytorch and '"cpu_op"' in file.pytorch:
        merger.add_pytorch(pytorch.read(io.BytesIO(file.pytorch.encode()))[0])
    for session in (each for each in file.sessions if '"model_run"' in each.profile):
        inner = onnxruntime.read(io.BytesIO(session.profile.encode()))[0]
        merger.add_session(inner, session.name, session.start_ns - file.start_ns)
    merger.add_functions([event for event in file.trace_events if event.cat == "function"])
    return [merger.trace]


class _Merger:
    """Merges several profilers' events. Each gets its own threads, so that unequal clocks cannot nest them wrongly."""

    def __init__(self, runs: list[_Event], positions: list[_Position], marks: list[tuple[int, int]]) -> None:
        self.trace = Trace("python")
        self._positions, self._origins = positions, [*(each.origin for each in positions), NOWHERE]
        self._mark_ns, self._marked = np.array(marks, np.int64).reshape(-1, 2).T
        self._threads: dict[object, int] = {None: FUNCTIONS_THREAD}
        self._covered: list[tuple[int, int]] = []
        for run in runs:
            self.trace.runs.add(FUNCTIONS_THREAD, round(run.ts * 1000), round(run.dur * 1000))
        self._run_starts = np.array(self.trace.runs.start_ns)

    def add_pytorch(self, inner: Trace) -> None:
        """Adds PyTorch's events, shifted so that each of its steps is centred on a run."""
        steps, nodes = np.array(inner.runs.start_ns), list(inner.nodes)
        count = min(len(steps), len(self._run_starts))
        margins = (np.array(inner.runs.duration_ns[:count]) - self.trace.runs.duration_ns[:count]) // 2
        shifts = self._run_starts[:count] - margins - steps[:count]
        step_of = np.clip(np.searchsorted(steps[:count], inner.events.start_ns, "right") - 1, 0, None)
        for step in range(count):  # The two clocks differ a little, and no op may fall out of its run.
            if len(own := np.array(inner.events.start_ns)[step_of == step]):
                latest = self._run_starts[step] + self.trace.runs.duration_ns[step] - own.max()
                shifts[step] = max(min(shifts[step], latest), self._run_starts[step] - own.min())
                to_last_op = int(own.max() + shifts[step] - self._run_starts[step])
                self.trace.runs.duration_ns[step] = max(self.trace.runs.duration_ns[step], to_last_op)
        events = inner.events
        starts, durations = np.array(events.start_ns) + shifts[step_of], np.array(events.duration_ns)
        # The middle of the outermost op is farthest from the lines before and after, should the clocks disagree.
        origins = self._origins_at((starts + durations // 2)[_outermost(np.array(events.thread), starts, durations)])
        for number, thread, start, duration, origin in zip(
            inner.event_node, events.thread, starts.tolist(), events.duration_ns, origins, strict=True
        ):
            self._add(nodes[number]._replace(origin=origin), ("pytorch", thread), start, duration)
        self.trace.defects += inner.defects

    def add_session(self, inner: Trace, name: str, shift_ns: int) -> None:
        """Adds an ONNX Runtime session's events, with modules from their names and the line that called it."""
        nodes, runs, events = list(inner.nodes), inner.runs, inner.events
        callers = self._origins_at(np.array(runs.start_ns) + np.array(runs.duration_ns) // 2 + shift_ns)
        for thread, start, duration, origin in zip(runs.thread, runs.start_ns, runs.duration_ns, callers, strict=True):
            call = Node("op", "InferenceSession.run", "python", name, name, origin)
            self._add(call, (id(inner), name, thread), start + shift_ns, duration)
        order = np.argsort(runs.start_ns)
        run_of = order[(np.searchsorted(runs.start_ns, events.start_ns, "right", order) - 1).clip(0)].tolist()
        for number, thread, start, duration, run in zip(
            inner.event_node, events.thread, events.start_ns, events.duration_ns, run_of, strict=True
        ):
            node = nodes[number]
            origin = Origin(origin_in_name(node.name).module, callers[run].frames)
            self._add(
                node._replace(name=f"{name}: {node.name}", origin=origin),
                (id(inner), name, thread),
                start + shift_ns,
                duration,
            )
        self.trace.defects += inner.defects

    def _origins_at(self, times: NDArray[np.int64]) -> list[Origin]:
        numbers = np.append(self._marked, -1)[np.searchsorted(self._mark_ns, times, "right") - 1]
        return [self._origins[number] for number in numbers.tolist()]

    def _add(self, node: Node, thread: object, start_ns: int, duration_ns: int) -> None:
        if len(self._run_starts) and start_ns >= self._run_starts[0]:  # Earlier ones are of the warm-up.
            self.trace.add(node, self._threads.setdefault(thread, len(self._threads)), start_ns, duration_ns)
            if node.kind == "op":
                self._covered.append((start_ns, start_ns + duration_ns))

    def add_functions(self, calls: list[_Event]) -> None:
        """Adds Python calls on a clock that stops while an op runs, so that they keep only the time outside ops."""
        if not calls:
            return
        starts = np.array([round(call.ts * 1000) for call in calls])
        spans = self._without_ops(starts, starts + [round(call.dur * 1000) for call in calls])
        for call, origin, *span in zip(calls, self._origins_at(starts), *(e.tolist() for e in spans), strict=True):
            self.trace.add(
                Node("op", call.name, "python", "", call.args.get("place", ""), origin), FUNCTIONS_THREAD, *span
            )
        self._add_segments()

    def _add_segments(self) -> None:
        """Adds each stay on a line, which takes its time out of the function's own event. There may be very many."""
        starts, durations = self._without_ops(self._mark_ns[:-1], self._mark_ns[1:])
        numbers, nodes, trace = self._marked[:-1], np.full(len(self._positions), -1), self.trace
        for number in dict.fromkeys(numbers[durations != 0].tolist()):
            if function := self._positions[number].function:
                node = Node("op", function[0], "python", "", function[1], self._origins[number])
                nodes[number] = trace.nodes.number(node)
        kept = np.flatnonzero((durations != 0) & (nodes[numbers] >= 0))
        trace.parts += range(len(trace.events), len(trace.events) + len(kept))
        extend(trace.event_node, nodes[numbers[kept]].tolist())
        extend(trace.events.thread, [FUNCTIONS_THREAD] * len(kept))
        extend(trace.events.start_ns, starts[kept].tolist())
        extend(trace.events.duration_ns, durations[kept].tolist())

    def _without_ops(self, starts: NDArray[np.int64], ends: NDArray[np.int64]) -> tuple[NDArray[np.int64], ...]:
        """Returns the intervals' starts and durations, with the time spent in ops taken out."""
        began = self._run_starts[np.searchsorted(self._run_starts, starts, "right") - 1]
        starts, ends = (times - self._in_ops_before(times) + self._in_ops_before(began) for times in (starts, ends))
        return starts, ends - starts

    def _in_ops_before(self, times: NDArray[np.int64]) -> NDArray[np.int64]:
        if not self._covered:
            return np.zeros_like(times)
        starts, ends = np.array(sorted(self._covered)).T
        ends = np.maximum.accumulate(ends)
        starts[1:] = np.maximum(starts[1:], ends[:-1])
        lengths = ends - starts
        latest = np.maximum(np.searchsorted(starts, times, "right") - 1, 0)
        found: NDArray[np.int64] = (np.cumsum(lengths) - lengths)[latest] + np.clip(
            times - starts[latest], 0, lengths[latest]
        )
        return found


def _outermost(
    threads: NDArray[np.int64], starts: NDArray[np.int64], durations: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Finds, for each event, the outermost event that holds it on its thread."""
    found, outer = np.arange(len(starts)), -1
    thread_of, ends = threads.tolist(), (starts + durations).tolist()
    for event in np.lexsort((-durations, starts, threads)).tolist():
        if outer < 0 or thread_of[event] != thread_of[outer] or ends[event] > ends[outer]:
            outer = event
        found[event] = outer
    return found
