"""Reads the Chrome traces that PyTorch's profiler exports: ops, steps, and the device work they launch."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from statistics import median
from typing import BinaryIO

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.odd_events import EventDecoder
from perfgate.traces.origin import NOWHERE, Origin
from perfgate.traces.pytorch_events import DEVICE_KINDS, Event, importance_of, read_events, role_of
from perfgate.traces.pytorch_structure import Span, forward_ops, origins_of, phases_us
from perfgate.traces.trace import LATEST_NS, LONGEST_NS, Node, NodeCall, Trace
from perfgate.units import plural

MARKS = (b'"traceEvents"', b'"deviceProperties"', b'"cpu_op"', b'"CPU functions"')
# Ranges and frames that lie around the work, and the profiler's own events.
NOT_WORK = ("", "Operator", "cpu_op", "python_function", "Trace", "overhead", "cuda_profiler_range")
CONTEXTS = {"python_function": "frame", "user_annotation": "range"}
NOT_WORK_ENDINGS = ("user_annotation", "_sync")
CLOCK_START_NS = 10**6  # Events this early show that the clock starts at zero.
LONGEST_PAUSE_NS = 10**9  # So does work at zero that the rest follows within this, or within its own length.
STUB_SHARE = 0.1  # A last step with no more than this share of a usual step's events is no run.
LEAD_IN_SHARE = 0.05  # How much of its length a step may gain to take in work just before it.

NOT_TENSORS = ("", "Scalar", "ScalarList", "GenericList", "TensorList")
# Types come as the C++ compiler spells them, which differs between Linux, macOS and Windows.
DTYPES = {"half": "float16", "signed_char": "int8", "unsigned_char": "uint8"}
INTEGER_BITS = {"short": 16, "long": 64, "__int64": 64, "int": 32}
# torch.compile numbers its regions and kernels in order of creation, and hashes its graphs.
COUNTERS = re.compile(
    r"(^Torch-Compiled Region): .*|^## (Call CompiledFxGraph) .*|^(?:graph_\d+_)?((?:triton|cpp)_\w+)_\d+$"
)


def recognises(head: bytes) -> bool:
    is_execution_trace = b'"schema"' in head and b'"nodes"' in head
    return head.lstrip()[:1] in b"{[" and (is_execution_trace or any(mark in head for mark in MARKS))


def read(stream: BinaryIO) -> list[Trace]:
    """Reads the one part. Its ops come first and its device work after them, each in order of time."""
    trace = Trace("pytorch")
    spans = _spans(stream.read(), trace)
    _drop_untimed(spans, trace)
    ops = sorted(spans["op"], key=lambda op: (op.start, -op.end))
    device = _launched_while_recording(spans["device"], spans["call"], trace.warnings)
    if not ops and not device:
        raise PerfgateError(
            "this Chrome trace holds no PyTorch ops or kernels. "
            "Run the model through the active steps of the profiler's schedule, and give that repeat=1, "
            "since a new cycle erases the last"
        )
    trace.forward_of = forward_ops(ops)
    origins = origins_of(ops, spans["frame"])
    nodes = {id(op): _op_node(op.event, origins[trace.forward_of.get(n, n)]) for n, op in enumerate(ops)}
    calls = [NodeCall(nodes[id(op)], op.thread, op.start, op.end - op.start) for op in ops]
    calls += sorted(_launched(device, spans["call"], ops, nodes), key=lambda call: call.start_ns)
    starts = sorted(call.start_ns for call in calls)
    if spans["step"]:
        runs = _runs(spans["step"], starts, trace.warnings)
    else:
        runs = [(starts[0], max(starts[-1], *(span.end for span in ops + device)), 0)]
        trace.warnings.append(
            "The trace marks no steps, so all of it counts as one run. For a run per iteration, give "
            "the profiler a torch.profiler.schedule(..., repeat=1) and call its step() after each."
        )
    for start, end, thread in runs:
        if end - start >= LONGEST_NS:
            raise PerfgateError("its events lie weeks apart, so some times are wrong. Record it again")
        trace.runs.add(thread, start, end - start)
    trace.phases_us = phases_us([*ops, *spans["range"]], runs)

    latest_ends, outside = list(accumulate((end for _, end, _ in runs), max)), 0
    for call in calls:
        latest = bisect_right(trace.runs.start_ns, call.start_ns) - 1
        in_run = latest >= 0 and call.start_ns <= latest_ends[latest]
        outside += not in_run
        # An op outside still counts against its parent's self time; a kernel would join the run before.
        if in_run or call.node.kind == "op":
            trace.add(*call)
    if outside:
        trace.warnings.append(f"Left out {outside} of {len(starts)} events, which are in no full step.")
    return [trace]


def _spans(data: bytes, trace: Trace) -> dict[str, list[Span]]:
    """Decodes a trace's events into spans, grouped by role."""
    decoder = EventDecoder(Event, importance_of)
    threads: dict[tuple[int | str, int | str], int] = {}
    spans: dict[str, list[Span]] = defaultdict(list)
    for event in read_events(data, trace.warnings, decoder):
        if event.ph != "X":
            continue
        if not (role := role_of(event) or CONTEXTS.get(event.cat)):
            if event.cat not in NOT_WORK and not event.cat.endswith(NOT_WORK_ENDINGS):
                decoder.unknown[event.cat] += 1
        elif _has_times(event):
            start, thread = round(event.ts * 1000), threads.setdefault((event.pid, event.tid), len(threads))
            spans[role].append(Span(start, start + max(0, round(event.dur * 1000)), thread, event))
        elif role == "op":
            raise PerfgateError(f"the event {event.name[:80]!r} has no usable ts or dur. Record the trace again")
        elif role not in CONTEXTS.values():
            decoder.damaged["timed"] += 1
    decoder.report(trace)
    return spans


