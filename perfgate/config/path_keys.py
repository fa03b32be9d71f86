"""The keys of a benchmark that may name files."""

from collections.abc import Callable

from perfgate.config.kinds import split_function
from perfgate.config.schema import Benchmark

PATH_KEYS = ("model", "asv", "library", "requirements", "sample")
KEYS_WITH_PATHS = ("custom_ops", "plugins", "sources", "command", "program", "pytest", "server")


def with_paths(benchmark: Benchmark, new_path: Callable[[str], str]) -> Benchmark:
    """Gives the benchmark with `new_path` applied to every word that may be a path."""
    moved: dict[str, object] = {key: new_path(path) for key in PATH_KEYS if (path := getattr(benchmark, key))}
    moved |= {key: list(map(new_path, getattr(benchmark, key))) for key in KEYS_WITH_PATHS}
    if benchmark.python:
        place, function = split_function(benchmark.python)
        moved["python"] = f"{new_path(place)}:{function}"
    moved["inputs"] = {
        name: spec.model_copy(update={"file": new_path(spec.file)}) if spec.file else spec
        for name, spec in benchmark.inputs.items()
    }
    changed = {key: value for key, value in moved.items() if value != getattr(benchmark, key)}
    return benchmark.model_copy(update=changed) if changed else benchmark
