"""Decodes the events of an ONNX Runtime profile, fixing what the runtime is known to write wrongly."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.odd_events import EventDecoder, Importance, Label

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


def event_arrays(stream: BinaryIO, defects: list[str]) -> Iterator[bytes]:
    """Cuts a profile between events, into short JSON arrays."""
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
            yield b"".join((b"[", pending, memoryview(more)[:end], b"]"))
            pending = more[cut:]
        elif len(pending := pending + more) > MAX_EVENT_BYTES:
            raise PerfgateError(f"one event is over {MAX_EVENT_BYTES >> 20} MiB long. Record the profile again")
    if ARRAY_END.search(pending[-4096:].rstrip()):
        last = pending.rstrip()[:-1]
    else:
        defects.append("The profile is cut off, so only its complete runs were read. Record it again.")
        last = pending[: max(0, pending.rfind(event_start))]
    yield b"[" + last.rstrip(b", \t\r\n") + b"]"


def decode_events(array: bytes, decoder: EventDecoder[Event], warnings: list[str]) -> list[Event]:
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return decoder.decode(array)
    # Up to 1.30 the runtime writes node names without escaping them.
    warning = "The profile is invalid JSON, as node names were not escaped; it was fixed on reading."
    if warning not in warnings:
        warnings.append(warning)
    return decoder.decode(RAW_NAME.sub(lambda name: json.dumps(name[1]), array.decode(errors="replace")).encode())


def importance_of(label: Label) -> Importance:
    if label.cat in DEVICE_CATEGORIES or label.name in (RUN, TRUNCATED):
        return "timed"
    is_fence = label.name.endswith(("_fence_before", "_fence_after"))
    return "op" if label.name.endswith(NODE_SUFFIX) or (label.cat == "Node" and not is_fence) else "unused"
