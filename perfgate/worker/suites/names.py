"""What identifies a suite's case on both sides and in every process."""

from __future__ import annotations

import hashlib
import inspect
import os
import re
import tempfile
from collections import Counter
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from types import CodeType
from typing import Any, Iterable

from ..contract import Entry
from ..usage import is_a_probe

ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
NO_SETTING = re.compile(r"__|(test|bench|time|peakmem|mem|track|pytestmark)", re.IGNORECASE)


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
