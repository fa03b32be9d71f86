"""Small .tflite models built without TensorFlow, and the means to run them.

Each builder writes the same bytes every time and returns its path.
"""

from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from multiprocessing import get_context
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from perfgate.traces.formats import load_trace


def tflite_library():
    """The path of a real library with TFLite's C API and telemetry profiler. Skips the test without one."""
    package = find_spec("litert_lm")
    path = package and Path(package.origin).with_name("liblitert-lm.so")
    if not path or not path.exists():
        pytest.skip("needs the TFLite library in the Linux wheel of litert-lm-api")
    return path


@contextmanager
def separate_process():
    """Gives `call(function, *arguments)`, so that native libraries and their crashes stay out of pytest."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield lambda *arguments, **keywords: pool.submit(*arguments, **keywords).result()


def spec_for(runtime, model, **changes):
    spec = {"runtime": runtime, "model": str(model), "threads": 1, "providers": [], "custom_ops": []}
    library = str(tflite_library()) if runtime == "tflite" else None
    return {**spec, "options": {}, "signature": None, "library": library, **changes}


def load(spec, profile_to=None):
    runtime = import_module(f"perfgate.worker.lite.{spec['runtime']}.model")
    runtime.Model.version(spec)
    return runtime.Model(spec, profile_to and str(profile_to))


def ones_for(model):
    return {each["name"]: np.ones(each["stored_shape"], each["dtype"]) for each in model.inputs()}


def record(spec, folder, *feeds, runs=3):
    """The trace of `runs` runs on each feed in turn; by default, on ones."""
    model = load(spec, folder / "profile")
    for arrays in feeds or [ones_for(model)]:
        model.feed(arrays)
        for _ in range(runs):
            model.run()
    return load_trace(Path(model.end_profile()))


def dense_stack(path, layers, extra_op=None, *, rows=64, width=256):
    """FULLY_CONNECTED layers on the input "x", float32[rows, width], whose rows are open.

    `extra_op` names a builtin with one input, put after each layer. XNNPACK does not take
    "LOG_SOFTMAX" or "L2_NORMALIZATION", so they keep their name and shape in a profile.
    """
    model = ModelBuilder()
    graph = model.subgraph()
    value = graph.input("x", [rows, width], open_rows=True)
    for _ in range(layers):
        value = graph.dense(value, width)
        if extra_op:
            value = graph.op(extra_op, [value])
    graph.outputs(value)
    return model.save(path)


def single_op(path, op, input_name="x"):
    """One op on float32[1,8]. A name that is no builtin's makes a custom op."""
    model = ModelBuilder()
    graph = model.subgraph()
    graph.outputs(graph.op(op, [graph.input(input_name, [1, 8])]))
    return model.save(path)


def quantized_dense(path):
    """One FULLY_CONNECTED from "x", int8[1,8], to int8[1,4]."""
    model = ModelBuilder()
    graph = model.subgraph()
    value = graph.input("x", [1, 8], "int8")
    weights = graph.constant(model.random.integers(-9, 9, (4, 8), np.int8))
    graph.outputs(graph.op("FULLY_CONNECTED", [value, weights, -1], [1, 4]))
    return model.save(path)


def lookup(path):
    """GATHER from ten rows by "ids", int32[2], so a run fails on an id of 10 or more."""
    model = ModelBuilder()
    graph = model.subgraph()
    table = graph.constant(np.ones((10, 4), np.float32))
    graph.outputs(graph.op("GATHER", [table, graph.input("ids", [2], "int32")], [2, 4]))
    return model.save(path)


def nonzero(path):
    """WHERE on "x", float32[8]: the shape of its output depends on the values."""
    model = ModelBuilder()
    graph = model.subgraph()
    graph.outputs(graph.op("WHERE", [graph.input("x", [8])], [1, 1], "int64", open_rows=True))
    return model.save(path)


def recurrent(path, extra_ops=(), *, width=32, signature=None):
    """An RNN over "x", float32[1,16,width], whose state is a variable tensor, and then FULLY_CONNECTED.

    With `signature`, that names it, and it comes after another one.
    """
    model = ModelBuilder()
    if signature:
        other = model.subgraph()
        other.outputs(other.op("TANH", [other.input("x", [1, 8])]))
        other.sign("other", x=0)
    graph = model.subgraph()
    x = graph.input("x", [1, 16, width])
    weights = [graph.weights(width, width), graph.weights(width, width), graph.weights(width)]
    options, value = schema.SequenceRNNOptionsT(), graph.tensor("hidden", [1, 16, width])
    options.fusedActivationFunction = schema.ActivationFunctionType.TANH
    graph.connect("UNIDIRECTIONAL_SEQUENCE_RNN", [x, *weights, graph.variable([1, width])], [value], options)
    value = graph.op("FULLY_CONNECTED", [value, graph.weights(width, width), -1], [16, width])
    for op in extra_ops:
        value = graph.op(op, [value])
    graph.outputs(value)
    if signature:
        graph.sign(signature, x=x)
    return model.save(path)


