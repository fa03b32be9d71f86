"""A model's structure without its weights, in ONNX's terms."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

# These pass on the values of their first operand, perhaps rearranged or in part.
PASS_THROUGH_OPS = {
    "ArrayFeatureExtractor",
    "Cast",
    "Expand",
    "Flatten",
    "Gather",
    "Identity",
    "Reshape",
    "Slice",
    "Squeeze",
    "Unsqueeze",
}
KEEPS_MEANING = {"Imputer", "ReduceMax"}  # Of a category, and of a length.
# The operands whose values, and not only shapes, decide how large an op's output is or what runs next.
DECIDES_WORK = {
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "If": (0,),
    "Loop": (0, 1),
    "NonMaxSuppression": (0, 1, 2, 3, 4),
    "NonZero": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Resize": (2, 3),
    "Slice": (1, 2, 4),
    "SplitToSequence": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unique": (0,),
}


class Constant(NamedTuple):
    """A constant tensor of the graph."""

    dims: tuple[int, ...]
    values: Sequence[Any] = ()  # Flat. Only those of a small tensor are read.


@dataclass(frozen=True, eq=False)
class GraphNode:
    """One op of a graph."""

    op: str
    name: str  # As the profiler will call it.
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # Integers and strings only.
    bodies: Mapping[str, "Graph"] = field(default_factory=dict)
    metadata: Sequence[bytes] = ()  # Still encoded, as most runs have no use for it.
    is_named: bool = True  # If not, its name is made from its position.


class Use(NamedTuple):
    """A node that reads a tensor, and as which operand."""

    node: GraphNode
    operand: int
    element: int | None = None  # The one position that was picked out of the tensor on the way, if any.


@dataclass(frozen=True, eq=False)
class Graph:
    """A model's or a subgraph's nodes, constants and inputs."""

    nodes: Sequence[GraphNode] = ()
    own_constants: Mapping[str, Constant] = field(default_factory=dict)
    input_shapes: Mapping[str, list[int | str | None] | None] = field(default_factory=dict)  # None if undeclared.
    flags: Sequence[str] = ()  # The inputs that hold one boolean.

    @cached_property
    def all_nodes(self) -> list[GraphNode]:
        """Every node, including those inside branches and loops."""
        return [*self.nodes, *(inner for body in self._bodies() for inner in body.all_nodes)]

    @cached_property
    def constants(self) -> dict[str, Constant]:
        inner = {name: each for body in self._bodies() for name, each in body.constants.items()}
        return {**inner, **self.own_constants}

    def constant(self, node: GraphNode, operand: int) -> Constant:
        """Returns a node's constant operand, or an empty constant if the operand is missing or computed."""
        return self.constants.get(node.inputs[operand] if operand < len(node.inputs) else "", Constant(()))

    def uses(self, tensor: str, element: int | None = None, depth: int = 8) -> Iterator[Use]:
        """Yields the nodes that use a tensor's values, looking through ops that only pass them on."""
        for node, operand in self.consumers.get(tensor, ()):
            yield Use(node, operand, element)
            if depth and (node.op in PASS_THROUGH_OPS or node.op in KEEPS_MEANING) and operand == 0:
                picked = self.constant(node, 1).values if node.op in ("Gather", "ArrayFeatureExtractor") else ()
                yield from self.uses(node.outputs[0], picked[0] if len(picked) == 1 else element, depth - 1)

    def sources(self, tensors: Sequence[str]) -> set[str]:
        """Returns all the tensors on whose values these depend."""
        found, waiting = set(), list(tensors)
        while waiting:
            if (tensor := waiting.pop()) not in found:
                found.add(tensor)
                for node in self.producers.get(tensor, ()):
                    waiting += [] if node.op in ("Shape", "Size") else node.inputs
                    waiting += (name for body in node.bodies.values() for inner in body.nodes for name in inner.outputs)
        return found

    @cached_property
    def deciding_work(self) -> set[str]:
        """The tensors whose values can change how much work a run does."""
        operands = ((node, operand) for node in self.all_nodes for operand in DECIDES_WORK.get(node.op, ()))
        return self.sources([node.inputs[operand] for node, operand in operands if operand < len(node.inputs)])

    def branch_flags(self) -> list[str]:
        """Returns the boolean inputs that select a branch."""
        conditions = self.sources([node.inputs[0] for node in self.all_nodes if node.op == "If" and node.inputs])
        return [name for name in self.flags if name in conditions]

    def _bodies(self) -> Iterator["Graph"]:
        return (body for node in self.nodes for body in node.bodies.values())

    @cached_property
    def consumers(self) -> dict[str, list[tuple[GraphNode, int]]]:
        found: dict[str, list[tuple[GraphNode, int]]] = {}
        for node in self.all_nodes:
            for operand, tensor in enumerate(node.inputs):
                found.setdefault(tensor, []).append((node, operand))
        return found

    @cached_property
    def producers(self) -> dict[str, list[GraphNode]]:
        """The nodes that write each tensor. There may be several, as two branches may use the same name."""
        found: dict[str, list[GraphNode]] = {}
        for node in self.all_nodes:
            for tensor in node.outputs:
                found.setdefault(tensor, []).append(node)
        return found
