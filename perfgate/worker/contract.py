"""What a runtime's module provides: `version(spec) -> str`, and a class `Model` that is a `Workload`.

It may also have `get_ready()`, which does once, before workers are forked, what the first load would do in each.
"""

from __future__ import annotations

from typing import Any, Protocol, TypedDict


class WorkerError(Exception):
    """A failure whose message is already fit for the user."""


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

    def run(self) -> None:
        """Makes exactly one run. Without profiling it does nothing else, as it is being timed."""

    def end_profile(self) -> str:
        """Writes a trace of every run so far and returns its path."""
