"""An ONNX exporter, so that the demo needs no PyTorch. Like PyTorch's, it records each node's module and stack."""

import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

OPSET = 17
IR_VERSION = 9


@dataclass
class _Export:
    """The nodes and weights collected while a model is traced."""

    paths: dict[int, str]  # Of each module, by its id.
    scopes: list[str] = field(default_factory=list)
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: list[onnx.TensorProto] = field(default_factory=list)


@dataclass
class Tensor:
    """A symbolic tensor, whose operations add ONNX nodes to the export."""

    name: str
    export: _Export

    def apply(self, op: str, *others: "Tensor", **attributes: Any) -> "Tensor":
        name = f"{op}_{len(self.export.nodes)}"
        node = helper.make_node(op, [each.name for each in (self, *others)], [name], name, **attributes)
        frames = [
            frame for frame in traceback.extract_stack() if frame.name == "forward" and frame.filename != __file__
        ]
        node.metadata_props.add(key="pkg.torch.onnx.stack_trace", value="".join(traceback.format_list(frames)))
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=repr([*self.export.scopes, name]))
        self.export.nodes.append(node)
        return Tensor(name, self.export)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self.apply("MatMul", other)

    def __add__(self, other: "Tensor") -> "Tensor":
        return self.apply("Add", other)

    def t(self) -> "Tensor":
        return self.apply("Transpose")

    def tanh(self) -> "Tensor":
        return self.apply("Tanh")

    def softmax(self, axis: int) -> "Tensor":
        return self.apply("Softmax", axis=axis)

    def double(self) -> "Tensor":
        return self.apply("Cast", to=TensorProto.DOUBLE)

    def float(self) -> "Tensor":
        return self.apply("Cast", to=TensorProto.FLOAT)


class Module:
    """A layer or model, like `torch.nn.Module`."""

    def forward(self, x: Tensor) -> Tensor:
        return x

    def __call__(self, x: Tensor) -> Tensor:
        x.export.scopes.append(x.export.paths[id(self)])
        result = self.forward(x)
        x.export.scopes.pop()
        return result


class Linear(Module):
    def __init__(self, given: int, made: int) -> None:
        self.shape = given, made

    def forward(self, x: Tensor) -> Tensor:
        weights = x.export.weights
        values = np.random.default_rng(len(weights)).normal(0, 0.5 / np.sqrt(self.shape[0]), self.shape)
        weights.append(numpy_helper.from_array(values.astype(np.float32), f"weight_{len(weights)}"))
        return x @ Tensor(weights[-1].name, x.export)


def export(model: Module, shape: list[int | str]) -> onnx.ModelProto:
    """Traces a model into ONNX. Its output must have the shape of its input."""
    recording = _Export(dict(_paths(model, "")))
    model(Tensor("x", recording))
    recording.nodes[-1].output[0] = "y"
    return assemble(recording.nodes, recording.weights, shape, "y")


def _paths(value: object, path: str) -> Iterator[tuple[int, str]]:
    yield id(value), path
    members = vars(value).items() if isinstance(value, Module) else enumerate(value) if isinstance(value, list) else ()
    for name, member in members:
        yield from _paths(member, f"{path}.{name}" if path else str(name))


def assemble(
    nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], shape: list[int | str], output: str
) -> onnx.ModelProto:
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x", output)]
    graph = helper.make_graph(nodes, "generated", ends[0], ends[1], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION)
