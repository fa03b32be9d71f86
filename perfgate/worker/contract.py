"""What a runtime's module provides: `version(spec) -> str`, and a class `Model` that is a `Workload`.

It may also have `get_ready(**facts)`, which does once, before workers are forked, what the first load would do in each,
and `prepare(spec, profile_to, watches)`, which does what must come before a load but is no part of its time.
One whose models have a graph has `save_optimised(spec, path)`, which writes the graph that it really runs.
"""

from __future__ import annotations

from typing import Any, NamedTuple, Protocol, TypedDict


class WorkerError(Exception):
    """A failure whose message is already fit for the user."""


class PythonSpec(TypedDict):
    module: str | None  # To import, if the benchmark is not named as a file.
    function: str
    arguments: dict[str, int]
    optional: list[str]  # The arguments that are left out if the function does not take them.
    root: str
    import_from: list[str]
    redirect: str | None  # A script that turns imports from the working tree to this side's.
    seed: int


class Streamed(NamedTuple):
    items: int
    last_item_ns: int  # By perf_counter_ns.


class Spec(TypedDict):
    runtime: str
    worker: str  # The module of this package that runs it.
    extra: str  # perfgate's extra that installs the runtime.
    model: str  # An absolute path, as are the other paths.
    threads: int  # 0 leaves it to the runtime.
    providers: list[tuple[str, dict[str, str]]]  # ONNX Runtime only, each with its options.
    custom_ops: list[str]  # ONNX Runtime only.
    options: dict[str, Any]  # As in the config. One that the runtime does not know is an error.
    signature: str | None  # LiteRT and TFLite only; None is the model's first.
    library: str | None  # TFLite only: its C library.
    python: PythonSpec | None


class Input(TypedDict):
    name: str
    dtype: str  # numpy's name, "string", or ONNX's name for a type that numpy lacks.
    shape: list[int | str | None]  # An open dimension is its name, or None.
    stored_shape: list[int] | None  # The sizes that the model itself suggests for open dimensions.


class Workload(Protocol):
    """What a worker drives."""

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        """Loads the model; this call is its load time. `profile_to` is a path without a suffix."""

    def inputs(self) -> list[Input]: ...

    def settings(self) -> dict[str, str]:
        """What the runtime says about how it runs the model. The report shows what changed."""

    def feed(self, arrays: dict[str, Any]) -> None:
        """Takes one numpy array for each input, resizing if need be. Makes no run."""

    def run(self) -> Streamed | None:
        """Makes exactly one run. Without profiling it does nothing else, as it is being timed."""

    def outputs(self) -> Any:
        """Makes one run, and gives arrays in any nest of containers. None if they cannot be had."""

    def end_profile(self) -> str:
        """Writes a trace of every run so far and returns its path."""
