"""Ties the events that a provider logs for its device to the calls of the nodes that caused them."""

import re
from bisect import bisect_right
from collections import Counter
from operator import attrgetter

from more_itertools import map_reduce

from perfgate.runtimes.onnxruntime import CPU
from perfgate.traces.onnxruntime_events import NODE_SUFFIX, Event
from perfgate.traces.trace import Node, Trace

KERNEL_OF = ": "  # Between the name of a node and that of a kernel which it launched.

_start = attrgetter("start_ns")


def link_device_events(events: list[Event], trace: Trace) -> None:
    """Adds the events to the trace, each with its node's op and shape, at the start of that node's call."""
    if not events:
        return
    calls = sorted(trace.calls(), key=_start)
    by_name = map_reduce(calls, lambda call: call.node.name)
    unnamed = map_reduce((call for call in calls if _is_unnamed(call.node)), lambda call: call.node.op)
    totals = Counter(map(_series_of, events))
    seen = Counter[str]()
    for event in sorted(events, key=lambda event: event.ts):
        start, args, series = event.ts * 1000, event.args, _series_of(event)
        node = Node("kernel" if event.cat == "Kernel" else "api", event.name, name=event.name)
        parent_name = (args.parent_name or args.parent_ort_event_name).removesuffix(NODE_SUFFIX)
        name, op, *_ = *event.name.rsplit("&", 2), ""
        if own := by_name.get(parent_name):
            # CUDA kernels run after their node has returned, so the last call to begin launched it.
            parent, _, start, _ = own[max(0, bisect_right(own, start, key=_start) - 1)]
            node = parent._replace(kind=node.kind, name=f"{parent_name}{KERNEL_OF}{event.name}")
        elif own := by_name.get(name) if name else unnamed.get(op):
            # WebGPU's clock is its own, so only the order says which call an event belongs to.
            parent, _, start, _ = own[seen[series] * len(own) // totals[series]]
            seen[series] += 1
            node = parent._replace(kind=node.kind, name=f"{parent.name}{KERNEL_OF}{event.name.rpartition('&')[2]}")
            if not name and totals[series] != len(own) and len({each.node for each in own}) > 1:
                node = node._replace(shape="", name=op)  # Some of these nodes ran several shaders, or none.
        elif calls and event.tid != -1:
            # Vitis AI names no node, but its events lie within the partition's call.
            parent, _, begun, lasted = calls[bisect_right(calls, start, key=_start) - 1]
            if begun <= start <= begun + lasted and parent.provider != CPU:
                node = node._replace(provider=parent.provider, shape=parent.shape)
        trace.add(node, event.tid, start, event.dur * 1000)


def _series_of(event: Event) -> str:
    """Names the events that follow one list of calls. WebGPU's nodes without a name have one list for each op."""
    return event.name.rpartition("&")[0] if event.name.startswith("&") else event.name


def _is_unnamed(node: Node) -> bool:
    """Whether it ran on a device under the name that the runtime makes from its op and its position."""
    return node.provider != CPU and re.fullmatch(rf"{re.escape(node.op)}_\d+", node.name) is not None
