"""Decodes TraceLogging events, each of which carries the schema of its own payload.

ONNX Runtime logs only numbers and strings. An event with an array or a struct is a ValueError, like a damaged one.
"""

import struct
from functools import lru_cache

Value = int | float | str | bytes

MORE = 0x80
UTF16_STRING, BYTE_STRING = 1, 2
COUNTED_STRINGS = {22: "utf-16-le", 23: "utf-8"}
FIXED_SIZE = {
    **dict(zip(range(3, 13), "bBhHiIqQfd", strict=True)),
    13: "I",  # bool32
    15: "16s",  # GUID
    17: "Q",  # FILETIME
    18: "16s",  # SYSTEMTIME
    20: "I",  # hex32
    21: "Q",  # hex64
}


@lru_cache(maxsize=256)
def event_name(schema: bytes) -> str:
    return Cursor(schema).event_name()


def decode(schema: bytes, payload: bytes) -> dict[str, Value]:
    """Decodes an event's payload into values by field name. A GUID or SYSTEMTIME stays bytes."""
    cursor = Cursor(payload)
    return {name: cursor.value(code) for name, code in _field_types(schema)}


@lru_cache(maxsize=256)
def _field_types(schema: bytes) -> list[tuple[str, int]]:
    cursor = Cursor(schema)
    cursor.event_name()
    fields = []
    while cursor.position < len(schema):
        fields.append((cursor.string(), cursor.tagged_byte()))
    return fields


class Cursor:
    """Reads values one after another from some bytes."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.position = 0

    def take(self, size: int) -> bytes:
        self.position += size
        if self.position > len(self.data):
            raise ValueError("it ends in the middle of a field")
        return self.data[self.position - size : self.position]

    def unsigned(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def string(self, encoding: str = "utf-8", width: int = 1) -> str:
        end = self.data.index(bytes(width), self.position)
        while (end - self.position) % width:
            end = self.data.index(bytes(width), end + 1)
        return self.take(end + width - self.position)[:-width].decode(encoding, "replace")

    def tagged_byte(self) -> int:
        """Reads seven bits, and skips the display format and the tags that may follow them."""
        first = last = self.unsigned(1)
        while last & MORE:
            last = self.unsigned(1)
        return first & ~MORE

    def event_name(self) -> str:
        self.take(2)  # The schema's length, which the container gives too.
        self.tagged_byte()
        return self.string()

    def value(self, code: int) -> Value:
        if code == BYTE_STRING:
            return self.string()
        if code == UTF16_STRING:
            return self.string("utf-16-le", width=2)
        if code in COUNTED_STRINGS:
            return self.take(self.unsigned(2)).decode(COUNTED_STRINGS[code], "replace")
        if code not in FIXED_SIZE:
            raise ValueError(f"a field has the unknown type {code}")
        layout = "<" + FIXED_SIZE[code]
        value: Value = struct.unpack(layout, self.take(struct.calcsize(layout)))[0]
        return value