def _has_times(event: Event) -> bool:
    return (
        event.ts.is_finite()
        and event.dur.is_finite()
        and event.ts.copy_abs() < (LATEST_NS - LONGEST_NS) // 1000
        and event.dur.copy_abs() < LONGEST_NS // 1000
    )


def _drop_untimed(spans: dict[str, list[Span]], trace: Trace) -> None:
    """Drops events that start at zero because the profiler failed to read its clock, unless the clock starts there."""
    work = [span for role, listed in spans.items() if role not in CONTEXTS.values() for span in listed]
    timed, at_zero = [span for span in work if span.start > 0], [span for span in work if span.start <= 0]
    if not timed or not at_zero:
        return
    first = min(span.start for span in timed)
    pause_ns = max(LONGEST_PAUSE_NS, max(span.end for span in timed) - first)
    leads_on = any(span.end > span.start and first - span.end < pause_ns for span in at_zero)
    if leads_on or first < CLOCK_START_NS:
        return
    for role, listed in spans.items():
        spans[role] = [span for span in listed if span.start > 0]
    trace.defects.append(f"Left out {plural(len(at_zero), 'event')} without times: the profiler wrote a start of zero.")


def _launched_while_recording(device: list[Span], calls: list[Span], warnings: list[str]) -> list[Span]:
    """Drops device work that was launched before the first recorded call. Correlation ids count up."""
    first = min((call.event.args.correlation for call in calls if call.event.args.correlation), default=0)
    kept = [work for work in device if (work.event.args.correlation or first) >= first]
    if early := len(device) - len(kept):
        warnings.append(f"Left out {plural(early, 'event')} of the GPU whose launch came before the recording began.")
    return kept


def _launched(device: list[Span], calls: list[Span], ops: list[Span], nodes: dict[int, Node]) -> Iterator[NodeCall]:
    """Yields each piece of device work, at the start of the call that launched it if that is known."""
    # A kernel's "External id" would be simpler, but from 2022 to 2024 it does not name the op.
    launches: dict[int | None, tuple[Span, Node | None]] = {}
    open_ops: list[Span] = []
    for span in sorted(ops + calls, key=lambda s: (s.thread, s.start, -s.end)) if device else ():
        while open_ops and (open_ops[-1].thread != span.thread or open_ops[-1].end < span.end):
            open_ops.pop()
        if role_of(span.event) == "op":
            open_ops.append(span)
        elif span.event.args.correlation is not None:
            launches[span.event.args.correlation] = span, nodes[id(open_ops[-1])] if open_ops else None
    for work in device:
        launch, op = launches.get(work.event.args.correlation, (work, None))
        name, shape = (op.op, op.shape) if op else (_stable(work.event.name), "")
        node = Node(DEVICE_KINDS[work.event.cat], name, "gpu", shape, work.event.name, op.origin if op else NOWHERE)
        yield NodeCall(node, launch.thread, launch.start, work.end - work.start)


def _runs(steps: list[Span], starts: list[int], warnings: list[str]) -> list[tuple[int, int, int]]:
    """Returns the start, end and thread of each full step, given when every op and launch began."""
    steps = sorted(steps, key=lambda step: step.start)
    *earlier, last = (bisect_right(starts, step.end) - bisect_left(starts, step.start) for step in steps)
    if earlier and last <= STUB_SHARE * median(earlier):
        steps.pop()  # The loop's last step() opens a step that only leaving the profiler closes.
    runs, free_from, gained = [], -LATEST_NS, 0
    for step in steps:
        # Old versions allocate a tensor to open a step, just before they read the clock.
        first = bisect_left(starts, max(free_from, step.start - int(LEAD_IN_SHARE * (step.end - step.start))))
        start = min([step.start, *starts[first : first + 1]])
        runs.append((start, step.end, step.thread))
        free_from, gained = max(free_from, step.end + 1), gained + step.start - start
    if gained:
        warnings.append(f"Steps were lengthened by {gained / 1000:,.1f} µs in all to hold ops before them.")
    return runs


def _op_node(event: Event, origin: Origin) -> Node:
    shape = _shape(bytes(event.args.dims or event.args.early_dims), bytes(event.args.types))
    return Node("op", _stable(event.name), "cpu", shape, event.name, origin)


@lru_cache(4096)
def _stable(name: str) -> str:
    return COUNTERS.sub(r"\1\2\3", name)


@lru_cache(4096)
def _shape(raw_dims: bytes, raw_types: bytes) -> str:
    try:
        inputs = msgspec.json.decode(raw_dims or b"[]", type=list[list[int | list[int]]], strict=False)
        types = msgspec.json.decode(raw_types.decode(errors="replace") or "[]", type=list[str])
    except msgspec.DecodeError as error:
        raise PerfgateError(f"an op's input shapes are damaged ({error}). Record the trace again") from error
    tensors = []
    for dims, written in zip(inputs, types + [""] * len(inputs), strict=False):
        members = [member for member in dims if isinstance(member, list)]  # Of a tensor list.
        if dims or written not in NOT_TENSORS:
            tensors += [f"{_dtype(written)}[{','.join(map(str, each))}]" for each in members or (dims,)]
    return ", ".join(tensors)


def _dtype(written: str) -> str:
    if written in NOT_TENSORS:
        return "tensor"  # The members of a list, and inputs in the oldest files, have no recorded type.
    words = re.findall(r"\w+", re.sub(r"c10::|struct ", "", written).lower())
    if bits := next((bits for word, bits in INTEGER_BITS.items() if word in words), None):
        return f"{'u' * ('unsigned' in words)}int{bits}"
    return DTYPES.get("_".join(words), "_".join(words))
