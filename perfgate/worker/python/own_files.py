"""Tells a benchmark's own files from those of its libraries, and notes which it reads."""

from __future__ import annotations

import os
import sys
import tempfile
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from importlib.util import source_from_cache
from pathlib import Path
from typing import Any, Iterable

from ..held_files import held_files

INSTALLED = {"site-packages", "dist-packages"}
SOURCE_FOLDERS = ("", "src", "python", "lib")


def is_own(file: str, root: Path) -> bool:
    path = Path(file)
    return root in path.parents and INSTALLED.isdisjoint(path.parts)


def is_local(host: str) -> bool:
    return host in ("localhost", "::1", "0.0.0.0", "") or host.startswith(("127.", "::ffff:127."))


def module_files() -> dict[str, str]:
    """By name, in the order that their imports ended. Asking a lazy module for an attribute would load more."""
    found = {}
    for name, module in list(sys.modules.items()):
        with suppress(AttributeError, TypeError):
            file = object.__getattribute__(module, "__dict__").get("__file__")
            found.update({name: file} if isinstance(file, str) else {})
    return found


def original_of(installed: Path, site: Path, root: Path) -> Path | None:
    """Finds the file of a tree that a build has copied into `site`, unchanged."""
    if site in installed.parents:
        for original in (root / folder / installed.relative_to(site) for folder in SOURCE_FOLDERS):
            if original.is_file() and original.read_bytes() == installed.read_bytes():
                return original
    return None


def load_own_code(root: Path, site: Path | None, folder: str) -> None:
    """Keeps the bytecode of a side's own modules in `folder`. Else only the head would find some, and start sooner.

    A module that the side's build installed in `site` gets its code from the tree, so that its lines can be named.
    """
    get_code = SourceFileLoader.get_code

    def get_own_code(loader: SourceFileLoader, name: str) -> Any:
        if site and (original := original_of(Path(loader.path), site, root)):
            loader = SourceFileLoader(name, str(original))
        if not is_own(loader.path, root):
            return get_code(loader, name)
        usual = sys.pycache_prefix, sys.dont_write_bytecode
        sys.pycache_prefix, sys.dont_write_bytecode = folder, False
        try:
            return get_code(loader, name)
        finally:
            sys.pycache_prefix, sys.dont_write_bytecode = usual

    setattr(SourceFileLoader, "get_code", get_own_code)  # noqa: B010


class Watch:
    """An audit hook cannot be removed, so only the first process of each side has one."""

    def __init__(self, root: Path) -> None:
        self._root, self._pid = root, os.getpid()
        self._opened: set[str] = set()
        self._written: set[str] = set()
        self._imported_before = set(sys.modules)
        self._by_forks = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.ports: set[int] = set()  # Those that it has connected to.
        self.sets_variables = False  # Libraries read some as they are imported, so those imports cannot be shared.
        sys.addaudithook(self._hear)

    def _note(self, name: object) -> None:
        if isinstance(name, (str, bytes, os.PathLike)):
            file = os.path.abspath(os.fsdecode(name))  # noqa: PTH100
            if file not in self._opened and os.getpid() != self._pid:
                self._by_forks.write(os.fsencode(file) + b"\0")
            self._opened.add(file)

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & os.O_WRONLY and isinstance(arguments[0], (str, bytes, os.PathLike)):
            self._written.add(os.path.abspath(os.fsdecode(arguments[0])))  # noqa: PTH100
        elif event in ("open", "sqlite3.connect", "ctypes.dlopen"):
            self._note(arguments[0])
        elif event in ("subprocess.Popen", "os.system"):
            command = arguments[1 if event == "subprocess.Popen" else 0]
            for part in command if isinstance(command, (list, tuple)) else [command]:
                for word in os.fsdecode(part).split():
                    self._note(word)
        elif event == "socket.connect" and isinstance(arguments[1], tuple) and is_local(str(arguments[1][0])):
            self.ports.add(arguments[1][1])
        elif event in ("os.putenv", "os.unsetenv"):
            caller = sys._getframe(1)
            while caller.f_back and caller.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
                caller = caller.f_back
            is_dotenv = caller.f_globals.get("__name__", "").startswith("dotenv")
            self.sets_variables |= is_dotenv or is_own(caller.f_code.co_filename, self._root)

    def usage(self, also_read: Iterable[str]) -> dict[str, Any]:
        self._by_forks.seek(0)
        modules = {name: file for name, file in module_files().items() if name not in self._imported_before}
        found = {*self._opened.copy(), *modules.values(), *also_read, *held_files()}
        found.update(filter(None, os.fsdecode(self._by_forks.read()).split("\0")))
        found.update([_source_of(file) for file in found if file.endswith(".pyc")])
        read = sorted({os.path.abspath(file) for file in found})  # noqa: PTH100
        missed = getattr(getattr(sys, "perfgate_side", None), "missed", ())
        return {"read": read, "written": sorted(self._written.copy()), "modules": modules, "missed": sorted(missed)}


def _source_of(compiled: str) -> str:
    with suppress(ValueError):
        return source_from_cache(compiled)
    return compiled
