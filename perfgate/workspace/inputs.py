"""The files and programs that a benchmark's settings name."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path

from perfgate.config.schema import Benchmark, CaseSettings


@dataclass(frozen=True)
class Inputs:
    """What a benchmark depends on, as far as its settings tell. Its kind fills this in."""

    benchmark: Benchmark
    artifact: str | None = None  # The one file that is run, such as a model. A build must write it.
    companions: Callable[[Path], list[str]] = lambda _: []  # The files that the artifact loads from its folder.
    script: str | None = None  # The file that defines the benchmark.
    arguments: Sequence[str] = ()  # The command line that is run.
    libraries: Sequence[str] = ()  # Native code that is loaded.
    modules: Sequence[str] = ()  # Installed ones that the artifact's runtime is told to load.
    needs_tree: bool = True  # Whether a run uses files of its tree other than the artifact.

    @property
    def committed_artifact(self) -> str | None:
        return None if self.benchmark.build else self.artifact

    @property
    def runs_other_code(self) -> bool:
        """Whether an artifact's runtime loads code of the user's, which may need any package."""
        return bool(self.libraries or self.modules)

    @property
    def is_whole_tree(self) -> bool:
        """Whether any tracked file may matter, as nothing says which do."""
        return not (self.committed_artifact or self.benchmark.sources)


def sample_paths(sample: str | None, exists: Callable[[str], object]) -> list[str]:
    """Lists a sample's files: one file, or the tensors in a folder of ONNX test data. A missing one gives its path."""
    if sample is None:
        return []
    return list(takewhile(exists, (f"{sample}/input_{number}.pb" for number in count()))) or [sample]


def input_paths(settings: Benchmark | CaseSettings, exists: Callable[[str], object]) -> list[str]:
    files = [*(spec.file for spec in settings.inputs.values()), *(each.file for each in settings.request)]
    return [*filter(None, files), *sample_paths(settings.sample, exists)]
