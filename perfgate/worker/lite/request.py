"""Checks what is asked of a .tflite model, in the same way for LiteRT and TFLite."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..contract import Input, Spec, WorkerError
from .graph import Signature, Tensor


def wants_xnnpack(spec: Spec) -> bool:
    for name in spec["options"]:
        if name != "xnnpack":
            raise WorkerError(f"the {spec['runtime']} runtime has no option '{name}'. Choose from: xnnpack")
    return bool(spec["options"].get("xnnpack", True))


def requested_settings(spec: Spec) -> dict[str, str]:
    return {"kernels": "xnnpack" if wants_xnnpack(spec) else "builtin", "threads": str(spec["threads"] or "default")}


def describe_inputs(signature: Signature) -> list[Input]:
    return [
        Input(
            name=name,
            dtype=tensor.dtype,
            shape=[size if size >= 0 else None for size in tensor.declared_shape],
            stored_shape=list(tensor.stored_shape),
        )
        for name, tensor in signature.inputs.items()
    ]


def checked_arrays(signature: Signature, arrays: dict[str, Any]) -> dict[str, Any]:
    """Checks the arrays, and returns them in the signature's order, laid out so that C can copy their bytes."""
    for name, tensor in signature.inputs.items():
        _check(name, tensor, arrays[name])
    return {
        name: np.asarray(arrays[name], None if each.dtype == "string" else each.dtype, order="C")
        for name, each in signature.inputs.items()
    }


def _check(name: str, tensor: Tensor, array: Any) -> None:
    dtype = "string" if array.dtype.kind in "SU" else array.dtype.name
    if dtype != tensor.dtype:
        raise WorkerError(f"the input '{name}' is {tensor.dtype} but was given {dtype}. Convert it")
    declared = tensor.declared_shape
    if len(declared) != array.ndim or any(0 <= size != given for size, given in zip(declared, array.shape)):
        sizes = ", ".join(str(size) if size >= 0 else "any" for size in declared)
        raise WorkerError(
            f"the input '{name}' has the shape [{sizes}] but was given {list(array.shape)}. "
            "Change only its open dimensions, or convert the model again with more of them open"
        )
