"""Hashes the Python code that a call runs, so that two sides can tell whether they run the same."""

from __future__ import annotations

import hashlib
import sys
from cProfile import Profile
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Callable

from ..python.own_files import is_own
from ..usage import file_of

_is_own = lru_cache(None)(is_own)


def code_run_by(call: Callable[[], object], root: Path) -> str:
    """Makes a call, and hashes the tree's own functions that its thread called, with their counts."""
    with Profile(subcalls=False, builtins=False) as profile:
        call()
    entries: list[Any] = [entry for entry in profile.getstats() if isinstance(entry.code, CodeType)]
    own = (entry for entry in entries if _is_own(entry.code.co_filename, root))
    called = sorted(f"{entry.callcount} {_described(entry.code, root)}" for entry in own)
    return hashlib.sha256(ascii(called).encode()).hexdigest()


def _described(code: CodeType, root: Path) -> str:
    """Includes the functions that it names, as a later call may reach one that this call did not."""
    functions = (f"{name}()" for name in code.co_names if not name.startswith("__"))
    return repr([_text_of(code), list(map(_meanings(root).get, (code.co_name, *code.co_names, *functions)))])


def _text_of(code: CodeType) -> str:
    """Leaves out its file and its line numbers, which an edit elsewhere moves."""
    constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
    return repr([code.co_name, code.co_code, code.co_names, constants])


@lru_cache(None)
def _meanings(root: Path) -> dict[str, list[str]]:
    """Describes each name in the tree's modules and classes, so that a changed number or decorator shows."""
    modules = [module for module in list(sys.modules.values()) if _is_own(file_of(module) or "", root)]
    classes = [value for module in modules for value in vars(module).values() if issubclass(type(value), type)]
    found: dict[str, set[str]] = {}
    for name, value in (item for owner in (*modules, *classes) for item in vars(owner).items()):
        found.setdefault(name, set()).add(repr(value) if type(value) in (bool, int, float) else type(value).__name__)
        if type(value) is FunctionType:
            found.setdefault(f"{name}()", set()).add(_text_of(value.__code__))
    return {name: sorted(meanings) for name, meanings in found.items()}
