"""Reads an ONNX model's structure, and ONNX tensors. The numbers are those of the fields in onnx.proto."""

import math
import mmap
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from perfgate.runtimes.graph import Constant, Graph, GraphNode
from perfgate.runtimes.protobuf import fields, grouped, integers, texts

SMALL_TENSOR = 64
BOOL, STRING = 9, 8
# By ONNX's number: numpy's type, and the field that holds values which are not raw bytes.
TYPES = {
    1: ("float32", 4),
    2: ("uint8", 5),
    3: ("int8", 5),
    4: ("uint16", 5),
    5: ("int16", 5),
    6: ("int32", 5),
    7: ("int64", 7),
    BOOL: ("bool", 5),
    10: ("float16", 5),
    11: ("float64", 10),
    12: ("uint32", 11),
    13: ("uint64", 11),
    16: ("uint16", 5),  # The bits of bfloat16.
}


class Function(NamedTuple):
    """A function that a model defines."""

    inputs: list[str]
    outputs: list[str]
    graph: Graph


def read_graph(model: Path) -> Graph:
    """Reads a model's graph. It is empty if the file is not an ONNX protobuf, which the runtime explains better."""
    status = model.stat()
    return _read_once(model, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=8)
def _read_once(model: Path, *_version: int) -> Graph:
    try:
        with model.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        whole = grouped(data)
        functions = {_text(each, 1): _function(each) for each in map(grouped, whole.get(25, []))}
        return _inlined(_graph(grouped(whole[7][0])), functions)
    except (ValueError, KeyError, TypeError, IndexError, OverflowError, RecursionError):
        return Graph()


def read_tensor(data: bytes) -> tuple[str, NDArray[Any]]:
    """Reads a TensorProto's name and values. Raises ValueError if numpy cannot hold them."""
    try:
        tensor = grouped(memoryview(data))
        return _text(tensor, 8), _values(tensor).reshape(integers(tensor.get(1, [])))
    except (KeyError, TypeError, OverflowError) as error:
        raise ValueError("it has no type that numpy knows") from error


def metadata_of(node: GraphNode) -> dict[str, str]:
    try:
        return {_text(entry, 1): _text(entry, 2) for entry in (grouped(memoryview(each)) for each in node.metadata)}
    except (ValueError, TypeError):
        return {}


def _function(function: dict[int, list[Any]]) -> Function:
    return Function(texts(function.get(4, [])), texts(function.get(5, [])), _graph({1: function.get(7, [])}))


def _graph(graph: dict[int, list[Any]]) -> Graph:
    nodes = list[GraphNode]()
    constants = {_text(tensor, 8): _constant(tensor) for tensor in map(grouped, graph.get(5, []))}
    for node in map(grouped, graph.get(1, [])):
        op, outputs = _text(node, 4), texts(node.get(2, []))
        attributes = {_text(each, 1): each for each in map(grouped, node.get(5, []))}
        if op == "Constant":
            for value in attributes.values():
                constants[outputs[0]] = _constant(grouped(value[5][0])) if 5 in value else Constant((), _simple(value))
            continue
        bodies = {name: _graph(grouped(each[6][0])) for name, each in attributes.items() if 6 in each}
        simple = {name: _simple(each) for name, each in attributes.items()}
        own_name = _text(node, 3)
        name = own_name or f"{op}_{len(nodes)}"
        metadata = list(map(bytes, node.get(9, [])))
        nodes.append(GraphNode(op, name, texts(node.get(1, [])), outputs, simple, bodies, metadata, bool(own_name)))
    declared = {_text(each, 1): _tensor_type(each[2][0]) for each in map(grouped, graph.get(11, [])) if 2 in each}
    shapes = {name: _shape(kind) for name, kind in declared.items() if name not in constants}
    flags = [name for name, shape in shapes.items() if declared[name].get(1) == [BOOL] and set(shape or ()) <= {1}]
    return Graph(nodes, constants, shapes, flags)


def _tensor_type(data: memoryview) -> dict[int, list[Any]]:
    """Returns the type of a tensor, or of the elements of a sequence or an optional. Empty for a map."""
    kind = grouped(data)
    if wrapper := kind.get(4) or kind.get(9):
        return _tensor_type(grouped(wrapper[0])[1][0])
    return grouped(kind[1][0]) if 1 in kind else {}


def _shape(tensor_type: dict[int, list[Any]]) -> list[int | str | None] | None:
    if 2 not in tensor_type:
        return None
    dims = (grouped(each) for _, each in fields(tensor_type[2][0]))
    return [integers(dim[1])[0] if 1 in dim else _text(dim, 2) or None for dim in dims]


def _simple(attribute: dict[int, list[Any]]) -> tuple[Any, ...]:
    numbers = integers(attribute.get(3, []) + attribute.get(8, []))
    strings = texts([each for each in attribute.get(4, []) + attribute.get(9, []) if len(each) < 1000])
    return (*numbers, *strings)


def _constant(tensor: dict[int, list[Any]]) -> Constant:
    dims = tuple(integers(tensor.get(1, [])))
    is_readable = math.prod(dims) <= SMALL_TENSOR and tensor.get(2, [0])[0] in TYPES
    return Constant(dims, _values(tensor).tolist() if is_readable else ())


def _values(tensor: dict[int, list[Any]]) -> NDArray[Any]:
    if tensor[2] == [STRING]:
        return np.array(texts(tensor.get(6, [])), dtype=str)
    dtype, field = TYPES[tensor[2][0]]
    if 9 in tensor or dtype in ("float32", "float64"):
        return np.frombuffer(b"".join(tensor.get(9) or tensor.get(field, [])), dtype)
    numbers = np.array(integers(tensor.get(field, [])), np.int64)
    return numbers.astype(np.uint16).view(dtype) if dtype == "float16" else numbers.astype(dtype)


def _text(message: dict[int, list[Any]], number: int) -> str:
    return "".join(texts(message.get(number, [])))


def _inlined(graph: Graph, functions: Mapping[str, Function]) -> Graph:
    """Replaces calls of a model's own functions by their nodes, as the runtime does when it loads the model."""
    if not functions:
        return graph
    nodes, constants = list[GraphNode](), dict(graph.own_constants)
    for node in graph.nodes:
        if node.op in functions:
            # A function may have the name of the standard op that it wraps.
            others = {name: each for name, each in functions.items() if name != node.op}
            body = _inlined(_at_its_call(functions[node.op], node), others)
            nodes += (replace(each, metadata=each.metadata or node.metadata) for each in body.nodes)
            constants |= body.own_constants
        else:
            nodes.append(replace(node, bodies={key: _inlined(body, functions) for key, body in node.bodies.items()}))
    return replace(graph, nodes=nodes, own_constants=constants)


def _at_its_call(function: Function, call: GraphNode) -> Graph:
    ends = dict(zip(function.inputs, call.inputs, strict=False))
    ends.update(zip(function.outputs, call.outputs, strict=False))
    return _renamed(function.graph, lambda name: ends.get(name, f"{call.name}/{name}"), f"_inlfunc_{call.op}_")


def _renamed(graph: Graph, tensor: Callable[[str], str], prefix: str) -> Graph:
    nodes = []
    for node in graph.nodes:
        inputs = list(map(tensor, node.inputs))
        outputs = list(map(tensor, node.outputs))
        bodies = {key: _renamed(body, tensor, prefix) for key, body in node.bodies.items()}
        nodes.append(replace(node, name=prefix + node.name, inputs=inputs, outputs=outputs, bodies=bodies))
    return Graph(nodes, {tensor(name): each for name, each in graph.own_constants.items()})
