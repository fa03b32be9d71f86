"""Tells a benchmark's own files from those of its libraries, and notes which it reads."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from importlib.util import source_from_cache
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
        self._root, self._pid = root, os.getpid()
        self._opened: set[str] = set()
        self._by_forks = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.sets_variables = False  # Libraries read some as they are imported, so those imports cannot be shared.
        sys.addaudithook(self._hear)

    def _note(self, name: object) -> None:
        if isinstance(name, (str, bytes, os.PathLike)):
            file = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if file not in self._opened and os.getpid() != self._pid:
                self._by_forks.write(os.fsencode(file) + b"\0")
            self._opened.add(file)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect", "ctypes.dlopen"):
            self._note(arguments[0])
        elif event in ("subprocess.Popen", "os.system"):
            command = arguments[1 if event == "subprocess.Popen" else 0]
            for part in command if isinstance(command, (list, tuple)) else [command]:
                for word in os.fsdecode(part).split():
                    self._note(word)
        elif event in ("os.putenv", "os.unsetenv"):
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
                caller = caller.f_back
            is_dotenv = caller.f_globals.get("__name__", "").startswith("dotenv")
            self.sets_variables |= is_dotenv or is_own(caller.f_code.co_filename, self._root)

    def files(self, also: Iterable[str]) -> list[str]:
        self._by_forks.seek(0)
        found = {*self._opened.copy(), *module_files().values(), *also, *_held_files()}
        found.update(os.fsdecode(self._by_forks.read()).split("\0"))
        found.update([_source_of(file) for file in found if file.endswith(".pyc")])
        outside = (file for file in found if INSTALLED.isdisjoint(Path(file).parts))
        return sorted({os.path.abspath(file) for file in outside})  # noqa: PTH100


def _source_of(compiled: str) -> str:
    with suppress(ValueError):
        return source_from_cache(compiled)
    return compiled


def _held_files() -> list[str]:
    """Native code opens files without telling Python. On Linux, those that it still holds can be seen."""
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        mapped = [line[line.index("/") :] for line in lines if "/" in line]
        return mapped + [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    return []
