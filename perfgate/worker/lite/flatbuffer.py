"""Reads FlatBuffers tables in place, since a worker may have no flatbuffers package."""

from __future__ import annotations

import struct
from mmap import mmap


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
