"""Put on PYTHONPATH for the base's programs, so that they import the base's code and never the head's.

An editable install points into the working tree, by a path entry or by an import hook. Both are
turned to the same place in the base's tree.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any

HEAD = Path(os.environ["PERFGATE_HEAD_TREE"])
OWN = Path(os.environ["PERFGATE_OWN_TREE"])
HERE = Path(__file__).resolve().parent
INSTALLED = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]


def remapped(path: str) -> str:
    """An environment that lies inside the working tree is not part of it."""
    real = Path(path).resolve()
    within = [real, *real.parents]
    if HEAD not in within or OWN in within or "site-packages" in real.parts:
        return path
    if any(HEAD in prefix.parents and prefix in within for prefix in INSTALLED):
        return path
    return str(OWN / real.relative_to(HEAD))


class RemappingFinder:
    @staticmethod
    def find_spec(name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = (each for each in sys.meta_path if each is not RemappingFinder and hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None:
            return None
        places = list(spec.submodule_search_locations or []) or ([spec.origin or ""] if spec.has_location else [])
        folders = [str(Path(remapped(place)).parent) for place in places if place and remapped(place) != place]
        if not folders:
            return spec
        own = PathFinder.find_spec(name, folders)
        if own is None:
            raise ModuleNotFoundError(f"No module named {name!r} in this side's own tree", name=name)
        return own


def run_the_shadowed_sitecustomize() -> None:
    spec = PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


sys.path[:] = [remapped(entry) for entry in sys.path if Path(entry).resolve() != HERE]
if not any(getattr(each, "__name__", "") == RemappingFinder.__name__ for each in sys.meta_path):
    sys.meta_path.insert(0, RemappingFinder)
if __name__ == "sitecustomize":  # A forked worker runs this file by its path, long after start-up.
    run_the_shadowed_sitecustomize()