def lstm(path):
    """A fused LSTM over "x", float32[1,5,8], with the intermediate tensors that the converter gives it."""
    model = ModelBuilder()
    graph = model.subgraph()
    inputs = [graph.input("x", [1, 5, 8]), *(graph.weights(8, 8) for _ in range(8)), -1, -1, -1]
    inputs += [*(graph.weights(8) for _ in range(4)), -1, -1, graph.variable([1, 8]), graph.variable([1, 8])]
    options, output = schema.UnidirectionalSequenceLSTMOptionsT(), graph.tensor("y", [1, 5, 8])
    options.fusedActivationFunction = schema.ActivationFunctionType.TANH
    graph.connect("UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, -1, -1, -1, -1], [output], options)
    graph.table.operators[-1].intermediates = [graph.tensor(f"gate_{i}", [0]) for i in range(5)]
    graph.outputs(output)
    return model.save(path)


def computed_reshape(path):
    """Gives FULLY_CONNECTED of "x", float32[1,16] with open rows, and "x" as [rows,4,4] by way of its SHAPE."""
    model = ModelBuilder()
    graph = model.subgraph()
    x, shape = graph.input("x", [1, 16], open_rows=True), graph.tensor("shape", [2], "int32")
    options = schema.ShapeOptionsT()
    options.outType = schema.TensorType.INT32
    graph.connect("SHAPE", [x], [shape], options)
    sizes = graph.op("GATHER", [shape, graph.constant(np.int32([0, 1, 1]))], [3])
    target = graph.op("FLOOR_DIV", [sizes, graph.constant(np.int32([1, 4, 4]))])
    graph.outputs(graph.op("RESHAPE", [x, target], [1, 4, 4]), graph.dense(x, 16))
    return model.save(path)


def words(path):
    """GATHER of the first and the last of "text", string[3]."""
    model = ModelBuilder()
    graph = model.subgraph()
    graph.outputs(graph.op("GATHER", [graph.input("text", [3], "string"), graph.constant(np.int32([0, 2]))], [2]))
    return model.save(path)


def two_signatures(path):
    """The signature "encode" is TANH of "x". "decode" is SUB of "right" from "left", whose rows are open."""
    model = ModelBuilder()
    encode, decode = model.subgraph(), model.subgraph()
    x = encode.input("encode_x:0", [1, 8])
    encode.outputs(encode.op("TANH", [x]))
    encode.sign("encode", x=x)
    left, right = decode.input("decode_left:0", [1, 4], open_rows=True), decode.input("decode_right:0", [4])
    decode.outputs(decode.op("SUB", [left, right]))
    decode.sign("decode", right=right, left=left)
    return model.save(path)


def branch(path):
    """An IF on "flag", bool[1], that gives TANH of "x", float32[1,8], or else its L2_NORMALIZATION."""
    model = ModelBuilder()
    main = model.subgraph()
    for op in ("TANH", "L2_NORMALIZATION"):
        side = model.subgraph()
        side.outputs(side.op(op, [side.input("x", [1, 8])]))
    inputs, chosen = [main.input("flag", [1], "bool"), main.input("x", [1, 8])], main.tensor("y", [1, 8])
    options = schema.IfOptionsT()
    options.thenSubgraphIndex, options.elseSubgraphIndex = 1, 2
    main.connect("IF", inputs, [chosen], options)
    main.outputs(chosen)
    return model.save(path)


def loop(path, iterations, body=("TANH", "L2_NORMALIZATION", "LOGISTIC")):
    """A WHILE over "x", float32[16,64] with open rows, and then ABS. Its body also ADDs to a counter."""
    model = ModelBuilder()
    main, condition, step = model.subgraph(), model.subgraph(), model.subgraph()
    shape = [16, 64]

    counter = condition.input("counter", [1], "int32")
    condition.input("x", shape, open_rows=True)
    condition.outputs(condition.op("LESS", [counter, condition.constant(np.int32([iterations]))], dtype="bool"))

    counter, value = step.input("counter", [1], "int32"), step.input("x", shape, open_rows=True)
    for op in body:
        value = step.op(op, [value])
    step.outputs(step.op("ADD", [counter, step.constant(np.int32([1]))]), value)

    inputs = [main.constant(np.int32([0])), main.input("x", shape, open_rows=True)]
    results = [main.tensor("counted", [1], "int32"), main.tensor("looped", shape, open_rows=True)]
    options = schema.WhileOptionsT()
    options.condSubgraphIndex, options.bodySubgraphIndex = 1, 2
    main.connect("WHILE", inputs, results, options)
    main.outputs(main.op("ABS", [results[1]]))
    return model.save(path)


class ModelBuilder:
    def __init__(self):
        self.random = np.random.default_rng(0)
        self.table = schema.ModelT()
        self.table.version, self.table.buffers = 3, [schema.BufferT()]
        self.table.subgraphs, self.table.operatorCodes, self.table.signatureDefs = [], [], []

    def subgraph(self):
        return SubgraphBuilder(self)

    def save(self, path):
        builder = flatbuffers.Builder()
        builder.Finish(self.table.Pack(builder), b"TFL3")
        Path(path).write_bytes(builder.Output())
        return Path(path)


class SubgraphBuilder:
    """Tensors are given and returned by their number."""

    def __init__(self, model):
        self.model, self.index = model, len(model.table.subgraphs)
        self.table = schema.SubGraphT()
        self.table.tensors, self.table.operators, self.table.inputs = [], [], []
        model.table.subgraphs.append(self.table)

    def tensor(self, name, shape, dtype="float32", open_rows=False):
        tensor = schema.TensorT()
        tensor.name, tensor.shape, tensor.type = name, list(shape), getattr(schema.TensorType, dtype.upper())
        tensor.shapeSignature = [-1, *shape[1:]] if open_rows else None
        if dtype == "int8":
            tensor.quantization = schema.QuantizationParametersT()
            tensor.quantization.scale, tensor.quantization.zeroPoint = [0.05], [0]
        self.table.tensors.append(tensor)
        return len(self.table.tensors) - 1

    def input(self, name, shape, dtype="float32", open_rows=False):
        self.table.inputs.append(self.tensor(name, shape, dtype, open_rows))
        return self.table.inputs[-1]

    def outputs(self, *numbers):
        self.table.outputs = list(numbers)

    def constant(self, array):
        number, buffers = self.tensor("constant", array.shape, array.dtype.name), self.model.table.buffers
        self.table.tensors[number].buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = np.frombuffer(array.tobytes(), np.uint8)
        return number

    def weights(self, *shape):
        return self.constant(self.model.random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32))

    def variable(self, shape):
        number = self.tensor("state", shape)
        self.table.tensors[number].isVariable = True
        return number

    def dense(self, value, width):
        rows, depth = self.table.tensors[value].shape
        return self.op("FULLY_CONNECTED", [value, self.weights(width, depth), -1], [rows, width])

    def op(self, name, inputs, shape=None, dtype=None, open_rows=False):
        """Adds an op with one output, which by default is like its first input."""
        first = self.table.tensors[inputs[0]]
        like = next(key for key, number in vars(schema.TensorType).items() if number == first.type).lower()
        label = f"{name.lower()}_{len(self.table.operators)}"
        output = self.tensor(label, shape or first.shape, dtype or like, open_rows or bool(first.shapeSignature))
        self.connect(name, inputs, [output])
        return output

    def connect(self, name, inputs, outputs, options=None):
        code, codes = schema.OperatorCodeT(), self.model.table.operatorCodes
        code.builtinCode = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        code.deprecatedBuiltinCode = min(code.builtinCode, 127)
        code.customCode = None if hasattr(schema.BuiltinOperator, name) else name
        op = schema.OperatorT()
        op.opcodeIndex, op.inputs, op.outputs = len(codes), inputs, outputs
        if options:
            op.builtinOptions = options
            op.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
        codes.append(code)
        self.table.operators.append(op)

    def sign(self, key, **inputs):
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = key, self.index
        signature.inputs = [_binding(name, number) for name, number in inputs.items()]
        signature.outputs = [_binding(f"output_{i}", number) for i, number in enumerate(self.table.outputs)]
        self.model.table.signatureDefs.append(signature)


def _binding(name, number):
    binding = schema.TensorMapT()
    binding.name, binding.tensorIndex = name, number
    return binding
