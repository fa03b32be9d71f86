"""Generates the models of the benchmarks, the tests and perfgate's own gate.

`python -m benchmarks.models FOLDER` writes those of the gate.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def assemble(
    nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], shape: list[int | str], output: str
) -> onnx.ModelProto:
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)] for name in ("x", output)]
    graph = helper.make_graph(nodes, "generated", ends[0], ends[1], weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def layer_stack(
    layers: int = 40, rows: int | str = 112, width: int = 128, seed: int = 0, prefix: str = "layer", in_double: int = 0
) -> onnx.ModelProto:
    """Builds a stack of equal MatMul and Tanh layers. The first `in_double` take their Tanh in float64."""
    random = np.random.default_rng(seed)
    nodes, weights, flowing = [], [], "x"
    for layer in range(layers):
        name = f"{prefix}{layer}"
        matrix = random.normal(0, 1.5 / np.sqrt(width), (width, width)).astype(np.float32)
        weights.append(numpy_helper.from_array(matrix, f"{name}.weight"))
        steps: list[tuple[str, list[str], dict[str, Any]]] = [("MatMul", [f"{name}.weight"], {}), ("Tanh", [], {})]
        if layer < in_double:
            steps[1:] = [("Cast", [], {"to": TensorProto.DOUBLE}), steps[1], ("Cast", [], {"to": TensorProto.FLOAT})]
        for number, (op, operands, attributes) in enumerate(steps):
            output = f"{name}/{op}_{number}"
            nodes.append(helper.make_node(op, [flowing, *operands], [output], output, **attributes))
            flowing = output
    return assemble(nodes, weights, [rows, width], flowing)


def feed_forward(blocks: int = 6, width: int = 128, seed: int = 0) -> onnx.ModelProto:
    """Builds a transformer's feed-forward blocks, whose bias and GELU the runtime fuses."""
    random = np.random.default_rng(seed)
    constants = {"root2": np.sqrt(2), "one": 1.0, "half": 0.5}
    weights = [numpy_helper.from_array(np.array(value, np.float32), name) for name, value in constants.items()]
    nodes: list[onnx.NodeProto] = []

    def apply(op: str, *operands: str) -> str:
        nodes.append(helper.make_node(op, operands, [f"{op}_{len(nodes)}"], f"{op}_{len(nodes)}"))
        return nodes[-1].name

    def weight(*shape: int) -> str:
        values = random.normal(0, 1 / np.sqrt(shape[0]), shape).astype(np.float32)
        weights.append(numpy_helper.from_array(values, f"weight_{len(weights)}"))
        return weights[-1].name

    flowing = "x"
    for _ in range(blocks):
        wide = apply("Add", apply("MatMul", flowing, weight(width, 4 * width)), weight(4 * width))
        gelu = apply("Mul", apply("Mul", wide, apply("Add", apply("Erf", apply("Div", wide, "root2")), "one")), "half")
        flowing = apply("Add", apply("MatMul", gelu, weight(4 * width, width)), flowing)
    return assemble(nodes, weights, ["batch_size", "sequence_length", width], flowing)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(layer_stack(), folder / "stack.onnx")
    onnx.save(feed_forward(), folder / "feed_forward.onnx")
