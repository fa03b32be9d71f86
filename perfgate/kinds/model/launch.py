"""How a side starts a model."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from perfgate.config.case import Case
from perfgate.run.side import WorkerLaunch
from perfgate.runtimes.graph import Graph


@dataclass(frozen=True, kw_only=True)
class ModelLaunch(WorkerLaunch):
    """A model's worker, with the settings and files from which its inputs are made."""

    case: Case  # This side's own settings, at the head's dimensions.
    input_files: Mapping[str, Path] = field(default_factory=dict)
    sample_files: tuple[Path, ...] = ()

    @property
    def graph(self) -> Graph:
        return self.case.benchmark.model_runtime.read_graph(Path(self.spec["model"]))

    def at(self, dims: Mapping[str, int]) -> "ModelLaunch":
        return replace(self, case=replace(self.case, dims=dict(dims)))
