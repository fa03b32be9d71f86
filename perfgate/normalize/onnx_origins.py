"""Finds the origin of each node that ONNX Runtime profiles, through the fusions that it has made."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from perfgate.runtimes.graph import Graph, GraphNode
from perfgate.runtimes.onnx_graph import metadata_of
from perfgate.traces.origin import FUSION_SUFFIX, KERNEL_OF, NOWHERE, Frame, Origin, origin_in_name

STACK_FRAME = re.compile(r'File "(.*)", line (\d{1,9}), in .*(?:\r?\n(?! *File ")(.*))?')
# A node in the blocked layout is named after a tensor that it stands in for.
NAMED_AFTER_A_TENSOR = re.compile(r"(.+?)(?:_bn|_mul)?_nchwc(?:_token_\d+)?")
MAX_HOPS = 8


class NodeOrigins:
    """Looks up a profiled node's module and stack by its name, using the optimised graph for fused nodes."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.is_traced = graph, False
        self._known: dict[str, Origin] = {}

    def __call__(self, name: str) -> Origin:
        if name in self._ambiguous:
            return NOWHERE
        if name not in self._known:
            # A device's work is named after its node, and OpenVINO names some nodes after their outputs.
            own = name.partition(KERNEL_OF)[0]
            node = self._named(name) or self._named(own) or next(iter(self.graph.producers.get(own, ())), None)
            self._known[name] = origin_of(node) if node else origin_in_name(own)
        return self._known[name]

    def needs_tracing(self, names: Iterable[str]) -> bool:
        is_new = not self.is_traced and any(name not in self._by_name for name in names)
        return is_new and any(origin_of(node) != NOWHERE for node in self.graph.all_nodes)

    def trace_through(self, optimised: Graph, profiled: Sequence[str] = ()) -> None:
        """Maps the optimised graph's nodes to their origins. `profiled` has a profile's names in run order."""
        self.is_traced = True
        found = {node: origin_of(own) for node in optimised.all_nodes if (own := self._source_of(node, optimised))}
        for _ in range(MAX_HOPS):
            unknown = [node for node in optimised.all_nodes if found.get(node, NOWHERE) == NOWHERE]
            for node in unknown:
                origins = (found.get(each, NOWHERE) for each in _neighbours(node, optimised))
                found[node] = next((each for each in origins if each != NOWHERE), NOWHERE)
        self._known |= {node.name: origin for node, origin in found.items() if node.is_named}
        # The profile numbers a node without a name in a way that the saved graph does not keep, but the order holds.
        unnamed = [node for node in optimised.all_nodes if not node.is_named]
        taken = {node.name for node in optimised.all_nodes if node.is_named}
        for op in {node.op for node in unnamed}:
            nodes = [node for node in unnamed if node.op == op]
            names = [name for name in profiled if name.rpartition("_")[0] == op and name not in taken]
            self._known |= zip(names, map(found.__getitem__, nodes), strict=True) if len(names) == len(nodes) else ()

    @cached_property
    def _by_name(self) -> dict[str, GraphNode]:
        return {node.name: node for node in reversed(self.graph.all_nodes)}

    @cached_property
    def _ambiguous(self) -> set[str]:
        """The names shared by nodes of different origins, as in two branches. The profile cannot tell them apart."""
        twins = (node for node in self.graph.all_nodes if self._by_name[node.name] is not node)
        return {node.name for node in twins if origin_of(node) != origin_of(self._by_name[node.name])}

    def _named(self, name: str) -> GraphNode | None:
        return self._by_name.get(name) or self._by_name.get(FUSION_SUFFIX.sub("", name))

    def _source_of(self, node: GraphNode, optimised: Graph) -> GraphNode | None:
        """Finds the node of the original model that does most of an optimised node's work."""
        if node.op.startswith("Reorder"):
            return None
        named = self._named(node.name) if node.is_named else None
        if named and _is_alike(named.op, node.op):
            return named
        after = NAMED_AFTER_A_TENSOR.fullmatch(node.name)
        parts = list(self._fused_into([after[1]] if after else node.outputs, optimised))
        return next((part for part in parts if _is_alike(part.op, node.op)), named or next(iter(parts), None))

    def _fused_into(self, outputs: Iterable[str], optimised: Graph) -> Iterator[GraphNode]:
        """Yields the original nodes upstream of some tensors, nearest first, up to tensors that the optimiser kept."""
        tensors, seen = list(outputs), set[GraphNode]()
        for _ in range(MAX_HOPS):
            nodes = [node for name in tensors for node in self.graph.producers.get(name, ()) if node not in seen]
            yield from nodes
            seen.update(nodes)
            tensors = [name for node in nodes for name in node.inputs if name not in optimised.producers]


def origin_of(node: GraphNode) -> Origin:
    """Reads a node's origin from the metadata of PyTorch's exporter, or else from its name."""
    metadata = metadata_of(node)
    frames = tuple(
        Frame(path, int(line), text.strip())
        for path, line, text in STACK_FRAME.findall(metadata.get("pkg.torch.onnx.stack_trace", ""))
    )
    scopes = re.findall(r"'([^']*)'", metadata.get("pkg.torch.onnx.name_scopes", ""))
    module = scopes[-2] if len(scopes) > 1 else origin_in_name(node.name).module
    weight = node.inputs[1] if len(node.inputs) > 1 else ""
    if "FuseBatchNorm" in metadata.get("pkg.onnxscript.rewriter.rule_name", "") and weight.endswith(".weight"):
        module = weight.removesuffix(".weight")  # The exporter gives a fused convolution its batch norm's module.
    return Origin(module, frames)


def _is_alike(op: str, fused_op: str) -> bool:
    return op.replace("Gemm", "MatMul") in fused_op.replace("Gemm", "MatMul") or fused_op in op


def _neighbours(node: GraphNode, graph: Graph) -> list[GraphNode]:
    """Lists the nodes whose origin an inserted node may take, best first. A reorder takes its non-blocked side's."""
    before = [each for name in node.inputs for each in graph.producers.get(name, ())]
    after = [each for name in node.outputs for each, _ in graph.consumers.get(name, ())]
    return before + after if node.op == "ReorderInput" else after + before
