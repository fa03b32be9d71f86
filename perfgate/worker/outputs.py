"""Saves what a run returned as named arrays, for the gate to compare. It needs no numpy, which a project may lack."""

from __future__ import annotations

import dataclasses
import struct
from collections import OrderedDict
from collections.abc import Mapping
from io import BytesIO
from itertools import islice
from numbers import Number
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Iterator, NamedTuple

from .contract import Saved

MAX_ARRAYS = 2000
MAX_DEPTH = 12
MAX_STREAMED_BYTES = 256 << 20
MAX_STACKED_BYTES = 1 << 14  # Of each of a list's parts.
UNCOMPARABLE = memoryview(b"")  # Stands for an output that was not read. It is no array, and has no pickle.
ARRAY_LIBRARIES = ("numpy", "torch", "jax", "jaxlib", "tensorflow")
TYPE_NAMES = {"i": "int", "u": "uint", "f": "float", "c": "complex"}


class Array(NamedTuple):
    """An array's elements in C order, with their type as numpy spells it."""

    descr: str
    shape: tuple[int, ...]
    data: Any  # A buffer of bytes.

    @property
    def type_name(self) -> str:
        kind = self.descr[1]
        if kind in TYPE_NAMES:
            return f"{TYPE_NAMES[kind]}{8 * int(self.descr[2:])}"
        return "bool" if kind == "b" else "string"

    def write(self, file: Path) -> None:
        """Writes it in the .npy format."""
        header = repr({"descr": self.descr, "fortran_order": False, "shape": self.shape}).encode().ljust(501) + b"\n"
        with file.open("wb") as stream:
            stream.writelines([b"\x93NUMPY\x01\x00", struct.pack("<H", len(header)), header, self.data])


class Items:
    """A stream's items, copied as they come since it may reuse their memory."""

    def __init__(self) -> None:
        self.kept: list[Any] = []
        self.outputs: dict[str, Any] = {"items": self.kept}
        self._bytes = 0

    def add(self, item: Any) -> None:
        if self._bytes > MAX_STREAMED_BYTES:
            self.outputs["later items"] = UNCOMPARABLE
            return
        parts = {name: array and array._replace(data=bytes(array.data)) for name, array, _ in _leaves("", item, 0)}
        self._bytes += sum(len(array.data) + 100 for array in parts.values() if array)
        self.kept.append(parts[""] if list(parts) == [""] else {name.lstrip("."): each for name, each in parts.items()})


def save(value: Any, folder: Path) -> list[Saved]:
    """Saves each array in a value and returns its entry. One that cannot be compared has no file."""
    saved: list[Saved] = []
    for name, array, dtype in _leaves("", value, 0):
        if len(saved) == MAX_ARRAYS:
            return [*saved, {"name": "all further outputs", "dtype": "many", "file": None}]
        file = None if array is None else str(folder / f"{len(saved)}.npy")
        if file and array:
            array.write(Path(file))
        saved.append({"name": name.lstrip(".") or "output", "dtype": dtype, "file": file})
    return saved


def without_loss(value: Any) -> Any:
    """Prepares a value so that saving loses nothing. What is no number, text or array becomes text or a hash."""
    found = _plain(value, 0)
    is_too_large = next(islice(_leaves("", found, 0), MAX_ARRAYS, None), None)
    return _digest(found) if is_too_large else found


def _plain(value: Any, depth: int) -> Any:
    kind = type(value)
    if value is None:
        return "<None>" if depth else None
    is_an_array = kind.__module__.partition(".")[0] in ARRAY_LIBRARIES and kind.__name__ != "MaskedArray"
    holds_dates = "64[" in str(getattr(value, "dtype", ""))
    if kind in (bool, int, float, complex, str, bytes) or (is_an_array and not holds_dates):
        return value
    if isinstance(value, (set, frozenset)):
        return sorted(map(repr, value)) or repr(value)
    if depth + 1 >= MAX_DEPTH or not (parts := _parts(value)):
        text = repr(value)
        return _digest(value) if " at 0x" in text or "..." in text else f"<{text}>"
    if isinstance(value, (list, tuple)):
        return [_plain(part, depth + 1) for part in value]
    order = {"<order>": list(map(repr, value))} if isinstance(value, OrderedDict) else {}
    return {**{step.lstrip("."): _plain(part, depth + 1) for step, part in parts}, **order}


