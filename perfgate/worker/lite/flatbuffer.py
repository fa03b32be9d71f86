"""Reads FlatBuffers tables in place and gives them a new root, since a worker may have no flatbuffers package."""

from __future__ import annotations

import struct
from mmap import mmap
from typing import Any, NamedTuple

ALIGNMENT = 64  # At least that of anything in the old bytes, which must keep theirs.


class Table:
    """A FlatBuffers table, whose fields are read by position in the schema. An absent one is zero or empty."""

    def __init__(self, data: mmap, pointer: int = 0) -> None:
        """Opens the table whose offset is stored at `pointer`. The root's is at 0."""
        self._data = data
        self.start = self._follow(pointer)

    def number(self, field: int, code: str) -> int:
        """Reads a number. `code` is the struct module's letter for the field's type."""
        position = self.position(field)
        return self._read(code, position) if position else 0

    def count(self, field: int) -> int:
        return self._vector(field)[1]

    def integers(self, field: int) -> tuple[int, ...]:
        first, count = self._vector(field)
        return struct.unpack_from(f"<{count}i", self._data, first)

    def text(self, field: int) -> str:
        first, count = self._vector(field)
        return self._data[first : first + count].decode(errors="replace")

    def table(self, field: int, index: int) -> Table:
        first, count = self._vector(field)
        return Table(self._data, first + 4 * range(count)[index])

    def tables(self, field: int) -> list[Table]:
        return [self.table(field, index) for index in range(self.count(field))]

    def target(self, field: int) -> int:
        """Returns where a field's table, vector or text starts, or 0. A vector starts with its length."""
        position = self.position(field)
        return self._follow(position) if position else 0

    def position(self, field: int) -> int:
        """Returns where the field itself is stored, or 0."""
        vtable = self.start - self._read("i", self.start)
        entry = 4 + 2 * field
        offset = self._read("H", vtable + entry) if entry < self._read("H", vtable) else 0
        return self.start + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        start = self.target(field)
        return (start + 4, self._read("I", start)) if start else (0, 0)

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _read(self, code: str, position: int) -> int:
        return int(struct.unpack_from("<" + code, self._data, position)[0])


class Old(NamedTuple):
    """A table, vector or text in the old bytes."""

    start: int


def prefix_for(root: dict[int, Any], identifier: bytes) -> bytes:
    """Encodes a new root from dicts (tables by field position), lists (vectors), `Old`s and 32-bit ints.

    Offsets only point forwards, so it must go in front of the old bytes.
    """
    data = bytearray(4) + identifier
    waiting: list[tuple[int, Any]] = [(0, root)]
    old: list[tuple[int, Old]] = []
    while waiting:
        slot, value = waiting.pop()
        if isinstance(value, int):
            struct.pack_into("<i", data, slot, value)
        elif isinstance(value, Old):
            old.append((slot, value))
        else:
            is_table = isinstance(value, dict)
            members = list(value.values()) if is_table else value
            vtable = _vtable(list(value)) if is_table else b""
            start = len(data) + len(vtable)
            # A table starts with the distance back to its vtable, and a vector with its length.
            data += vtable + struct.pack("<i", len(vtable) if is_table else len(members)) + bytes(4 * len(members))
            struct.pack_into("<I", data, slot, start - slot)
            waiting += [(start + 4 * place, member) for place, member in enumerate(members, 1)]
    data += bytes(-len(data) % ALIGNMENT)
    for slot, value in old:
        struct.pack_into("<I", data, slot, len(data) + value.start - slot)
    return bytes(data)


def _vtable(fields: list[int]) -> bytes:
    offsets = [4 + 4 * fields.index(field) if field in fields else 0 for field in range(max(fields) + 1)]
    vtable = struct.pack(f"<{2 + len(offsets)}H", 4 + 2 * len(offsets), 4 + 4 * len(fields), *offsets)
    return vtable + bytes(-len(vtable) % 4)
