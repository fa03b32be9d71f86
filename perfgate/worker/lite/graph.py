"""What a .tflite file says of itself: its signatures, its inputs and the tensors of each op."""

from __future__ import annotations

import mmap
from pathlib import Path
from typing import Callable, NamedTuple, Optional, Sequence

from ..contract import WorkerError
from . import fields
from .flatbuffer import Table

# By their number in the schema's TensorType.
DTYPES = (
    *("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8"),
    *("float64", "complex128", "uint64", "resource", "variant", "uint32", "uint16", "int4", "bfloat16"),
    *("int2", "uint4", "float8e4m3fn", "float8e5m2"),
)
ONNX_SPELLING = {"float32": "float", "float64": "double"}


class Tensor(NamedTuple):
    """A tensor as the model file declares it."""

    subgraph: int
    number: int
    name: str
    dtype: str
    stored_shape: tuple[int, ...]
    declared_shape: tuple[int, ...]  # Negative where a dimension is open.
    has_rank: bool  # Without it, an empty shape may be a scalar's or unknown.
    is_constant: bool


class Signature(NamedTuple):
    """An entry point of a model, with its named inputs and outputs."""

    key: str | None  # None if the model declares no signatures.
    position: int
    subgraph: int
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]


# A tensor's shape as it ran, or None if that is not known.
ShapeOf = Callable[[Tensor], Optional[Sequence[int]]]


class Graph:
    """A .tflite model's structure, read on demand so that it adds next to nothing to load time and memory."""

    def __init__(self, path: str) -> None:
        self._path = path
        with Path(path).open("rb") as file:
            if file.read(8)[4:] != b"TFL3":
                raise WorkerError(f"{path} is not a .tflite model. If it is kept in Git LFS, run `git lfs pull`")
            self._model = Table(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def signature(self, key: str | None) -> Signature:
        """Returns the signature of that name; by default the first, or else the main subgraph."""
        declared = self._model.tables(fields.MODEL_SIGNATURES)
        keys = [each.text(fields.SIGNATURE_KEY) for each in declared]
        if key is not None and key not in keys:
            fix = f"Choose from: {', '.join(keys)}" if keys else "It declares none, so remove `signature`"
            raise WorkerError(f"{self._path} has no signature '{key}'. {fix}")
        if not declared:
            inputs = self._by_name(fields.SUBGRAPH_INPUTS, "input")
            outputs = self._by_name(fields.SUBGRAPH_OUTPUTS, "output")
            return Signature(None, 0, 0, inputs, outputs)
        position = 0 if key is None else keys.index(key)
        subgraph = declared[position].number(fields.SIGNATURE_SUBGRAPH, "I")
        inputs = self._bound(subgraph, declared[position].tables(fields.SIGNATURE_INPUTS))
        outputs = self._bound(subgraph, declared[position].tables(fields.SIGNATURE_OUTPUTS))
        return Signature(keys[position], position, subgraph, inputs, outputs)

    def input_numbers(self, subgraph: int) -> tuple[int, ...]:
        return self._subgraph(subgraph).integers(fields.SUBGRAPH_INPUTS)

    def has_op(self, subgraph: int, index: int) -> bool:
        """Whether the file has this op. It lacks nodes that the runtime added, such as a delegate's."""
        if not 0 <= subgraph < self._model.count(fields.MODEL_SUBGRAPHS):
            return False
        return 0 <= index < self._subgraph(subgraph).count(fields.SUBGRAPH_OPS)

    def describe_op(self, subgraph: int, index: int, shape_of: ShapeOf) -> tuple[str, str]:
        """Gives an op's shapes, as in "float[1,8] -> float[1,4]", and its first output's name. Empty if not known."""
        if not self.has_op(subgraph, index):
            return "", ""
        op = self._subgraph(subgraph).table(fields.SUBGRAPH_OPS, index)
        inputs = [self._tensor(subgraph, number) for number in op.integers(fields.OP_INPUTS) if number >= 0]
        outputs = [self._tensor(subgraph, number) for number in op.integers(fields.OP_OUTPUTS) if number >= 0]
        before = [_spell(tensor, shape_of) for tensor in inputs]
        after = [_spell(tensor, shape_of) for tensor in outputs]
        name = outputs[0].name if outputs else ""
        if not all(before + after):
            return "", name
        arrow = " -> " if after else ""
        return f"{', '.join(before)}{arrow}{', '.join(after)}".strip(), name

    def _bound(self, subgraph: int, bindings: list[Table]) -> dict[str, Tensor]:
        numbers = {each.text(fields.BINDING_NAME): each.number(fields.BINDING_TENSOR, "I") for each in bindings}
        return {name: self._tensor(subgraph, number) for name, number in numbers.items()}

    def _by_name(self, field: int, kind: str) -> dict[str, Tensor]:
        found: dict[str, Tensor] = {}
        for position, number in enumerate(self._subgraph(0).integers(field)):
            tensor = self._tensor(0, number)
            # A model stripped for size has no tensor names.
            found[tensor.name if tensor.name and tensor.name not in found else f"{kind}_{position}"] = tensor
        return found

    def _subgraph(self, index: int) -> Table:
        return self._model.table(fields.MODEL_SUBGRAPHS, index)

    def _tensor(self, subgraph: int, number: int) -> Tensor:
        tensor = self._subgraph(subgraph).table(fields.SUBGRAPH_TENSORS, number)
        kind, shape = tensor.number(fields.TENSOR_TYPE, "B"), tensor.integers(fields.TENSOR_SHAPE)
        buffer = self._model.table(fields.MODEL_BUFFERS, tensor.number(fields.TENSOR_BUFFER, "I"))
        return Tensor(
            subgraph,
            number,
            name=tensor.text(fields.TENSOR_NAME),
            dtype=DTYPES[kind] if kind < len(DTYPES) else f"type{kind}",
            stored_shape=shape,
            declared_shape=tensor.integers(fields.TENSOR_SIGNATURE) or shape,
            has_rank=bool(shape or tensor.number(fields.TENSOR_HAS_RANK, "B")),
            is_constant=bool(buffer.count(fields.BUFFER_DATA) or buffer.number(fields.BUFFER_SIZE, "Q")),
        )


def _spell(tensor: Tensor, shape_of: ShapeOf) -> str:
    shape = tensor.stored_shape if tensor.is_constant else shape_of(tensor)
    if shape is None:
        return ""
    sizes = ",".join(str(size) if size >= 0 else "?" for size in shape)
    return f"{ONNX_SPELLING.get(tensor.dtype, tensor.dtype)}[{sizes}]"
