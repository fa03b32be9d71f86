"""What identifies a suite's case on both sides and in every process: its name, its source and what it runs."""

from __future__ import annotations

import hashlib
import inspect
import os
import re
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from cProfile import Profile
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, Callable, Iterable

from ..contract import Entry
from ..python.own_files import is_own
from ..usage import file_of, is_a_probe

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
NO_SETTING = re.compile(r"__|(test|bench|time|peakmem|mem|track|pytestmark)", re.IGNORECASE)
_is_own = lru_cache(None)(is_own)


def stable_labels(labels: Iterable[str], root: Path) -> list[str]:
    """Takes addresses and a side's own folders out of parameters' labels, and numbers those that then look alike."""
    folders = "|".join(re.escape(f"{each}{os.sep}") for each in (root, tempfile.gettempdir()))
    plain = [ADDRESS.sub("", re.sub(folders, "", each)) for each in labels]
    counts = Counter(plain)
    return [f"{each} ({plain[:n].count(each)})" if counts[each] > 1 else each for n, each in enumerate(plain)]


def entry_of(function: Any, parameters: str, owner: type | None, setups: Iterable[Any] = ()) -> Entry:
    """Describes a benchmark's code, its parameters and what sets it up, but not its place. Only a probe needs that."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if not (code and is_a_probe()):
        return Entry()
    members = [getattr(owner, name, None) for name in (dir(owner) if owner else ()) if not NO_SETTING.match(name)]
    facts = [_facts(each) for each in (function, parameters, *members, *setups)]
    words = re.findall(r"[^\W_]+", f"{owner.__name__ if owner else ''} {_source_of(code)} {parameters}")
    return Entry(signature=hashlib.sha256(repr(facts).encode()).hexdigest()[:16], words=sorted(set(words)))


def names_in(code: object) -> set[str]:
    """Lists the globals and attributes that a function's code and that of its inner functions use."""
    return set(code.co_names).union(*map(names_in, code.co_consts)) if isinstance(code, CodeType) else set()


@lru_cache(None)
def _source_of(code: CodeType) -> str:
    with suppress(OSError):
        return inspect.getsource(code)
    return ""


def _facts(value: Any) -> object:
    code = getattr(inspect.unwrap(value), "__code__", None) if callable(value) else value
    if isinstance(code, CodeType):
        constants = [_facts(each) for each in code.co_consts if "<locals>" not in str(each)]
        return code.co_code, code.co_names, code.co_varnames[: code.co_argcount], constants
    if isinstance(value, (list, tuple)):
        return [_facts(each) for each in value]
    return repr(value) if isinstance(value, (str, bytes, int, float)) else type(value).__name__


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
