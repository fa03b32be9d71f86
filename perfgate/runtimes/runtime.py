"""All that the gate knows about one runtime."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.resources import files
from pathlib import Path
from typing import Literal

from perfgate.errors import PerfgateError
from perfgate.runtimes.graph import Graph


@dataclass(frozen=True, kw_only=True)
class Runtime:
    """A library that runs models, with the worker module that drives it."""

    name: str  # As `runtime:` in the config.
    worker: str  # The module within `perfgate.worker` and the class that run its models.
    module: str  # What the worker's interpreter must be able to import.
    extra: str  # perfgate's extra that installs that module.
    suffixes: tuple[str, ...] = ()  # Of the models that it runs unless the config names another runtime.
    packages: tuple[str, ...] = ()  # The distributions that provide it.
    find_companions: Callable[[Path], list[str]] = lambda _: []
    read_graph: Callable[[Path], Graph] = lambda _: Graph()
    needs_library: bool = False
    has_providers: bool = False
    # From the providers with their options, and the option `device`: those that a run uses, apart from the CPU.
    devices: Callable[[list[tuple[str, dict[str, str]]], str | None], list[str]] = lambda *_: []
    trace_sources: tuple[str, ...] = ()  # The kinds of trace that use its operator names.
    names_file: str | None = None
    fusions: Mapping[str, str] = field(default_factory=dict)  # A fused op, and the ops that replace it if it is lost.

    def with_plugins(self, modules: Sequence[str]) -> "Runtime":
        """Counts the packages of some modules among those that provide it."""
        names = (each.replace("_", "-").lower() for each in modules)
        return replace(self, packages=tuple(dict.fromkeys((*self.packages, *names))))

    def companions(self, model: Path) -> list[str]:
        """Lists the other files that a model may load, as paths from its folder."""
        if model.stat().st_size == 0:
            raise PerfgateError(f"{model.name} is empty. Export or fetch the model again")
        return self.find_companions(model)

    def known_names(self, of: Literal["ops", "providers"]) -> set[str]:
        if self.names_file is None:
            return set()
        text = files("perfgate.runtimes").joinpath(self.names_file).read_text("utf-8")
        return set(text.partition(f"[{of}]")[2].partition("[")[0].split())
