"""Calls into a C library, and frees what it hands out."""

from __future__ import annotations

import ctypes
import weakref
from contextlib import ExitStack
from typing import Any, Mapping, Sequence

from ..contract import WorkerError


class Library:
    """A C library's functions as attributes, each bound on first use so that a build may lack the rest."""

    def __init__(self, path: str, prefix: str, prototypes: Mapping[str, Sequence[Any]], fix: str) -> None:
        """Loads the library. A prototype is the result's type, then the arguments'. `fix` is for a missing function."""
        self._path, self._prefix, self._prototypes, self._fix = path, prefix, prototypes, fix
        try:
            self._handle = ctypes.CDLL(path)
        except OSError as error:
            raise WorkerError(
                f"cannot load the library {path}: {error}. Check that it is a shared library built for this machine"
            ) from error

    def exports(self, *names: str) -> bool:
        return all(hasattr(self._handle, self._prefix + name) for name in names)

    def require(self, *names: str, fix: str = "") -> None:
        missing = [self._prefix + name for name in names if not self.exports(name)]
        if missing:
            raise WorkerError(f"{self._path} does not export {', '.join(missing)}. {fix or self._fix}")

    def __getattr__(self, name: str) -> Any:
        if name not in self._prototypes:
            raise AttributeError(name)
        self.require(name)
        function = getattr(self._handle, self._prefix + name)
        function.restype, *function.argtypes = self._prototypes[name]
        setattr(self, name, function)
        return function


def released_with(owner: object) -> ExitStack:
    """Returns a stack of clean-up calls that runs when `owner` is dropped. None of them may refer to `owner`."""
    releases = ExitStack()
    weakref.finalize(owner, releases.close)
    return releases


def keep_alive(releases: ExitStack, value: object) -> None:
    """Holds memory that C points to until everything registered after it is released."""
    releases.callback(lambda: value)


def int_array(values: Sequence[int]) -> ctypes.Array[ctypes.c_int]:
    return (ctypes.c_int * len(values))(*values)


def text_of(value: bytes | None) -> str:
    return (value or b"").decode(errors="replace")
