"""Hashes the Python code that a call runs, so that two sides can tell whether they run the same."""

from __future__ import annotations

import hashlib
from cProfile import Profile
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, Callable

from ..python.own_files import is_own

_is_own = lru_cache(None)(is_own)


def code_run_by(call: Callable[[], object], root: Path) -> str:
    """Makes a call, and hashes the tree's own functions that its thread called, with their counts."""
    with Profile(subcalls=False, builtins=False) as profile:
        call()
    entries: list[Any] = [entry for entry in profile.getstats() if isinstance(entry.code, CodeType)]
    called = (f"{each.callcount} {_described(each.code)}" for each in entries if _is_own(each.code.co_filename, root))
    return hashlib.sha256(ascii(sorted(called)).encode()).hexdigest()


def _described(code: CodeType) -> str:
    """Leaves out its file and its line numbers, which an edit elsewhere moves."""
    constants = [each for each in code.co_consts if not isinstance(each, CodeType)]
    return repr([code.co_name, code.co_code, code.co_names, constants])
