"""What a .tflite model does in the same way under LiteRT and TFLite."""

from __future__ import annotations

import struct
from abc import abstractmethod
from typing import Any, Sequence

import numpy as np

from ..contract import Input, Spec, WorkerError, Workload
from .graph import Graph, Tensor
from .trace_writer import TraceWriter


class LiteModel(Workload):
    """Checks what is asked of a .tflite model, and writes its trace. A subclass loads and runs it."""

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        for name in spec["options"]:
            if name != "xnnpack":
                raise WorkerError(f"the {spec['runtime']} runtime has no option '{name}'. Choose from: xnnpack")
        xnnpack = wants_xnnpack(spec)
        graph = Graph(spec["model"])
        self._spec = spec
        self._settings = {"kernels": "xnnpack" if xnnpack else "builtin", "threads": str(spec["threads"] or "default")}
        self._trace = TraceWriter(spec["runtime"], xnnpack, graph, profile_to) if profile_to else None
        try:
            self._signature = graph.signature(spec["signature"])
        except (struct.error, IndexError) as error:
            raise WorkerError(f"{spec['model']} is cut off or damaged. Check that the file is whole") from error

    def inputs(self) -> list[Input]:
        found = []
        for name, tensor in self._signature.inputs.items():
            shape: list[int | str | None] = [size if size >= 0 else None for size in tensor.declared_shape]
            found.append(Input(name=name, dtype=tensor.dtype, shape=shape, stored_shape=list(tensor.stored_shape)))
        return found

    def settings(self) -> dict[str, str]:
        return dict(self._settings)

    def feed(self, arrays: dict[str, Any]) -> None:
        checked = {name: _checked(name, tensor, arrays[name]) for name, tensor in self._signature.inputs.items()}
        if self._trace:
            self._trace.label_runs(self._shape_of)
        self._set_inputs(checked)

    def end_profile(self) -> str:
        assert self._trace
        return self._trace.write(self._shape_of)

    @abstractmethod
    def _set_inputs(self, arrays: dict[str, Any]) -> None:
        """Takes arrays that fit the signature, in its order."""

    @abstractmethod
    def _shape_of(self, tensor: Tensor) -> Sequence[int] | None:
        """Gives a tensor's shape as it last ran, or None if that is not known."""


def wants_xnnpack(spec: Spec) -> bool:
    return bool(spec["options"].get("xnnpack", True))


def _checked(name: str, tensor: Tensor, array: Any) -> Any:
    """Returns an array that fits a tensor, laid out so that C can copy its bytes."""
    dtype = "string" if array.dtype.kind in "SU" else array.dtype.name
    if dtype != tensor.dtype:
        raise WorkerError(f"the input '{name}' is {tensor.dtype} but was given {dtype}. Convert it")
    declared = tensor.declared_shape
    if len(declared) != array.ndim or any(0 <= size != given for size, given in zip(declared, array.shape)):
        sizes = ", ".join(str(size) if size >= 0 else "any" for size in declared)
        fix = "Change only its open dimensions, or convert the model again with more of them open"
        raise WorkerError(f"the input '{name}' has the shape [{sizes}] but was given {list(array.shape)}. {fix}")
    return np.asarray(array, None if dtype == "string" else dtype, order="C")
