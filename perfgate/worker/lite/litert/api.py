"""The part of LiteRT's C API that perfgate calls, from the library in the ai-edge-litert wheel."""

from __future__ import annotations

import re
import sys
from ctypes import CFUNCTYPE, Structure, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from functools import lru_cache
from pathlib import Path
from typing import Any

import ai_edge_litert

from ...contract import WorkerError
from ..native import Library

VERSION = f"ai-edge-litert {getattr(ai_edge_litert, '__version__', 'of unknown version')}"
# Earlier ones take other arguments under the same names, and keep only 2,048 events.
OLDEST = (2, 2)
MAX_RANK = 8


class StatusError(Exception):
    """The C API cannot do what was asked. A call gives no more than a number; the words go to LiteRT's log."""


class EnvironmentOption(Structure):
    class Value(Structure):
        _fields_ = (("type", c_int), ("integer", c_int64))

    _fields_ = (("tag", c_int), ("value", Value))


class Layout(Structure):
    _fields_ = (
        # Two bit fields. Since 2.2 they have one type, so MSVC too packs them into one word.
        ("rank_and_flags", c_uint32),
        ("dimensions", c_int * MAX_RANK),
        ("strides", c_uint32 * MAX_RANK),
    )


class TensorType(Structure):
    _fields_ = (("element_type", c_int), ("layout", Layout))


class Event(Structure):
    _fields_ = (
        ("tag", c_char_p),
        ("type", c_int),
        ("start_us", c_uint64),
        ("elapsed_us", c_uint64),
        ("memory", c_size_t * 6),
        ("index", c_uint64),
        ("subgraph", c_uint64),
        ("source", c_int),
    )


Destructor = CFUNCTYPE(None, c_void_p)


@lru_cache(maxsize=None)
def library() -> Library:
    fix = "Install a supported version: pip install --upgrade 'ai-edge-litert>={}.{}'".format(*OLDEST)
    if tuple(map(int, re.findall(r"\d+", VERSION)[:2])) < OLDEST:
        raise WorkerError(f"{VERSION} is too old for perfgate to profile. {fix}")
    suffix = {"win32": "dll", "darwin": "dylib"}.get(sys.platform, "so")
    path = next(Path(ai_edge_litert.__file__).parent.glob(f"*LiteRt.{suffix}"), None)
    if path is None:
        raise WorkerError(f"{VERSION} came without libLiteRt.{suffix}. {fix}")
    return Library(str(path), "LiteRt", fix, results={})


def call(name: str, *arguments: Any) -> None:
    status = library().bind(name, *arguments)()
    if status:
        raise StatusError(f"LiteRt{name} gave status {status}")


def get(name: str, *arguments: Any, result: Any = c_void_p) -> Any:
    """Calls a function that gives its result through its last argument."""
    value = result()
    call(name, *arguments, byref(value))
    return value
