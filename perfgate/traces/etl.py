"""Walks a Windows .etl file on any system and gives its TraceLogging events, undecoded.

A file is a row of buffers, each a header and then records. The first record describes the recording.
"""

import struct
from collections.abc import Iterator
from itertools import cycle, islice
from typing import BinaryIO, NamedTuple

from perfgate.errors import PerfgateError
from perfgate.traces.tracelogging import Cursor

BUFFER = struct.Struct("<I44xIHH16x")  # Size on disk, filled length, flags, type.
# Flags, thread, process, tick, provider, opcode, activity.
EVENT = struct.Struct("<4xH2xIIQ16s5xB18x16s")
EXTENSION = struct.Struct("<HHHH")  # Padded size, type, whether another follows, data size.
# Start tick, then from the payload: end time, buffers written, pointer size, events lost.
RECORDING = struct.Struct("<16xQ8x16xQ12xI4xII")
CLOCK = struct.Struct("<8xQ8xII")  # Ticks a second, clock type, buffers lost.
CLOCK_OFFSET = 32 + 232  # Plus two pointers.

FIRST_BUFFER, COMPRESSED, DATA_LOST = 4, 0x40, 0x2 | 0x4
RECORDING_KINDS, EVENT_KINDS = (1, 2), (0x12, 0x13)
KINDS_WITH_LATE_SIZE = (1, 2, 3, 4, 0x10, 0x11)
RELATED_ACTIVITY, SCHEMA = 1, 11
PERFORMANCE_COUNTER = 1

MAX_BUFFER_BYTES = 16 << 20  # Windows' own limit.
MAX_EXPANDED_BYTES = 2 << 30
MAX_EXPANSION = 1000  # Events differ in their times, so no real buffer shrinks this much.


class Event(NamedTuple):
    """One TraceLogging event, with its payload still encoded."""

    provider: bytes  # GUIDs are in Windows' byte order: `UUID.bytes_le`.
    process: int
    thread: int
    time_ns: int  # Since the recording began.
    opcode: int
    activity: bytes
    related_activity: bytes  # Empty if there is none.
    schema: bytes
    payload: bytes


def is_etl(head: bytes) -> bool:
    if len(head) < BUFFER.size + 4:
        return False
    kind, marker = head[BUFFER.size + 2 : BUFFER.size + 4]
    return BUFFER.unpack_from(head)[3] == FIRST_BUFFER and kind in RECORDING_KINDS and marker == 0xC0


