"""Decodes the events of an ONNX Runtime profile, mending what the runtime is known to write wrongly."""

import json
import re
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.trace import Trace

CHUNK_BYTES = 1 << 18  # Small enough to stay in the processor's cache.
MAX_EVENT_BYTES = 64 << 20
NO_VALUE = msgspec.Raw(b'""')
FIRST_KEY = re.compile(rb'\s*\[\s*(\{\s*"\w+")')
# The closing bracket of the file, and not that of a list of shapes where the file was cut.
ARRAY_END = re.compile(rb"(\n|(?<!\])\}[\s,]*)\]\Z")
# The runtime's own spacing, so that a file which a JSON library wrote is never touched.
RAW_NAME = re.compile(r'(?<="ph" : "X","name" :)"(.*?)"(?=,"args" : \{)', re.DOTALL)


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
        """Without what changes from call to call. A raw value is a view, which would keep its chunk in memory."""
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


decode_events = msgspec.json.Decoder(list[Event], strict=False).decode


def event_chunks(stream: BinaryIO, trace: Trace) -> Iterator[list[Event]]:
    """Warnings and defects go on `trace`."""
    pending = stream.read(CHUNK_BYTES)
    opening = FIRST_KEY.match(pending)
    if opening is None:
        raise PerfgateError("the profile holds no events. Run the model at least once while profiling")
    # Every event starts alike, however the file was reformatted, and a quote in a name is escaped.
    event_start = opening[1]
    pending = pending[opening.start(1) :]
    while more := stream.read(CHUNK_BYTES):
        cut = more.rfind(event_start)
        if cut > 0 and (end := more.rfind(b"}", 0, cut) + 1):
            yield _decode(b"".join((b"[", pending, memoryview(more)[:end], b"]")), trace)
            pending = more[cut:]
        elif len(pending := pending + more) > MAX_EVENT_BYTES:
            raise PerfgateError(f"one event is over {MAX_EVENT_BYTES >> 20} MiB long. Record the profile again")
    if ARRAY_END.search(pending[-4096:].rstrip()):
        yield _decode(_as_array(pending.rstrip()[:-1]), trace)
    else:
        trace.defects.append("The profile is cut off, so only its complete runs were read.")
        yield _decode(_as_array(pending[: max(0, pending.rfind(event_start))]), trace)


def _as_array(events: bytes) -> bytes:
    return b"[" + events.rstrip(b", \t\r\n") + b"]"


def _decode(text: bytes, trace: Trace) -> list[Event]:
    try:
        return decode_events(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Up to 1.30 the runtime writes node names without escaping them.
        events = decode_events(RAW_NAME.sub(lambda name: json.dumps(name[1]), text.decode(errors="replace")))
    warning = "The profile is invalid JSON, as node names were not escaped; it was mended on reading."
    if warning not in trace.warnings:
        trace.warnings.append(warning)
    return events
