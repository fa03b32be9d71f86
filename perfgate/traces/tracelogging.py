"""Decodes TraceLogging events, each of which carries the schema of its own payload."""

import struct
from functools import lru_cache
from typing import NamedTuple

from perfgate.errors import PerfgateError

Value = int | float | str | bytes | list["Value"] | dict[str, "Value"]

TYPE_BITS, FIXED_COUNT, VARIABLE_COUNT, MORE = 0x1F, 0x20, 0x40, 0x80
UTF16_STRING, BYTE_STRING, SID, COUNTED_UTF16, COUNTED_STRING, STRUCT = 1, 2, 19, 22, 23, 24
COUNTED_BYTES = (14, 25)
FIXED_SIZE = {
    **dict(zip(range(3, 13), "bBhHiIqQfd", strict=True)),
    13: "I",  # bool32
    15: "16s",  # GUID
    17: "Q",  # FILETIME
    18: "16s",  # SYSTEMTIME
    20: "I",  # hex32
    21: "Q",  # hex64
}
DEEPEST_STRUCT = 16


class Field(NamedTuple):
    """One field of an event's schema."""

    name: str
    type: int
    length: int | None  # None: not an array. 0: the payload has the count.
    members: tuple["Field", ...]


@lru_cache(maxsize=256)
def event_name(schema: bytes) -> str:
    return _Cursor(schema).event_name()


def decode(schema: bytes, payload: bytes) -> dict[str, Value]:
    """Decodes an event's payload into values by field name. A GUID, SID or SYSTEMTIME stays bytes."""
    return _Cursor(payload).values(_fields(schema))


@lru_cache(maxsize=256)
def _fields(schema: bytes) -> tuple[Field, ...]:
    cursor, fields = _Cursor(schema), []
    cursor.event_name()
    while cursor.position < len(schema):
        fields.append(cursor.field(depth=0))
    return tuple(fields)


def _damaged(what: str) -> PerfgateError:
    return PerfgateError(f"an event is damaged: {what}. Record the trace again")


class _Cursor:
    """Reads values one after another from a schema or a payload."""

    def __init__(self, data: bytes) -> None:
        self.data, self.position = data, 0

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > len(self.data):
            raise _damaged("it ends in the middle of a field")
        return self.data[self.position - size : self.position]

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self, encoding: str = "utf-8", width: int = 1) -> str:
        end = self.data.find(bytes(width), self.position)
        while end >= 0 and (end - self.position) % width:
            end = self.data.find(bytes(width), end + 1)
        if end < 0:
            raise _damaged("a string has no end")
        return self.take(end + width - self.position)[:-width].decode(encoding, "replace")

    def skip_tags(self) -> None:
        while self.unsigned(1) & MORE:
            pass

    def event_name(self) -> str:
        self.take(2)  # The schema's length, which the container gives too.
        self.skip_tags()
        return self.string()

    def field(self, depth: int) -> Field:
        name, code = self.string(), self.unsigned(1)
        display = self.unsigned(1) if code & MORE else 0
        if display & MORE:
            self.skip_tags()
        if code & FIXED_COUNT and code & VARIABLE_COUNT:
            raise _damaged(f"field '{name}' has a custom encoding")
        count = self.unsigned(2) if code & FIXED_COUNT else 0 if code & VARIABLE_COUNT else None
        is_struct, member_count = code & TYPE_BITS == STRUCT, display & ~MORE
        # Every value must use up payload, or nested arrays of nothing would never finish.
        if (code & FIXED_COUNT and not count) or (is_struct and not member_count) or depth > DEEPEST_STRUCT:
            raise _damaged(f"field '{name}' is empty or nested too deeply")
        members = tuple(self.field(depth + 1) for _ in range(member_count)) if is_struct else ()
        return Field(name, code & TYPE_BITS, count, members)

    def values(self, fields: tuple[Field, ...]) -> dict[str, Value]:
        return {
            field.name: self.value(field)
            if field.length is None
            else [self.value(field) for _ in range(field.length or self.unsigned(2))]
            for field in fields
        }

    def value(self, field: Field) -> Value:
        if layout := FIXED_SIZE.get(field.type):
            fixed: Value = struct.unpack("<" + layout, self.take(struct.calcsize("<" + layout)))[0]
            return fixed
        if field.type == BYTE_STRING:
            return self.string()
        if field.type == UTF16_STRING:
            return self.string("utf-16-le", width=2)
        if field.type in (COUNTED_STRING, COUNTED_UTF16):
            encoding = "utf-8" if field.type == COUNTED_STRING else "utf-16-le"
            return self.take(self.unsigned(2)).decode(encoding, "replace")
        if field.type in COUNTED_BYTES:
            return self.take(self.unsigned(2))
        if field.type == SID:
            head = self.take(8)
            return head + self.take(4 * head[1])
        if field.type == STRUCT:
            return self.values(field.members)
        raise _damaged(f"field '{field.name}' has the unknown type {field.type}")