class EtlFile:
    """Reads an .etl file in one pass. `buffers` and `defects` are complete once `events` is used up."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        first_record = stream.read(1024)[BUFFER.size :]
        stream.seek(0)
        try:
            self._start_tick, ended, self._written, pointer, events_lost = RECORDING.unpack_from(first_record)
            self._frequency, clock, buffers_lost = CLOCK.unpack_from(first_record, CLOCK_OFFSET + 2 * pointer)
        except struct.error:
            raise PerfgateError("the .etl file's header is damaged or cut off. Copy it again") from None
        if clock != PERFORMANCE_COUNTER or not self._frequency:
            raise PerfgateError(
                f"the trace uses an unknown clock (type {clock}, {self._frequency} Hz). "
                "Record it with the performance counter, which is the default of wpr and xperf"
            )
        self.buffers = 0
        self.defects: list[str] = []
        self._lost = bool(events_lost or buffers_lost)
        if self._lost:
            self.defects.append(
                f"Windows lost data while recording (events: {events_lost}, buffers: {buffers_lost}). "
                "Record again with larger or more buffers."
            )
        if not ended:
            self.defects.append("The recording was never stopped, so its end is missing. Stop it first.")

    def events(self, provider: bytes | None = None) -> Iterator[Event]:
        """Yields the events that have a schema, in file order, which is not time order."""
        damaged = 0
        for flags, filled, stored in self._stored_buffers():
            try:
                records = _expand(stored, filled) if flags & COMPRESSED else stored[:filled]
                if len(records) != filled:
                    raise ValueError("the buffer is shorter than its header says")
                yield from self._events_in(records, provider)
            except (ValueError, IndexError, struct.error):
                damaged += 1
        if damaged:
            self.defects.append(f"Damaged buffers hide some events ({damaged} of {self.buffers}). Copy it again.")

    def _stored_buffers(self) -> Iterator[tuple[int, int, bytes]]:
        expanded = 0
        # A file that was given its size in advance ends in zeros.
        while (header := self._stream.read(BUFFER.size)).strip(b"\0") and len(header) == BUFFER.size:
            size, filled, flags, _ = BUFFER.unpack(header)
            if not (BUFFER.size <= size <= MAX_BUFFER_BYTES and BUFFER.size <= filled <= MAX_BUFFER_BYTES):
                break
            stored = self._stream.read(size - BUFFER.size)
            if len(stored) < size - BUFFER.size:
                break
            expanded += filled if flags & COMPRESSED else 0
            if expanded > MAX_EXPANDED_BYTES:
                raise PerfgateError(
                    f"it expands to over {MAX_EXPANDED_BYTES >> 30} GiB, the limit for a compressed trace. "
                    "Record fewer runs or fewer providers"
                )
            if flags & DATA_LOST and not self._lost:
                self._lost = True
                self.defects.append("Windows lost events while recording. Record again with larger buffers.")
            self.buffers += 1
            yield flags, filled - BUFFER.size, stored
        if header.strip(b"\0") or self.buffers < self._written:
            self.defects.append(
                f"The file is cut off or damaged after buffer {self.buffers}; its header counts "
                f"{self._written}. Copy or record it again."
            )

    def _events_in(self, records: bytes, wanted: bytes | None) -> Iterator[Event]:
        start = 0
        while start < len(records) and not records.startswith(b"\xff\xff\xff\xff", start):
            kind = records[start + 2]
            (size,) = struct.unpack_from("<H", records, start + 4 if kind in KINDS_WITH_LATE_SIZE else start)
            if not 8 <= size <= len(records) - start:
                raise ValueError("the record does not fit its buffer")
            record = records[start : start + size]
            start += size + -size % 8
            if kind not in EVENT_KINDS:
                continue
            flags, thread, process, tick, provider, opcode, activity = EVENT.unpack_from(record)
            if flags & 1 and wanted in (None, provider):
                extensions, payload = _split_extensions(record)
                if schema := extensions.get(SCHEMA):
                    time_ns = (tick - self._start_tick) * 10**9 // self._frequency
                    related = extensions.get(RELATED_ACTIVITY, b"")
                    yield Event(provider, process, thread, time_ns, opcode, activity, related, schema, payload)


def _split_extensions(record: bytes) -> tuple[dict[int, bytes], bytes]:
    extensions, start, more = {}, EVENT.size, 1
    while more & 1:
        padded, kind, more, size = EXTENSION.unpack_from(record, start)
        if not EXTENSION.size + size <= padded <= len(record) - start:
            raise ValueError("the extension does not fit its record")
        extensions[kind] = record[start + EXTENSION.size : start + EXTENSION.size + size]
        start += padded
    return extensions, record[start:]


def _expand(packed: bytes, size: int) -> bytes:
    """Decompresses plain LZ77 XPRESS (MS-XCA 2.4). A few bytes can ask for 4 GiB, so no match may go past `size`."""
    limit = min(size, MAX_EXPANSION * len(packed))
    source = Cursor(packed)
    expanded = bytearray()
    nibbles: list[int] = []  # Two matches share a byte.
    while source.position < len(packed):
        for bit in f"{source.unsigned(4):032b}":
            if bit == "0":
                expanded += source.take(1)
                continue
            if source.position == len(packed):  # A match with no bytes marks the end.
                break
            distance, length = divmod(source.unsigned(2), 8)
            if length == 7:
                nibbles = nibbles or list(divmod(source.unsigned(1), 16))
                length += nibbles.pop()
            if length == 7 + 15:
                length += source.unsigned(1)
            if length == 7 + 15 + 255:
                length = source.unsigned(2) or source.unsigned(4)
            length += 3
            start = len(expanded) - distance - 1
            if start < 0 or len(expanded) + length > limit:
                raise ValueError("a match does not fit the buffer")
            expanded.extend(islice(cycle(expanded[start : start + length]), length))
    return bytes(expanded)
