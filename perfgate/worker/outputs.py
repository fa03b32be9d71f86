"""Saves what a run returned as named arrays, for the gate to compare."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from numbers import Number
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Iterator

import numpy as np

from .contract import Saved

MAX_ARRAYS = 2000
MAX_DEPTH = 12
MAX_STREAMED_BYTES = 256 << 20


class Items:
    """A stream's items, copied as they come since it may reuse their memory."""

    def __init__(self) -> None:
        self.kept: list[Any] = []
        self._bytes = 0

    def add(self, item: Any) -> None:
        if self._bytes > MAX_STREAMED_BYTES:
            return
        parts = {name: None if array is None else array.copy() for name, array, _ in _leaves("", item, 0)}
        self._bytes += sum(array.nbytes + 100 for array in parts.values() if array is not None)
        self.kept.append(parts[""] if list(parts) == [""] else {name.lstrip("."): each for name, each in parts.items()})


def save(value: Any, folder: Path) -> list[Saved]:
    """Saves each array in a value and returns its entry. One that cannot be compared has no file."""
    saved: list[Saved] = []
    for name, array, dtype in _leaves("", value, 0):
        if len(saved) == MAX_ARRAYS:
            return [*saved, {"name": "all further outputs", "dtype": "many", "file": None}]
        file = None if array is None else str(folder / f"{len(saved)}.npy")
        if file and array is not None:
            np.save(file, np.asarray(array, order="C"), allow_pickle=False)
        saved.append({"name": name.lstrip(".") or "output", "dtype": dtype, "file": file})
    return saved


def _leaves(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any, str]]:
    if value is None:
        return
    if (array := _as_array(value)) is not None:
        own = str(getattr(value, "dtype", "")).rpartition(".")[2]
        yield name, array, "string" if array.dtype.kind in "US" else own if "float" in own else array.dtype.name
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


def _as_array(value: Any, depth: int = 0) -> Any:
    """Converts a value to an array, or returns None for a mixed container or an object without numbers or text."""
    if isinstance(value, (bytes, bytearray)):
        return np.frombuffer(value, np.uint8)
    if isinstance(value, list) and value and depth < MAX_DEPTH:
        parts: list[Any] = [_as_array(list(part) if type(part) is tuple else part, depth + 1) for part in value]
        if all(part is not None and part.dtype.kind == "U" and not part.shape for part in parts):
            return np.array(parts)
        is_even = all(
            part is not None and (part.shape, part.dtype) == (parts[0].shape, parts[0].dtype) for part in parts
        )
        return np.stack(parts) if is_even and parts[0].size <= 4096 else None
    try:
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        elif hasattr(value, "numpy") and not hasattr(value, "__array__"):
            value = value.numpy()
        if not (isinstance(value, (Number, str)) or hasattr(value, "__array__")):
            return None
        array = np.asarray(value.numpy() if hasattr(value, "detach") else value)
        if array.dtype.kind == "O" and all(isinstance(each, (str, bytes)) for each in array.flat):
            return array.astype(str)
        return array if array.dtype.kind in "biufcUS" else array.astype(np.float32)
    except Exception:  # It only looked like an array.
        return None
