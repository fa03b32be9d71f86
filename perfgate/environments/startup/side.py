"""Runs at the start of every Python of one side, so that it imports that side's code and packages alone.

A copy of this file is written for each side, with a call of `enter` at its end. It imports little, to start quickly.
"""

from __future__ import annotations

import atexit
import os
import site
import sys
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG_VARIABLE = "PERFGATE_USAGE"
MAX_CAUSES = 10


def is_within(path: str, folder: str) -> bool:
    return os.path.normcase(path + os.sep).startswith(os.path.normcase(folder.rstrip(os.sep) + os.sep))


class SideFinder:
    """Corrects what the other finders find, where that is the head's code or an installed copy of the repository's."""

    def __init__(self, side: dict[str, Any]) -> None:
        self.head: str = side["head"]
        self.own: str = side["own"]
        self.sources: dict[str, str | None] = side["sources"]
        self.copies: list[str] = side["copies"]
        self.lacked_log: str = side["lacked_log"]
        self.roots = [os.path.normpath(os.path.join(self.own, root)) for root in side["roots"]]
        installed = os.listdir(side["own_site"]) if side["own_site"] else []
        self.installed_here = {name.partition(".")[0] for name in installed}
        self.missed: set[str] = set()

    def note_failure(self, error: BaseException | None) -> None:
        """Logs the module or the file for lack of which an error, or one that led to it, was raised."""
        for _ in range(MAX_CAUSES):
            is_a_file = isinstance(error, FileNotFoundError) and isinstance(error.filename, str)
            if isinstance(error, ModuleNotFoundError) or is_a_file:
                name = os.path.abspath(error.filename) if is_a_file else str(error.name)  # type: ignore[union-attr]
                with open(self.lacked_log, "ab") as log:
                    log.write(os.fsencode(name) + b"\0")
            error = error and (error.__cause__ or error.__context__)

    def remapped(self, path: str) -> str:
        """Turns a path in the working tree to the side's own. An environment inside the working tree stays."""
        real = os.path.realpath(path)
        if not is_within(real, self.head) or is_within(real, self.own) or "site-packages" in real.split(os.sep):
            return path
        if any(is_within(each, self.head) and is_within(real, each) for each in (sys.prefix, sys.base_prefix)):
            return path
        return os.path.normpath(os.path.join(self.own, os.path.relpath(real, self.head)))

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        finders: list[Any] = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        if name.partition(".")[0] in self.installed_here:  # An editable install's finder would come first.
            finders.insert(0, PathFinder)
        spec: ModuleSpec | None = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        if spec is None:
            return self._instead(name, [], path, is_absent=True)
        places = [spec.origin] if spec.has_location and spec.origin else list(spec.submodule_search_locations or [])
        if spec.has_location and spec.submodule_search_locations is not None:
            places = [os.path.dirname(each) for each in places]
        is_own = any(f"{name}.".startswith(f"{each}.") for each in self.sources)
        if is_own and any(is_within(os.path.realpath(place), copy) for place in places for copy in self.copies):
            source = self.sources.get(name)
            return self._instead(name, [os.path.normpath(os.path.join(self.own, source))] if source else [], path)
        if self.own != self.head and any(self.remapped(place) != place for place in places):
            return self._instead(name, list(map(self.remapped, places)), path)
        return spec

    def _instead(self, name: str, places: list[str], path: Any, is_absent: bool = False) -> ModuleSpec | None:
        """Finds a module at its places in the side's own tree."""
        package, _, last = name.rpartition(".")
        folders = [os.path.dirname(each) for each in places]
        if last.strip("_") == "version":  # Build tools write it, so only the head or its copy may have it.
            own = [os.path.relpath(each, self.own) for each in path or () if is_within(each, self.own)]
            folders += [os.path.join(self.head, each) for each in own]
            folders += [os.path.join(copy, *package.split(".")) for copy in self.copies if own]
        for start in (os.path.join(each, "__init__.py") for each in places if os.path.basename(each) != last):
            if os.path.isfile(start):  # A project may install a folder under another name.
                from importlib.util import spec_from_file_location

                return spec_from_file_location(name, start)
        if (spec := PathFinder.find_spec(name, folders)) is None:
            self.missed.add(name)
            if not is_absent:
                raise ModuleNotFoundError(f"No module named {name!r} in this side's own tree", name=name)
        return spec


def hide(modules: dict[str, set[str]]) -> None:
    """Makes some modules absent, by folder, as if their packages were not installed."""
    standard = list(sys.path_hooks)

    def hook(folder: str) -> Any:
        if folder not in modules:
            raise ImportError
        finder: FileFinder = standard[-1](folder)  # type: ignore[assignment]
        find = finder.find_spec
        vars(finder)["find_spec"] = lambda name, *rest: None if name in modules[folder] else find(name, *rest)
        return finder

    sys.path_hooks.insert(0, hook)
    for folder in modules:
        sys.path_importer_cache.pop(folder, None)


def start_usage_log(file: str) -> None:
    """Runs the worker's module that logs what this process uses. This Python cannot import it."""
    module: dict[str, Any] = {"__name__": "perfgate_usage"}
    exec(SourceFileLoader("perfgate_usage", file).get_code("perfgate_usage") or "", module)
    module["own_log"]()


def run_shadowed_sitecustomize() -> None:
    from importlib.util import module_from_spec

    sys.path[:] = [each for each in sys.path if each != os.path.dirname(__file__)]
    spec = PathFinder.find_spec("sitecustomize", sys.path)
    if spec and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def enter(
    python: str, job_prefix: str, sites: list[str], hidden: dict[str, set[str]], side: dict[str, Any] | None, usage: str
) -> None:
    """Is run by the environment's .pth file, or through PYTHONPATH in any other Python."""
    if __name__ == "sitecustomize" and sys.prefix == job_prefix and os.name == "posix" and hasattr(sys, "orig_argv"):
        os.execv(python, [python, *sys.orig_argv[1:]])  # The job's Python was started by its path.
    if __name__ == "_perfgate_side":
        hide(hidden)
        for folder in sites:
            site.addsitedir(folder)
    if side and not hasattr(sys, "perfgate_side"):
        finder = vars(sys)["perfgate_side"] = SideFinder(side)
        sys.path[:] = dict.fromkeys(path and finder.remapped(path) for path in (*sys.path, *finder.roots))
        sys.meta_path.insert(0, finder)
        atexit.register(lambda: finder.note_failure(getattr(sys, "last_value", None)))
        if os.environ.get(LOG_VARIABLE):
            start_usage_log(usage)
    if __name__ == "sitecustomize":
        # A .pth file that ran later may have put an editable install's finder first.
        sys.meta_path.sort(key=lambda finder: finder is not getattr(sys, "perfgate_side", None))
        run_shadowed_sitecustomize()
