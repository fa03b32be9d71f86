"""Small ONNX models for tests."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from benchmarks.models import layer_stack


def stack(layers=4, **options):
    """A few hundred microseconds a run. Tests double the layers, which no noise can hide."""
    return layer_stack(layers, **options)


def model_of(nodes, inputs, outputs, weights=None, opset=21):
    """Inputs and outputs are (name, type, shape)."""
    ends = [[helper.make_tensor_value_info(*each) for each in group] for group in (inputs, outputs)]
    constants = [numpy_helper.from_array(np.asarray(value), name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "test", *ends, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def with_int64_matmul():
    """Its integer MatMul became about twice as slow in onnxruntime 1.21."""
    nodes = [
        helper.make_node("MatMul", ["a", "wide"], ["product"]),
        helper.make_node("Cast", ["product"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("MatMul", ["floats", "square"], ["mixed"]),
        helper.make_node("Tanh", ["mixed"], ["y"]),
    ]
    random = np.random.default_rng(0)
    weights = {"wide": random.integers(0, 9, (256, 64)), "square": random.random((64, 64), np.float32)}
    inputs, outputs = [("a", TensorProto.INT64, [3, 128, 256])], [("y", TensorProto.FLOAT, [3, 128, 64])]
    return model_of(nodes, inputs, outputs, weights, opset=17)


def looping(iterations):
    body = helper.make_graph(
        [helper.make_node("Sin", ["carried"], ["next"]), helper.make_node("Identity", ["go"], ["again"])],
        "body",
        [
            helper.make_tensor_value_info("i", TensorProto.INT64, []),
            helper.make_tensor_value_info("go", TensorProto.BOOL, []),
            helper.make_tensor_value_info("carried", TensorProto.FLOAT, [4]),
        ],
        [
            helper.make_tensor_value_info("again", TensorProto.BOOL, []),
            helper.make_tensor_value_info("next", TensorProto.FLOAT, [4]),
        ],
    )
    loop = helper.make_node("Loop", ["count", "true", "x"], ["y"], body=body)
    ends = [[(name, TensorProto.FLOAT, [4])] for name in "xy"]
    return model_of([loop], *ends, {"count": np.int64(iterations), "true": True})


def scanning():
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [4096])] for name in ("row", "out")]
    body = helper.make_graph([helper.make_node("Sin", ["row"], ["out"])], "body", *ends)
    scan = helper.make_node("Scan", ["x"], ["y"], body=body, num_scan_inputs=1)
    return model_of([scan], *[[(name, TensorProto.FLOAT, [20, 4096])] for name in "xy"])


def mlp(width, rows=32, last="Tanh", is_named=True):
    """Two MatMuls, whose work grows with `width`."""
    steps = [
        ("MatMul", ["x", "up"], "/mlp/up/MatMul"),
        ("Relu", ["t0"], "/mlp/act/Relu"),
        ("MatMul", ["t1", "down"], "/mlp/down/MatMul"),
        (last, ["t2"], f"/head/{last}"),
    ]
    nodes = [
        helper.make_node(op, inputs, [f"t{number}"], name if is_named else None)
        for number, (op, inputs, name) in enumerate(steps)
    ]
    random = np.random.default_rng(0)
    weights = {
        "up": random.random((32, width), np.float32) / 32,
        "down": random.random((width, 32), np.float32) / width,
    }
    return model_of(nodes, *[[(name, TensorProto.FLOAT, [rows, 32])] for name in ("x", "t3")], weights, opset=17)
