"""Decodes the events of an ONNX Runtime profile, fixing what the runtime is known to write wrongly."""

import json
import re
from collections.abc import Iterator
from typing import BinaryIO

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.odd_events import Importance, Label, OddEvents
from perfgate.traces.trace import Trace

CHUNK_BYTES = 1 << 18  # Small enough to stay in the processor's cache.
MAX_EVENT_BYTES = 64 << 20
NODE_SUFFIX = "_kernel_time"
RUN = "model_run"
TRUNCATED = "profile_truncated"
DEVICE_CATEGORIES = ("Kernel", "Api")
OWN_START = b'{"cat"'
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


decode_events = msgspec.json.Decoder(list[Event], strict=False).decode
decode_event = msgspec.json.Decoder(Event, strict=False).decode


def event_chunks(stream: BinaryIO, trace: Trace, odd: OddEvents) -> Iterator[list[Event]]:
    """Yields a profile's events a chunk at a time, adding warnings and defects to `trace`."""
    pending = stream.read(CHUNK_BYTES)
    opening = FIRST_KEY.match(pending)
    if opening is None:
        raise PerfgateError("the profile holds no events. Run the model at least once while profiling")
    # Every event starts alike, however the file was reformatted, and a quote in a name is escaped.
    # But a tool may have put events of its own first.
    event_start = OWN_START if OWN_START in pending else opening[1]
    pending = pending[opening.start(1) :]
    while more := stream.read(CHUNK_BYTES):
        cut = more.rfind(event_start)
        if cut > 0 and (end := more.rfind(b"}", 0, cut) + 1):
            yield _decode(b"".join((b"[", pending, memoryview(more)[:end], b"]")), trace, odd)
            pending = more[cut:]
        elif len(pending := pending + more) > MAX_EVENT_BYTES:
            raise PerfgateError(f"one event is over {MAX_EVENT_BYTES >> 20} MiB long. Record the profile again")
    if ARRAY_END.search(pending[-4096:].rstrip()):
        yield _decode(_as_array(pending.rstrip()[:-1]), trace, odd)
    else:
        trace.defects.append("The profile is cut off, so only its complete runs were read.")
        yield _decode(_as_array(pending[: max(0, pending.rfind(event_start))]), trace, odd)


def _as_array(events: bytes) -> bytes:
    return b"[" + events.rstrip(b", \t\r\n") + b"]"


def _decode(text: bytes, trace: Trace, odd: OddEvents) -> list[Event]:
    try:
        return _usable(text, odd)
    except (msgspec.DecodeError, UnicodeDecodeError):
        # Up to 1.30 the runtime writes node names without escaping them.
        events = _usable(RAW_NAME.sub(lambda name: json.dumps(name[1]), text.decode(errors="replace")).encode(), odd)
    warning = "The profile is invalid JSON, as node names were not escaped; it was fixed on reading."
    if warning not in trace.warnings:
        trace.warnings.append(warning)
    return events


def _usable(text: bytes, odd: OddEvents) -> list[Event]:
    try:
        return decode_events(text)
    except msgspec.ValidationError:
        return odd.decode_each(msgspec.json.decode(text, type=list[msgspec.Raw]), decode_event, _importance)


def _importance(label: Label) -> Importance:
    if label.cat in DEVICE_CATEGORIES or label.name in (RUN, TRUNCATED):
        return "timed"
    is_fence = label.name.endswith(("_fence_before", "_fence_after"))
    return "op" if label.name.endswith(NODE_SUFFIX) or (label.cat == "Node" and not is_fence) else "unused"
