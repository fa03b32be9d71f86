"""ONNX Runtime's JSON profile, read in chunks so that memory does not grow with the file."""

import re
from bisect import bisect_right
from collections import Counter
from functools import lru_cache
from operator import attrgetter
from typing import BinaryIO

import msgspec
from more_itertools import map_reduce

from perfgate.runtimes.onnxruntime import CPU, GPU_PROVIDERS
from perfgate.traces.odd_events import EventDecoder, Importance, Label
from perfgate.traces.onnxruntime_events import decode_events, event_arrays
from perfgate.traces.onnxruntime_pool import NO_VALUE, log_pool
from perfgate.traces.origin import KERNEL_OF
from perfgate.traces.trace import EventCapError, Form, Node, Trace, extend

NODE_SUFFIX = "_kernel_time"
RUN = "model_run"
TRUNCATED = "profile_truncated"
DEVICE_CATEGORIES = ("Kernel", "Api")
EVENT_CAP = 1_000_000
MAX_RUNS_TO_CAPTURE = 4
FIRST_EVENTS = re.compile(rb'\s*\[\s*\{.{0,20000}?"cat"\s*:\s*"(Session|Node)"', re.DOTALL)

# The name of a fused partition holds hashes and counters that differ between processes.
FUSED_OPS = re.compile(
    r"(TRTKernel|MGXKernel)_graph_.*"
    r"|.*?_?(COREML|CoreML)_\d+_\d+"
    r"|(.+?)_\d{8,}(?:_\d+)+"
    r"|(vitis_ai_ep|OpenVINO-EP-subgraph|DmlFusedNode)(?:_\d+)+"
)

decode_tensors = msgspec.json.Decoder(list[dict[str, list[int]]]).decode

_start = attrgetter("start_ns")


class Args(msgspec.Struct, gc=False):
    op_name: str = ""
    provider: str = ""
    input_type_shape: msgspec.Raw = NO_VALUE
    output_type_shape: msgspec.Raw = NO_VALUE
    thread_scheduling_stats: msgspec.Raw = NO_VALUE
    parent_name: str = ""
    parent_ort_event_name: str = ""
    dropped_event_count: str = "some"

    def detached(self) -> "Args":
        """Copies all but what changes from call to call. A raw value is a view, which keeps its chunk in memory."""
        return msgspec.structs.replace(
            self,
            input_type_shape=self.input_type_shape.copy(),
            output_type_shape=self.output_type_shape.copy(),
            thread_scheduling_stats=NO_VALUE,
        )


class Event(msgspec.Struct, gc=False):
    cat: str
    tid: int
    dur: int
    ts: int
    name: str
    args: Args = msgspec.field(default_factory=Args)


def recognises(head: bytes) -> bool:
    return FIRST_EVENTS.match(head) is not None or head.split() == [b"[", b"]"]


def read(stream: BinaryIO) -> list[Trace]:
    reader = _Reader()
    for array in event_arrays(stream, reader.trace.defects):
        reader.take(decode_events(array, reader.decoder, reader.trace.warnings))
    if reader.event_count - len(reader.device_events) - reader.decoder.unknown.total() == EVENT_CAP:
        raise _capped("later events were dropped")
    reader.decoder.report(reader.trace)
    _join_capturing_runs(reader.trace)
    _link_device_events(reader.device_events, reader.trace)
    return [reader.trace]


def _importance(label: Label) -> Importance:
    if label.cat in DEVICE_CATEGORIES or label.name in (RUN, TRUNCATED):
        return "timed"
    is_fence = label.name.endswith(("_fence_before", "_fence_after"))
    return "op" if label.name.endswith(NODE_SUFFIX) or (label.cat == "Node" and not is_fence) else "unused"


def _capped(loss: str) -> EventCapError:
    return EventCapError(
        f"the profile is truncated at ONNX Runtime's cap of {EVENT_CAP:,} events: {loss}. Record fewer runs"
    )


def _join_capturing_runs(trace: Trace) -> None:
    """Merges the runs that the first call makes to capture a GPU graph. Later calls replay it, and log no node."""
    if not any(form.provider in GPU_PROVIDERS for form in trace.nodes.forms):
        return
    runs = sorted(zip(trace.runs.start_ns, trace.runs.duration_ns, trace.runs.thread, strict=True))
    capturing = bisect_right(runs, (max(trace.events.start_ns) + 1,))
    if 1 < capturing <= MAX_RUNS_TO_CAPTURE and capturing < len(runs):
        (start, _, thread), (last_start, last_duration, _) = runs[0], runs[capturing - 1]
        # Runs that lie inside another count as part of it.
        trace.runs.add(thread, start, last_start + last_duration - start)


