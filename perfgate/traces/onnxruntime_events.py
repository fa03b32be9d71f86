"""Cuts an ONNX Runtime profile into chunks of events, fixing what the runtime is known to write wrongly."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.odd_events import Event, EventDecoder

CHUNK_BYTES = 1 << 18  # Small enough to stay in the processor's cache.
MAX_EVENT_BYTES = 64 << 20
OWN_START = b'{"cat"'
FIRST_KEY = re.compile(rb'\s*\[\s*(\{\s*"\w+")')
# The closing bracket of the file, and not that of a list of shapes where the file was cut.
ARRAY_END = re.compile(rb"(\n|(?<!\])\}[\s,]*)\]\Z")
# The runtime's own spacing, so that a file which a JSON library wrote is never touched.
RAW_NAME = re.compile(r'(?<="ph" : "X","name" :)"(.*?)"(?=,"args" : \{)', re.DOTALL)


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
