"""Finds the benchmarks of an asv suite, by the rules of asv_runner."""

from __future__ import annotations

import inspect
import os
import pkgutil
import re
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Any, Iterator, NamedTuple

from .names import stable_labels

TYPE_IN_A_NAME = re.compile(r"(time|timeraw|peakmem|mem|track)_.|(Time|Timeraw|PeakMem|Mem|Track)[A-Z_].")


class AsvBenchmark(NamedTuple):
    """One function or method, with one combination of its parameters."""

    name: str
    type: str
    module: ModuleType
    owner: Any  # Its class, or None.
    attribute: str
    parameters: tuple[Any, ...] = ()

    def sources(self) -> list[Any]:
        """Lists the function, a new instance of any class, and the module. Settings are looked up in that order."""
        holders = [self.owner()] if self.owner else []
        return [getattr((*holders, self.module)[0], self.attribute), *holders, self.module]

    def unit(self) -> str:
        """Names the unit of a `track_` or `mem_` benchmark."""
        return "bytes" if self.type == "mem" else str(setting(self.sources(), "unit", "unit"))


def setting(sources: list[Any], name: str, default: Any = None) -> Any:
    return next((value for value in (getattr(each, name, None) for each in sources) if value is not None), default)


def hooks(sources: list[Any], name: str) -> list[Any]:
    """Lists every `setup` or `teardown`, innermost first. Their case does not matter."""
    found = (getattr(each, key) for each in sources for key in dir(each) if key.lower() == name)
    return [each for each in found if each is not None]


def modules_in(package: ModuleType) -> list[str]:
    return [each.name for each in pkgutil.iter_modules(getattr(package, "__path__", []), f"{package.__name__}.")]


def module_in(folder: Path, file: Path) -> str:
    """Names one file of the package that `folder` is."""
    path = file.parent if file.stem == "__init__" else file.with_suffix("")
    return ".".join(Path(os.path.relpath(path, folder.parent)).parts)


def benchmarks_in(module: ModuleType, root: Path) -> Iterator[AsvBenchmark]:
    for key, value in list(vars(module).items()):
        if key.startswith("_"):
            continue
        if inspect.isclass(value) and not inspect.isabstract(value):
            for name, method in inspect.getmembers(value, lambda m: inspect.isfunction(m) or inspect.ismethod(m)):
                yield from _with_each_parameter(module, value, name, method, root)
        elif inspect.isfunction(value):
            yield from _with_each_parameter(module, None, key, value, root)


def _with_each_parameter(
    module: ModuleType, owner: Any, attribute: str, function: Any, root: Path
) -> Iterator[AsvBenchmark]:
    own_name = getattr(function, "benchmark_name", None)
    if not (match := TYPE_IN_A_NAME.match(own_name.rpartition(".")[2] if own_name else attribute)):
        return
    parts = module.__name__.split(".", 1)[1:] + ([owner.__name__, attribute] if owner else [function.__name__])
    plain = AsvBenchmark(own_name or ".".join(parts), (match[1] or match[2]).lower(), module, owner, attribute)
    axes = list(setting(plain.sources(), "params", []))
    axes = [list(each) for each in ([axes] if axes and not isinstance(axes[0], (tuple, list)) else axes)]
    written = [stable_labels((" ".join(repr(each).split()) for each in axis), root) for axis in axes]
    for values, labels in zip(product(*axes), product(*written)):
        yield plain._replace(name=plain.name + (f"({', '.join(labels)})" if axes else ""), parameters=values)
