"""Completes QNN's profile of the NPU from the model, and fits it into ONNX Runtime's profile of the same runs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfgate.errors import PerfgateError
from perfgate.normalize.onnx_origins import origin_of
from perfgate.runtimes.graph import Graph, GraphNode
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.runtimes.onnx_shapes import tensor_types
from perfgate.runtimes.onnxruntime import QNN
from perfgate.runtimes.opaque import is_opaque
from perfgate.traces.onnxruntime_events import NO_VALUE
from perfgate.traces.onnxruntime_pool import log_pool
from perfgate.traces.origin import FUSION_SUFFIX
from perfgate.traces.qnn import PARTITION
from perfgate.traces.trace import Form, Node, Trace

COUNTER = re.compile(r"(_token)?_\d+$")  # The runtime adds one each time that it rewrites a node.
MATRIX_OPS = {"MatMul", "Gemm", "Conv", "ConvTranspose"}
ACTIVATIONS = {"Relu", "LeakyRelu", "PRelu", "Clip", "Tanh", "Sigmoid", "HardSigmoid", "HardSwish", "Gelu", "Elu"}
BETWEEN = {"Add", "QuantizeLinear", "DequantizeLinear"}  # With one computed input, these may lie between the two.
NO_MODEL = (
    "QNN's profile has no shapes, and its ops are guessed from their names. "
    "To have both, put the .onnx model beside the CSV, or list it under `sources`."
)
NO_SHAPES = "To have the shapes of QNN's nodes, install perfgate with its extra, perfgate[onnx]."


class _Event(NamedTuple):
    node: Node
    took_ns: int


def described(trace: Trace, models: Sequence[Path]) -> Trace:
    """Gives each node its op, shape and origin, from the one of `models` that has most of the nodes."""
    names = {node.name for node in trace.nodes if node != PARTITION} - {"Input", "Output"}
    matches = {model: _matched(names, read_graph(model)) for model in dict.fromkeys(models)}
    most = max(map(len, matches.values()), default=0)
    best = [model for model, found in matches.items() if len(found) == most > len(names) / 2]
    if len(best) != 1:
        trace.warnings += [NO_MODEL] if names else []
        return trace
    found, graph, types = matches[best[0]], read_graph(best[0]), tensor_types(best[0])
    whole = Trace(trace.source, runs=trace.runs, warnings=trace.warnings + [NO_SHAPES] * (types is None))
    whole.defects += trace.defects
    nodes = {name: _node(own, types or {}) for name, own in found.items()}
    for start_ns, took_ns, events in _partition_calls(trace):
        whole.add(PARTITION, 0, start_ns, took_ns)
        times = _with_activations_fused([found.get(each.node.name) for each in events], events, graph)
        for event, own_ns in zip(events, times, strict=True):
            whole.add(nodes.get(event.node.name, event.node), 0, start_ns, own_ns)
            start_ns += own_ns
    return whole


def nest(inner: Trace, outer: Trace) -> None:
    """Adds the nodes of QNN's profile to the partitions' calls in ONNX Runtime's, whose own time is then the rest."""
    nodes, spans = list(outer.nodes), outer.events
    events = zip(spans.start_ns, spans.duration_ns, spans.thread, outer.event_node, strict=True)
    calls, own = sorted(each[:3] for each in events if _is_a_partition(nodes[each[3]])), _partition_calls(inner)
    if len(calls) != len(own):
        raise PerfgateError(
            f"QNN's CSV has {len(own)} calls, and the JSON profile beside it {len(calls)}. Record both in one session"
        )
    outer.warnings += inner.warnings
    outer.defects += inner.defects
    if not any(inside for *_, inside in own):
        return
    log_pool(outer.pool, len(outer.event_node), [NO_VALUE])
    for (start_ns, took_ns, thread), (*_, inside) in zip(calls, own, strict=True):
        fit = min(1, took_ns / max(1, sum(each.took_ns for each in inside)))
        for node, own_ns in inside:
            outer.add(node, thread, start_ns, int(own_ns * fit))
            start_ns += int(own_ns * fit)
    forms = outer.nodes.forms.items()
    outer.nodes.forms = {f._replace(op=PARTITION.op) if _is_a_partition(f) else f: number for f, number in forms}


def _is_a_partition(node: Node | Form) -> bool:
    return node.provider == QNN and is_opaque(node.op, QNN)


def _partition_calls(trace: Trace) -> list[tuple[int, int, list[_Event]]]:
    """Lists each call's start, its duration and its nodes."""
    nodes, calls = list(trace.nodes), list[tuple[int, int, list[_Event]]]()
    for number, start_ns, took_ns in zip(
        trace.event_node, trace.events.start_ns, trace.events.duration_ns, strict=True
    ):
        if nodes[number] == PARTITION:
            calls.append((start_ns, took_ns, []))
        else:
            calls[-1][2].append(_Event(nodes[number], took_ns))
    return calls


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


def _with_activations_fused(own: list[GraphNode | None], events: list[_Event], graph: Graph) -> list[int]:
    """Gives the time of a bias and an activation to the matrix op before them. The NPU may book it on any of them."""
    times, place = [each.took_ns for each in events], {node: at for at, node in enumerate(own)}
    for at, node in enumerate(own):
        if (
            node
            and (node.op in ACTIVATIONS or node.op == "Add")
            and (main := _fused_into(node, graph))
            and main in place
        ):
            times[place[main]], times[at] = times[place[main]] + times[at], 0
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
