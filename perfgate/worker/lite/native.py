"""Calls into a C library, and frees what it hands out."""

from __future__ import annotations

import ctypes
import weakref
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable, Mapping, Sequence

from ..contract import WorkerError


class Library:
    """A C library's functions as attributes, each looked up on use so that a build may lack the rest.

    Every argument must be a pointer or an integer. The supported platforms pass either as one word.
    """

    def __init__(self, path: str, prefix: str, fix: str, results: Mapping[str, Any]) -> None:
        """Loads the library. `fix` is for a missing function, and `results` has each result's type that is not int."""
        self._path, self._prefix, self._fix, self._results = path, prefix, fix, results
        try:
            self._handle = ctypes.CDLL(path)
        except OSError as error:
            advice = "Check that it is a shared library built for this machine"
            raise WorkerError(f"cannot load the library {path}: {error}. {advice}") from error

    def exports(self, name: str) -> bool:
        return hasattr(self._handle, self._prefix + name)

    def require(self, *names: str, fix: str = "") -> None:
        missing = [self._prefix + name for name in names if not self.exports(name)]
        if missing:
            raise WorkerError(f"{self._path} does not export {', '.join(missing)}. {fix or self._fix}")

    def bind(self, name: str, *arguments: Any) -> Callable[[], Any]:
        """Prepares a call, so that making it costs as little as it can."""
        self.require(name)
        function = getattr(self._handle, self._prefix + name)
        function.restype = self._results.get(name, ctypes.c_int)
        function.argtypes = [ctypes.c_void_p] * len(arguments)
        return partial(function, *arguments)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *arguments: self.bind(name, *arguments)()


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
