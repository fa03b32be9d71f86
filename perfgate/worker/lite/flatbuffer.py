"""Reads FlatBuffers tables in place, since a worker may have no flatbuffers package."""

from __future__ import annotations

import struct
from mmap import mmap


class Table:
    """Fields are asked for by their position in the schema. An absent one reads as zero or empty."""

    def __init__(self, data: mmap, pointer: int = 0) -> None:
        """`pointer` is where the table's offset is stored; the root's is at 0."""
        self._data = data
        self._start = self._follow(pointer)

    def number(self, field: int, code: str) -> int:
        """`code` is the struct module's letter for the field's type."""
        position = self._position(field)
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

    def _position(self, field: int) -> int:
        vtable = self._start - self._read("i", self._start)
        entry = 4 + 2 * field
        offset = self._read("H", vtable + entry) if entry < self._read("H", vtable) else 0
        return self._start + offset if offset else 0

    def _vector(self, field: int) -> tuple[int, int]:
        position = self._position(field)
        if not position:
            return 0, 0
        start = self._follow(position)
        return start + 4, self._read("I", start)

    def _follow(self, pointer: int) -> int:
        return pointer + self._read("I", pointer)

    def _read(self, code: str, position: int) -> int:
        return int(struct.unpack_from("<" + code, self._data, position)[0])
