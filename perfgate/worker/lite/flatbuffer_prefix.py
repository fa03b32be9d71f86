"""Gives a FlatBuffer a new root. Offsets only point forwards, so the new tables go in front of the old bytes."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple

ALIGNMENT = 64  # At least that of anything in the old bytes, which must keep theirs.


class Old(NamedTuple):
    """A table, vector or text in the old bytes."""

    start: int


def prefix_for(root: dict[int, Any], identifier: bytes) -> bytes:
    """Encodes a new root from dicts (tables by field position), lists (vectors), `Old`s and 32-bit ints."""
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
