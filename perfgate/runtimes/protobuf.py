"""Walks protobuf bytes without copying them, so that a model's weights are never read.

The onnx package would load them all, and may not be installed beside a user's own build of the runtime.
"""

from collections.abc import Iterator
from typing import Any

FIXED_BYTES = {1: 8, 5: 4}  # By wire type.


def fields(data: memoryview) -> Iterator[tuple[int, Any]]:
    """Yields each field's number and value: an int for a varint, else a view of bytes. Raises ValueError if damaged."""
    position, end = 0, len(data)
    while position < end:
        tag, position = _varint(data, position)
        if tag & 7 == 0:
            value, position = _varint(data, position)
            yield tag >> 3, value
            continue
        length, position = _varint(data, position) if tag & 7 == 2 else (FIXED_BYTES.get(tag & 7, end), position)
        if position + length > end:
            raise ValueError("a field runs past the end")
        yield tag >> 3, data[position : position + length]
        position += length


def grouped(data: memoryview) -> dict[int, list[Any]]:
    found: dict[int, list[Any]] = {}
    for number, value in fields(data):
        found.setdefault(number, []).append(value)
    return found


def integers(values: list[Any]) -> list[int]:
    """Decodes a repeated field of signed integers, packed or not."""
    found = []
    for value in values:
        if isinstance(value, int):
            found.append(value)
            continue
        position = 0
        while position < len(value):
            number, position = _varint(value, position)
            found.append(number)
    return [each - (1 << 64) if each >> 63 else each for each in found]


def texts(values: list[Any]) -> list[str]:
    return [str(value, "utf-8", "replace") for value in values]


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[position : position + 10]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, position + shift + 1
    raise ValueError("a number runs past the end")
