"""The files that hold a benchmark's inputs."""

from collections.abc import Callable
from itertools import count, takewhile

from perfgate.config.schema import Benchmark, CaseSettings


def sample_paths(sample: str | None, exists: Callable[[str], object]) -> list[str]:
    """One file, or the tensors in a folder of ONNX test data. A sample that is missing gives its own path."""
    if sample is None:
        return []
    return list(takewhile(exists, (f"{sample}/input_{number}.pb" for number in count()))) or [sample]


def input_paths(settings: Benchmark | CaseSettings, exists: Callable[[str], object]) -> list[str]:
    return [*(spec.file for spec in settings.inputs.values() if spec.file), *sample_paths(settings.sample, exists)]
