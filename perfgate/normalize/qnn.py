"""Completes QNN's profile of the NPU from the model, and fits it into ONNX Runtime's profile of the same runs."""

import re
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from more_itertools import split_before

from perfgate.errors import PerfgateError
from perfgate.normalize.onnx_origins import origin_of
from perfgate.runtimes.graph import Graph, GraphNode
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.runtimes.onnxruntime import QNN
from perfgate.runtimes.opaque import is_opaque
from perfgate.traces.onnxruntime_pool import NO_VALUE, log_pool
from perfgate.traces.origin import FUSION_SUFFIX
from perfgate.traces.qnn import PARTITION, add_inside
from perfgate.traces.trace import Form, Node, NodeCall, Trace

COUNTER = re.compile(r"(_token)?_\d+$")  # The runtime adds one each time that it rewrites a node.
MATRIX_OPS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}
ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Elu"}
BETWEEN = {"Add", "QuantizeLinear", "DequantizeLinear"}  # With one computed input, these may lie between the two.
NO_MODEL = (
    "QNN's profile has no shapes, and its ops are guessed from their names. "
    "To have both, put the .onnx model beside the CSV, or list it under `sources`."
)
NO_SHAPES = "To have the shapes of QNN's nodes, install perfgate with its extra, perfgate[onnx]."


def described(trace: Trace, models: Sequence[Path]) -> Trace:
    """Gives each node its op, shape and origin, from the one of `models` that has most of the nodes."""
    names = {node.name for node in trace.nodes if node != PARTITION} - {"Input", "Output"}
    matches = {model: _matched(names, read_graph(model)) for model in dict.fromkeys(models)}
    most = max(map(len, matches.values()), default=0)
    best = [model for model, found in matches.items() if len(found) == most > len(names) / 2]
    if len(best) != 1:
        trace.warnings += [NO_MODEL] if names else []
        return trace
    found, graph, types = matches[best[0]], read_graph(best[0]), _tensor_types(best[0])
    whole = Trace(trace.source, runs=trace.runs, warnings=trace.warnings, defects=trace.defects)
    if types is None:
        whole.warnings.append(NO_SHAPES)
    nodes = {name: _node(own, types or {}) for name, own in found.items()}
    for partition, *inside in _by_partition(trace):
        whole.add(*partition)
        times = _with_activations_fused(inside, found, graph)
        completed = (nodes.get(call.node.name, call.node) for call in inside)
        add_inside(whole, list(zip(completed, times, strict=True)), 0, partition.start_ns, partition.duration_ns)
    return whole


def nest(inner: Trace, outer: Trace) -> None:
    """Adds the nodes of QNN's profile to the partitions' calls in ONNX Runtime's, whose own time is then the rest."""
    calls = sorted((call for call in outer.calls() if _is_a_partition(call.node)), key=lambda call: call.start_ns)
    own = _by_partition(inner)
    if len(calls) != len(own):
        raise PerfgateError(
            f"QNN's CSV has {len(own)} calls, and the JSON profile beside it {len(calls)}. Record both in one session"
        )
    outer.warnings += inner.warnings
    outer.defects += inner.defects
    if not any(inside for _, *inside in own):
        return
    log_pool(outer.pool, len(outer.event_node), [NO_VALUE])
    for (_, thread, start_ns, whole_ns), (_, *inside) in zip(calls, own, strict=True):
        add_inside(outer, [(each.node, each.duration_ns) for each in inside], thread, start_ns, whole_ns)
    forms = outer.nodes.forms.items()
    outer.nodes.forms = {f._replace(op=PARTITION.op) if _is_a_partition(f) else f: number for f, number in forms}


def _is_a_partition(node: Node | Form) -> bool:
    return node.provider == QNN and is_opaque(node.op, QNN)


def _by_partition(trace: Trace) -> list[list[NodeCall]]:
    """Lists each call of a partition, followed by those of its nodes."""
    return list(split_before(trace.calls(), lambda call: call.node == PARTITION))


def _matched(names: set[str], graph: Graph) -> dict[str, GraphNode]:
    """Finds the model's node for each name. QNN calls one without a name after its op and its position."""
    by_name = {node.name if node.is_named else "".join(node.name.rsplit("_", 1)): node for node in graph.nodes}

    def find(name: str) -> GraphNode | None:
        shorter = FUSION_SUFFIX.sub("", COUNTER.sub("", name))
        return by_name.get(name) or (find(shorter) if shorter != name else None)

    return {name: node for name in names if (node := find(name))}


def _node(own: GraphNode, types: dict[str, str]) -> Node:
    inputs, outputs = (", ".join(types[each] for each in side if each in types) for side in (own.inputs, own.outputs))
    return Node("op", own.op, QNN, f"{inputs} -> {outputs}".strip() if outputs else inputs, own.name, origin_of(own))


def _with_activations_fused(calls: list[NodeCall], found: dict[str, GraphNode], graph: Graph) -> list[int]:
    """Gives the time of a bias and an activation to the matrix op before them. The NPU may book it on any of them."""
    times = [call.duration_ns for call in calls]
    own = [found.get(call.node.name) for call in calls]
    place = {node: at for at, node in enumerate(own) if node}
    for at, node in enumerate(own):
        if node and node.op in {*ACTIVATIONS, "Add"} and (main := _fused_into(node, graph)) in place:
            times[place[main]] += times[at]
            times[at] = 0
    return times


def _fused_into(node: GraphNode, graph: Graph) -> GraphNode | None:
    """Finds the matrix op whose result goes to this node and nowhere else."""
    if node.op in MATRIX_OPS:
        return node
    computed = [name for name in node.inputs if name and not _is_constant(name, graph)]
    if node.op not in {*ACTIVATIONS, *BETWEEN} or len(computed) != 1 or len(graph.consumers[computed[0]]) != 1:
        return None
    return next((_fused_into(before, graph) for before in graph.producers.get(computed[0], ())), None)


def _is_constant(tensor: str, graph: Graph) -> bool:
    quantized = (each.inputs[0] for each in graph.producers.get(tensor, ()) if each.op == "DequantizeLinear")
    return any(each in graph.constants for each in (tensor, *quantized))


def _tensor_types(model: Path) -> dict[str, str] | None:
    """Gives each tensor's type as a profile writes it, as in "float[1,8]". None without the onnx package."""
    status = model.stat()
    return _infer_once(model, status.st_size, status.st_mtime_ns) if find_spec("onnx") else None


@lru_cache(maxsize=8)
def _infer_once(model: Path, *_version: int) -> dict[str, str]:
    import onnx

    graph = onnx.shape_inference.infer_shapes(onnx.load(model, "protobuf", load_external_data=False)).graph
    found: dict[str, tuple[int, list[object]]] = {
        each.name: (tensor.elem_type, [dim.dim_value if dim.HasField("dim_value") else "?" for dim in tensor.shape.dim])
        for each in (*graph.input, *graph.value_info, *graph.output)
        if (tensor := each.type.tensor_type).HasField("shape")
    }
    found |= {each.name: (each.data_type, list(each.dims)) for each in graph.initializer}
    return {
        name: f"{onnx.TensorProto.DataType.Name(element).lower()}[{','.join(map(str, dims))}]"
        for name, (element, dims) in found.items()
    }
