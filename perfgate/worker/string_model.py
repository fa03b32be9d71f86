"""An ONNX model that only returns some strings. The numbers are those of the fields in onnx.proto."""

from __future__ import annotations

from typing import Any

STRING, IR_VERSION, OPSET = 8, 7, 13


def constant_strings(array: Any) -> bytes:
    dims = b"".join(_field(1, size) for size in array.shape)
    tensor = dims + _field(2, STRING) + b"".join(_field(6, text.encode()) for text in array.flat) + _field(8, b"in")
    node = _field(1, b"in") + _field(2, b"out") + _field(4, b"Identity")
    output = _field(1, b"out") + _field(2, _field(1, _field(1, STRING)))
    graph = _field(1, node) + _field(2, b"strings") + _field(5, tensor) + _field(12, output)
    return _field(1, IR_VERSION) + _field(7, graph) + _field(8, _field(2, OPSET))


def _field(number: int, value: int | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
