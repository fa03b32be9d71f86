"""Builds .etl files that hold ONNX Runtime's events. Times are in µs from the start of the recording."""

import struct
from uuid import UUID

ORT = UUID("3a26b1ff-7484-7484-7484-15261f42614d")
START_TICK = 5_000_000_000
STRING, UINT32, INT64 = 2, 8, 9


def instrumented_trace(runs, **file_options):
    """A whole file from an instrumented build. Each run is a list of (op, microseconds)."""
    return etl_file(instrumented_events(runs), **file_options)


def instrumented_events(runs, at=100, session=1, **where):
    """Each run lasts as long as its ops, plus 1 µs before each and 1 µs at the end."""
    events = []
    for ops in runs:
        events += [ort_run(at, 1, session, **where), evaluation("Start", at, None, **where)]
        for op, time_us in ops:
            at += 1 + time_us
            events.append(op_end(at, op, time_us, **where))
        events += [evaluation("Stop", at + 1, None, **where), ort_run(at + 1, 2, session, **where)]
        at += 50
    return events


def stock_events(durations_us, at=100, session=1, **where):
    events = []
    for duration in durations_us:
        events += [evaluation("Start", at, session, **where), evaluation("Stop", at + duration, session, **where)]
        at += duration + 50
    return events


def ort_run(at, opcode, session=1, activity=1, **where):
    related = UUID(int=session).bytes if opcode == 1 else None
    return event(at, schema("OrtRun"), opcode=opcode, activity=activity, related=related, **where)


def op_end(at, op, time_us, **where):
    payload = op.encode() + b"\0" + struct.pack("<q", int(time_us))
    return event(at, schema("OpEnd", op_name=STRING, time=INT64), payload, **where)


def evaluation(edge, at, session=1, **where):
    """With `session=None`, as versions before 1.23 log it."""
    if session is None:
        return event(at, schema(f"Evaluation{edge}"), **where)
    return event(at, schema(f"Evaluation{edge}", sessionId=UINT32), struct.pack("<I", session), **where)


def schema(name, **types):
    body = b"\0" + name.encode() + b"\0"
    body += b"".join(field.encode() + bytes([0, code]) for field, code in types.items())
    return struct.pack("<H", len(body) + 2) + body


def event(at, schema, payload=b"", *, pid=7, tid=70, opcode=0, activity=0, related=None, provider=ORT):
    body = (_extension(1, related, more=1) if related else b"") + _extension(11, schema, more=0) + payload
    header = struct.pack("<HBBHHIIQ", 80 + len(body), 0x13, 0xC0, 1, 0, tid, pid, START_TICK + round(at * 10))
    header += provider.bytes_le + struct.pack("<3xBBB18x", 11, 5, opcode) + UUID(int=activity).bytes
    return _padded(header + body)


def etl_file(events, per_buffer=50, compressed=False, **header_options):
    chunks = [b"".join(events[first : first + per_buffer]) for first in range(0, len(events), per_buffer)]
    buffers = [buffer(chunk, packed=xpress(chunk) if compressed else None) for chunk in chunks]
    return first_buffer(1 + len(buffers), **header_options) + b"".join(buffers)


def first_buffer(written, events_lost=0, buffers_lost=0, clock=1, frequency=10**7, pointer=8, end_time=1):
    payload = struct.pack("<16xQ12xI4xII", end_time, written, pointer, events_lost)
    payload = payload.ljust(232 + 2 * pointer, b"\0") + struct.pack("<8xQ8xII4x", frequency, clock, buffers_lost)
    header = struct.pack("<HBBH10xQ8x", 2, 2, 0xC0, 32 + len(payload), START_TICK)
    return buffer(_padded(header + payload), kind=4)


def buffer(records, packed=None, flags=0, kind=0, filled=None):
    stored, flags = (records + b"\xff" * 16, flags) if packed is None else (packed, flags | 0x40)
    return struct.pack("<I44xIHH16x", 72 + len(stored), filled or 72 + len(records), flags, kind) + stored


def xpress(data):
    """Valid XPRESS that only shortens repeats of a byte, with the two-byte form of a match."""
    tokens, at = [], 0
    while at < len(data):
        window = data[at : at + 9]
        repeats = len(window) - len(window.lstrip(data[at - 1 : at])) if at else 0
        tokens.append(struct.pack("<H", repeats - 3) if repeats >= 3 else window[:1])
        at += repeats if repeats >= 3 else 1
    packed = b""
    for first in range(0, len(tokens) + 1, 32):
        group = tokens[first : first + 32]
        flags = "".join(str(len(token) - 1) for token in group).ljust(32, "1")
        packed += struct.pack("<I", int(flags, 2)) + b"".join(group)
    return packed


def _extension(kind, data, more):
    return struct.pack("<HHHH", 8 + len(_padded(data)), kind, more, len(data)) + _padded(data)


def _padded(data):
    return data + bytes(-len(data) % 8)
