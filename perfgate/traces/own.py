"""Reads the Chrome trace that perfgate's own workers write for a runtime with no trace format."""

import re
from typing import Annotated, BinaryIO

import msgspec

from perfgate.errors import PerfgateError
from perfgate.runtimes import RUNTIMES
from perfgate.traces.odd_events import EventDecoder, Importance, Label
from perfgate.traces.origin import origin_in_name
from perfgate.traces.trace import LONGEST_NS, Node, Trace

FORMAT = 1
OPENING = re.compile(rb'\s*\{\s*"perfgateTrace"\s*:\s*(\d{0,9})')

Microseconds = Annotated[float, msgspec.Meta(ge=0, lt=LONGEST_NS // 1000)]


class _Arguments(msgspec.Struct, frozen=True, gc=False):
    provider: str = ""
    shape: str = ""
    node: str = ""
    tensor: str = ""  # The name of its first output.


class _Event(msgspec.Struct, gc=False):
    cat: str
    name: str
    tid: Annotated[int, msgspec.Meta(ge=0, lt=2**32)]
    ts: Microseconds
    dur: Microseconds
    args: _Arguments = _Arguments()


class _File(msgspec.Struct):
    source: str
    events: msgspec.Raw = msgspec.field(name="traceEvents")
    warnings: list[str] = []


def recognises(head: bytes) -> bool:
    return OPENING.match(head) is not None


def read(stream: BinaryIO) -> list[Trace]:
    data = stream.read()
    opening = OPENING.match(data)
    if not opening or opening[1] != b"%d" % FORMAT:
        raise PerfgateError(
            f"this perfgate trace is not in format {FORMAT}, the only one that this version reads. "
            "Upgrade perfgate, or record it again"
        )
    file = msgspec.json.decode(data, type=_File)
    if file.source not in RUNTIMES:
        raise PerfgateError(f"the trace is damaged, or is of a runtime that this version lacks: '{file.source}'")
    trace = Trace(file.source, warnings=file.warnings)
    decoder = EventDecoder(_Event, _importance)
    for event in decoder.decode(file.events):
        span = event.tid, round(event.ts * 1000), round(event.dur * 1000)
        if event.cat == "run":
            trace.runs.add(*span)
        elif event.cat == "op":
            args = event.args
            trace.add(Node("op", event.name, args.provider, args.shape, args.node, origin_in_name(args.tensor)), *span)
        else:
            decoder.unknown[event.cat] += 1
    decoder.report(trace)
    return [trace]


def _importance(label: Label) -> Importance:
    if label.cat == "op":
        return "op"
    # Workers write complete events of ops and runs only, so one without its category was either.
    return "timed" if label.cat == "run" or (label.ph == "X" and not label.cat) else "unused"
