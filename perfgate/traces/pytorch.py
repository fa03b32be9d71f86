"""Reads the Chrome traces that PyTorch's profiler exports: ops, steps, and the device work they launch."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from itertools import accumulate
from statistics import median
from typing import BinaryIO, NamedTuple

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.trace import LATEST_NS, LONGEST_NS, Kind, Node, Trace

MARKS = (b'"traceEvents"', b'"deviceProperties"', b'"cpu_op"', b'"CPU functions"')
OP_CATEGORIES = ("cpu_op", "Operator")
DEVICE_KINDS: dict[str, Kind] = {"kernel": "kernel", "Kernel": "kernel"}
DEVICE_KINDS |= dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), "api")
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
ANNOTATION = re.compile(r"[^#\s]#")  # Old versions file ranges like "Optimizer.step#SGD.step" as ops.
MISSING_VALUES = re.compile(rb'("Process Group Description": *)(?=,)|(": *)N/A(?=\s*[,}])')
CONTROLS_TO_SPACES = bytes.maketrans(bytes(range(32)), b" " * 32)


class _Args(msgspec.Struct, frozen=True, gc=False):
    correlation: int | None = None
    dims: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input Dims")
    early_dims: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input dims")
    types: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="Input type")


class _Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: Decimal = Decimal("NaN")  # A float would hold µs since 1970 only to 250 ns.
    dur: Decimal = Decimal("NaN")
    args: _Args = _Args()


class _File(msgspec.Struct, rename="camel"):
    trace_events: list[_Event] | None = None
    schema: object = None


class _Span(NamedTuple):
    start: int
    end: int
    thread: int
    event: _Event


def recognises(head: bytes) -> bool:
    is_execution_trace = b'"schema"' in head and b'"nodes"' in head
    return head.lstrip()[:1] in b"{[" and (is_execution_trace or any(mark in head for mark in MARKS))


def read(stream: BinaryIO) -> list[Trace]:
    trace = Trace("pytorch")
    threads: dict[tuple[int | str, int | str], int] = {}
    spans: dict[str, list[_Span]] = defaultdict(list)
    for event in _events(stream.read(), trace.warnings):
        if event.ph == "X" and (role := _role(event)):
            start = _ns(event.ts, LATEST_NS - LONGEST_NS, event)
            end = start + max(0, _ns(event.dur, LONGEST_NS, event))
            thread = threads.setdefault((event.pid, event.tid), len(threads))
            spans[role].append(_Span(start, end, thread, event))
    ops, device = spans["op"], spans["device"]
    if not ops and not device:
        raise PerfgateError(
            "this Chrome trace holds no PyTorch ops or kernels. "
            "Run the model through the active steps of the profiler's schedule, and give that repeat=1, "
            "since a new cycle erases the last"
        )
    launched = list(_launched(device, spans["call"], ops))
    starts = sorted([op.start for op in ops] + [launch.start for _, launch, _ in launched])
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

    reach, outside = list(accumulate((end for _, end, _ in runs), max)), 0
    for node, span, duration in [(_op_node(op.event), op, op.end - op.start) for op in ops] + launched:
        latest = bisect_right(trace.runs.start_ns, span.start) - 1
        in_run = latest >= 0 and span.start <= reach[latest]
        outside += not in_run
        # An op outside still counts against its parent's self time; a kernel would join the run before.
        if in_run or node.kind == "op":
            trace.add(node, span.thread, span.start, duration)
    if outside:
        trace.warnings.append(f"Left out {outside} of {len(starts)} events, which are in no full step.")
    return [trace]


def _events(data: bytes, warnings: list[str]) -> list[_Event]:
    decoder = msgspec.json.Decoder(_File | list[_Event], strict=False)  # Forks write numbers as text.
    try:
        file: _File | list[_Event] = decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # The profiler pastes names into its JSON as they come.
        data, repairs = MISSING_VALUES.subn(rb"\1\2null", data.decode(errors="replace").encode())
        try:
            file = decoder.decode(data.translate(CONTROLS_TO_SPACES))
        except msgspec.DecodeError as error:
            raise PerfgateError(_why_unreadable(error, data)) from error
        if repairs:
            warnings.append("The trace is not valid JSON: its bare N/A or absent values were read as null.")
    if isinstance(file, list):
        return file
    if file.trace_events is None and file.schema:
        raise PerfgateError(
            "this is a PyTorch execution trace, which holds no op times. "
            "Give the file from the profiler's export_chrome_trace()"
        )
    return file.trace_events or []


def _why_unreadable(error: msgspec.DecodeError, data: bytes) -> str:
    if isinstance(error, msgspec.ValidationError):
        return f"this is not laid out as a PyTorch trace ({error}). Give the file as the profiler wrote it"
    if not (position := re.search(r"\(byte (\d+)\)", str(error))):
        return "the PyTorch trace is cut off. Let the export finish, or copy the file again"
    line = data.count(b"\n", 0, int(position[1])) + 1
    return (
        f"line {line}: {error}. PyTorch leaves quotes and backslashes in names and paths unescaped, "
        "mostly under with_stack=True. Record without it, or mend that line"
    )


def _role(event: _Event) -> str | None:
    # The exporter from before Kineto gives no categories.
    is_op = event.cat in OP_CATEGORIES or event.pid == "CPU functions"
    if event.name.startswith("ProfilerStep#"):
        return "step" if is_op or event.cat == "user_annotation" else None
    if is_op:
        return None if ANNOTATION.search(event.name) else "op"
    if event.cat.endswith(("_runtime", "_driver", "Runtime")):
        return "call"
    return "device" if event.cat in DEVICE_KINDS else None


def _ns(time_us: Decimal, limit_ns: int, event: _Event) -> int:
    if not time_us.is_finite() or time_us.copy_abs() >= limit_ns // 1000:
        raise PerfgateError(f"the event {event.name[:80]!r} has no usable ts or dur. Record the trace again")
    return round(time_us * 1000)


def _launched(device: list[_Span], calls: list[_Span], ops: list[_Span]) -> Iterator[tuple[Node, _Span, int]]:
    """Each piece of device work: its node, the call that launched it (or else itself), its duration."""
    # A kernel's "External id" would be simpler, but from 2022 to 2024 it does not name the op.
    launches: dict[int | None, tuple[_Span, Node | None]] = {}
    open_ops: list[_Span] = []
    for span in sorted(ops + calls, key=lambda s: (s.thread, s.start, -s.end)) if device else ():
        while open_ops and (open_ops[-1].thread != span.thread or open_ops[-1].end < span.end):
            open_ops.pop()
        if _role(span.event) == "op":
            open_ops.append(span)
        elif span.event.args.correlation is not None:
            launches[span.event.args.correlation] = span, _op_node(open_ops[-1].event) if open_ops else None
    for work in device:
        launch, op = launches.get(work.event.args.correlation, (work, None))
        name, shape = (op.op, op.shape) if op else (_stable(work.event.name), "")
        node = Node(DEVICE_KINDS[work.event.cat], name, "gpu", shape, work.event.name)
        yield node, launch, work.end - work.start


def _runs(steps: list[_Span], starts: list[int], warnings: list[str]) -> list[tuple[int, int, int]]:
    """The start, end and thread of each full step, given when every op and launch began."""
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


def _op_node(event: _Event) -> Node:
    shape = _shape(bytes(event.args.dims or event.args.early_dims), bytes(event.args.types))
    return Node("op", _stable(event.name), "cpu", shape, event.name)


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
