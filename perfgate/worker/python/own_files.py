"""Tells a benchmark's own files from those of its libraries, and notes which it reads."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable

INSTALLED = {"site-packages", "dist-packages"}


def is_own(file: str, root: Path) -> bool:
    path = Path(file)
    return root in path.parents and INSTALLED.isdisjoint(path.parts)


def module_files() -> dict[str, str]:
    """By name, in the order that their imports ended. Asking a lazy module for an attribute would load more."""
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, TypeError):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            found.update({name: file} if isinstance(file, str) else {})
    return found


def installed_modules() -> list[str]:
    return [name for name, file in module_files().items() if not INSTALLED.isdisjoint(Path(file).parts)]


class Watch:
    """An audit hook cannot be removed, so only the first process of each side has one."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._opened: set[str] = set()
        self.sets_variables = False  # Libraries read some as they are imported, so those imports cannot be shared.
        sys.addaudithook(self._hear)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike)):
            self._opened.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
        elif event in ("os.putenv", "os.unsetenv"):
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
                caller = caller.f_back
            is_dotenv = caller.f_globals.get("__name__", "").startswith("dotenv")
            self.sets_variables |= is_dotenv or is_own(caller.f_code.co_filename, self._root)

    def files(self, also: Iterable[str]) -> list[str]:
        found = {*self._opened.copy(), *module_files().values(), *also, *_mapped_files()}
        outside = (file for file in found if INSTALLED.isdisjoint(Path(file).parts))
        return sorted({os.path.abspath(file) for file in outside})  # noqa: PTH100


def _mapped_files() -> list[str]:
    """Native code opens files without telling Python."""
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        return [line[line.index("/") :] for line in lines if "/" in line]
    return []
