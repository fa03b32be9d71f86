"""Tells a benchmark's own files from those of its libraries, and loads them alike on every side."""

from __future__ import annotations

import sys
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import cache_from_source, module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

INSTALLED = {"site-packages", "dist-packages"}
SOURCE_FOLDERS = ("", "src", "python", "lib")


def is_own(file: str, root: Path) -> bool:
    path = Path(file)
    return root in path.parents and INSTALLED.isdisjoint(path.parts)


def original_of(installed: Path, site: Path, root: Path) -> Path | None:
    """Finds the file of a tree that a build has copied into `site`, unchanged."""
    if site in installed.parents:
        for original in (root / folder / installed.relative_to(site) for folder in SOURCE_FOLDERS):
            if original.is_file() and original.read_bytes() == installed.read_bytes():
                return original
    return None


def import_spec(spec: ModuleSpec | None) -> ModuleType:
    """Imports a module that need not be on the path."""
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    if spec.loader:
        spec.loader.exec_module(module)
    return module


def load_own_code(root: Path, site: Path | None, folder: str) -> None:
    """Keeps the bytecode of a side's own modules in `folder`. Else only the head would find some, and start sooner.

    A module that the side's build installed in `site` gets its code from the tree, so that its lines can be named.
    """
    get_code = SourceFileLoader.get_code

    def get_own_code(loader: SourceFileLoader, name: str) -> Any:
        if site and (original := original_of(Path(loader.path), site, root)):
            loader = SourceFileLoader(name, str(original))
        # uv installs packages without bytecode, and compiling them again in every process takes seconds.
        if not is_own(loader.path, root) and Path(cache_from_source(loader.path)).exists():
            return get_code(loader, name)
        usual = sys.pycache_prefix, sys.dont_write_bytecode
        sys.pycache_prefix, sys.dont_write_bytecode = folder, False
        try:
            return get_code(loader, name)
        finally:
            sys.pycache_prefix, sys.dont_write_bytecode = usual

    setattr(SourceFileLoader, "get_code", get_own_code)  # noqa: B010
