"""Replaces calls of a model's own functions by their nodes, as the runtime does when it loads the model."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from perfgate.runtimes.graph import Graph, GraphNode


class Function(NamedTuple):
    """A function that a model defines."""

    inputs: list[str]
    outputs: list[str]
    graph: Graph


def inlined(graph: Graph, functions: Mapping[str, Function]) -> Graph:
    if not functions:
        return graph
    nodes, constants = list[GraphNode](), dict(graph.own_constants)
    for node in graph.nodes:
        if node.op in functions:
            # A function may have the name of the standard op that it wraps.
            others = {name: each for name, each in functions.items() if name != node.op}
            body = inlined(_at_its_call(functions[node.op], node), others)
            nodes += (replace(each, metadata=each.metadata or node.metadata) for each in body.nodes)
            constants |= body.own_constants
        else:
            nodes.append(replace(node, bodies={key: inlined(body, functions) for key, body in node.bodies.items()}))
    return replace(graph, nodes=nodes, own_constants=constants)


def _at_its_call(function: Function, call: GraphNode) -> Graph:
    ends = dict(zip(function.inputs, call.inputs, strict=False))
    ends.update(zip(function.outputs, call.outputs, strict=False))
    return _renamed(function.graph, lambda name: ends.get(name, f"{call.name}/{name}"), f"_inlfunc_{call.op}_")


def _renamed(graph: Graph, tensor: Callable[[str], str], prefix: str) -> Graph:
    nodes = [
        replace(
            node,
            name=prefix + node.name,
            inputs=list(map(tensor, node.inputs)),
            outputs=list(map(tensor, node.outputs)),
            bodies={key: _renamed(body, tensor, prefix) for key, body in node.bodies.items()},
        )
        for node in graph.nodes
    ]
    return Graph(nodes, {tensor(name): each for name, each in graph.own_constants.items()})
