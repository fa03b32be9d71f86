"""Turns the flat list of events in LiteRT's profiler into the calls of one run."""

from __future__ import annotations

from ctypes import Array, c_int, c_void_p

from ...contract import WorkerError
from ...timeline import Call
from ..native import text_of
from .api import VERSION, Event, call, get

# Event types. A tag alone means nothing: "Invoke" is also a status whose time is an error code.
SPAN, OP, KERNEL_IN_DELEGATE_NODE, KERNEL = 1, 2, 4, 8
BUFFER_EVENTS = 512 * 1024


def take_run(profiler: c_void_p) -> Call:
    """Stops the profiler and reads what it holds. Tags point into its buffer, so this cannot wait."""
    call("StopProfiler", profiler)
    count = get("GetNumProfilerEvents", profiler, result=c_int).value
    if count >= BUFFER_EVENTS:
        raise WorkerError(
            f"one run filled LiteRT's buffer of {BUFFER_EVENTS:,} profile events, so some were lost. "
            "Use inputs that make the model's loops shorter"
        )
    events = (Event * count)()
    if count:
        call("GetProfilerEvents", profiler, count, events)
    return _nest(events)


def _nest(events: Array[Event]) -> Call:
    """Nests events into calls. They come in order of start, and a span opens each call of a subgraph."""
    run = None
    callers: dict[int, Call] = {}  # By the subgraph that they called.
    begun: list[tuple[Call, int]] = []  # Each with the time of its end.
    for event in events:
        kind, end_us = event.type, event.start_us + event.elapsed_us
        if kind == SPAN and event.tag == b"Invoke":
            if run is None:
                # The spans around this one are mostly the profiler's own sampling of memory.
                run = _call_of(event)
                begun.append((run, end_us))
            while len(begun) > 1 and begun[-1][1] < end_us:
                begun.pop()
            callers[event.subgraph] = begun[-1][0]
        elif kind in (OP, KERNEL, KERNEL_IN_DELEGATE_NODE) and event.subgraph in callers:
            op = _call_of(event)
            (begun[-1][0] if kind == KERNEL_IN_DELEGATE_NODE else callers[event.subgraph]).inner.append(op)
            if kind == OP:
                begun.append((op, end_us))
    if run is None:
        raise WorkerError(f"the profiler of {VERSION} recorded no run. Install another version, such as 2.4.1")
    return run


def _call_of(event: Event) -> Call:
    start_ns = event.start_us * 1000 if event.type in (SPAN, OP) else None
    return Call(text_of(event.tag), event.subgraph, event.index, start_ns, event.elapsed_us * 1000)