def _digest(value: Any) -> Any:
    """Returns a hash of a value's content, or the value itself if it cannot be pickled."""
    import hashlib
    import pickle

    pickler = pickle.Pickler(content := BytesIO())
    pickler.fast = True  # Otherwise it would matter which parts are one object.
    try:
        pickler.dump(value)
    except Exception:
        return value
    return hashlib.sha256(content.getvalue()).hexdigest()


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Array | None, str]]:
    if value is None:
        return
    if (array := _as_array(value)) is not None:
        own = str(getattr(value, "dtype", "")).rpartition(".")[2]
        yield name, array, own if "float" in own else array.type_name
    elif depth < MAX_DEPTH and (parts := _parts(value)) is not None:
        for step, part in parts:
            yield from _leaves(name + step, part, depth + 1)
    else:
        yield name, None, type(value).__name__


def _parts(value: Any) -> list[tuple[str, Any]] | None:
    if isinstance(value, Mapping):
        return [(f".{key}" if isinstance(key, str) else f"[{key!r}]", part) for key, part in value.items()]
    if isinstance(value, SimpleNamespace) or hasattr(value, "model_dump"):
        return _parts(vars(value))
    if dataclasses.is_dataclass(value):
        return [(f".{field.name}", getattr(value, field.name, None)) for field in dataclasses.fields(value)]
    if hasattr(value, "_asdict"):
        return _parts(value._asdict())
    if isinstance(value, (set, frozenset)):
        return [("", sorted(map(str, value)))]
    return [(f"[{n}]", part) for n, part in enumerate(value)] if isinstance(value, (list, tuple)) else None


def _as_array(value: Any, depth: int = 0) -> Array | None:
    """Converts a value to an array, or returns None for a mixed container or an object without numbers or text."""
    if isinstance(value, list) and value and depth < MAX_DEPTH:
        return _stacked([_as_array(list(part) if type(part) is tuple else part, depth + 1) for part in value])
    try:
        is_of_a_library = any(hasattr(value, name) for name in ("__array__", "numpy"))
        return _of_a_library(value) if is_of_a_library else _of_a_plain_value(value)
    except Exception:  # It only looked like an array.
        return None


def _of_a_plain_value(value: Any) -> Array | None:
    if isinstance(value, (bytes, bytearray)):
        return Array("|u1", (len(value),), value)
    if isinstance(value, int) and abs(value) >= 2**63:  # As text, it keeps every digit.
        value = hex(value)
    if isinstance(value, str):
        return Array(f"<U{len(value) or 1}", (), (value or "\0").encode("utf-32-le", "surrogatepass"))
    if isinstance(value, bool):
        return Array("|b1", (), struct.pack("?", value))
    if isinstance(value, int):
        return Array("<i8", (), struct.pack("<q", value))
    if isinstance(value, complex):
        return Array("<c16", (), struct.pack("<dd", value.real, value.imag))
    if isinstance(value, Number):
        return Array("<f8", (), struct.pack("<d", value))
    return value if isinstance(value, Array) else None


def _of_a_library(value: Any) -> Array:
    import numpy as np

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    array = np.asarray(value if hasattr(value, "__array__") else value.numpy())
    if array.dtype.kind == "O" and all(isinstance(each, (str, bytes)) for each in array.flat):
        array = array.astype(str)
    if array.dtype.kind not in "biufcUS":
        array = array.astype(np.float32)
    return Array(array.dtype.str, array.shape, array.ravel().view(np.uint8).data)


def _stacked(found: list[Array | None]) -> Array | None:
    """Makes one array of parts that are alike. Texts are padded to the longest."""
    parts = list(filter(None, found))
    if len(parts) < len(found):
        return None
    if all(part.descr[1] == "U" and not part.shape for part in parts):
        width = max(len(part.data) for part in parts)
        return Array(f"<U{width // 4}", (len(parts),), b"".join(bytes(part.data).ljust(width, b"\0") for part in parts))
    first = parts[0]
    if len(first.data) > MAX_STACKED_BYTES or any(part[:2] != first[:2] for part in parts):
        return None
    return Array(first.descr, (len(parts), *first.shape), b"".join(part.data for part in parts))