@lru_cache(4096)
def stable_op(op: str) -> str:
    fused = FUSED_OPS.fullmatch(op)
    return next(filter(None, fused.groups())) if fused else op


class _Reader:
    """Builds a trace from chunks of events."""

    def __init__(self) -> None:
        self.trace = Trace("onnxruntime")
        self.decoder = EventDecoder(Event, _importance)
        self.event_count = 0
        self.form_codes: dict[tuple[str, str, bytes], int] = {}
        self.first_calls: dict[str, tuple[Args, int, int]] = {}  # With the node's number and its name's code.
        self.device_events: list[Event] = []

    def take(self, events: list[Event]) -> None:
        """Adds a chunk of events to the trace. This is the hot loop, so its usual paths call no Python function."""
        self.event_count += len(events)
        trace, pairs = self.trace, self.trace.nodes.pairs
        first_call, form_code, join = self.first_calls.get, self.form_codes.get, b"".join
        calls: list[Event] = []
        numbers: list[int] = []
        pool: list[msgspec.Raw] = []
        for event in events:
            if not (first := first_call(event.name) or self.take_first(event)):
                continue
            args = event.args
            calls.append(event)
            pool.append(args.thread_scheduling_stats)
            args.thread_scheduling_stats = NO_VALUE
            # Most calls repeat their node's first one, and comparing the two is far cheaper than building a key.
            if args == first[0]:
                numbers.append(first[1])
                continue
            key = (
                args.op_name or event.name,
                args.provider,
                join((args.input_type_shape, b" ", args.output_type_shape)),
            )
            if (form := form_code(key)) is None:
                form = self.form_codes[key] = trace.nodes.form_code(_form(event))
            numbers.append(pairs.setdefault(form + first[2], len(pairs)))
        log_pool(trace.pool, len(trace.event_node), pool)
        extend(trace.event_node, numbers)
        extend(trace.events.thread, [call.tid for call in calls])
        extend(trace.events.start_ns, [call.ts * 1000 for call in calls])
        extend(trace.events.duration_ns, [call.dur * 1000 for call in calls])

    def take_first(self, event: Event) -> tuple[Args, int, int] | None:
        """Registers a node at its first call, or returns None for an event that is no call of a node."""
        if event.cat != "Node":
            self.take_other(event)
            return None
        if not event.name.endswith(NODE_SUFFIX):
            return None  # Up to 1.20 there are also fences, which are no work.
        nodes, name = self.trace.nodes, event.name.removesuffix(NODE_SUFFIX)
        first = event.args.detached(), nodes.number(Node(*_form(event), name)), nodes.label_code(name)
        self.first_calls[event.name] = first
        return first

    def take_other(self, event: Event) -> None:
        if event.cat in DEVICE_CATEGORIES:
            self.device_events.append(event)
        elif event.name == RUN:
            self.trace.runs.add(event.tid, event.ts * 1000, event.dur * 1000)
        elif event.name == TRUNCATED:
            raise _capped(f"{event.args.dropped_event_count} events were dropped")
        elif event.cat != "Session":
            self.decoder.unknown[event.cat] += 1


def _form(call: Event) -> Form:
    args = call.args
    inputs, outputs = _tensors(bytes(args.input_type_shape)), _tensors(bytes(args.output_type_shape))
    shape = f"{inputs} -> {outputs}".strip() if outputs else inputs
    return Form("op", stable_op(args.op_name) or call.name.removesuffix(NODE_SUFFIX), args.provider, shape)


@lru_cache(4096)
def _tensors(written: bytes) -> str:
    if written == b'""':
        return ""
    # Encoded again, it is [{"float":[1,8]},{"int64":[]}] however the file was spaced.
    compact = msgspec.json.encode(decode_tensors(written)).decode()
    return compact[3:-2].replace('},{"', ", ").replace('":', "")


def _link_device_events(events: list[Event], trace: Trace) -> None:
    """Adds a device's events to the trace, each with its node's op and shape, at the start of that node's call."""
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
