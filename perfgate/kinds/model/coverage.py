"""Finds the work that a model's inputs did not reach, and work that changes from run to run."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from perfgate.normalize.findings import FedInput, Unexercised
from perfgate.normalize.profile import Group, Key, Profile
from perfgate.runtimes.graph import PASS_THROUGH_OPS, Graph, GraphNode

# Ops that cost nothing worth measuring in a branch, or that rightly meet empty tensors.
BOOKKEEPING = PASS_THROUGH_OPS | {
    "Concat",
    "ConstantOfShape",
    "Equal",
    "NonMaxSuppression",
    "NonZero",
    "Not",
    "Range",
    "Shape",
    "Size",
    "Transpose",
}
EMPTY_TENSOR = re.compile(r"[\[,]0[,\]]")
RANDOM_OPS = re.compile(r"Random.*|Multinomial|Bernoulli")


class ProfiledModel:
    """A model's graph with a profile of it, which together show what ran."""

    def __init__(self, graph: Graph, profile: Profile) -> None:
        self.graph, self.profile = graph, profile
        self.calls: Counter[str] = Counter()  # A run, by node.
        for group in profile.groups.values():
            for node in group.nodes:
                self.calls[node.name] += round(node.calls + 0.49)
        self._all_names_that_ran = "/\n".join(self.calls) + "/"
        self._names_at_the_top = Counter(node.name for node in graph.nodes)
        self._names_in_bodies = Counter(node.name for node in graph.all_nodes) - self._names_at_the_top

    def bodies_that_ran(self, node: GraphNode) -> dict[str, bool | None]:
        """Says which of a node's subgraphs ran. None where the profile cannot tell, as names may be shared."""
        ran = {key: self._ran(body) for key, body in node.bodies.items()}
        if node.op != "If" or len(ran) != 2:
            return ran
        if not any(ran.values()) and None not in ran.values():  # Fusions have renamed the nodes.
            return dict.fromkeys(ran)
        other = dict(zip(ran, reversed(ran.values()), strict=True))
        is_decided = {key: other[key] is False or (other[key] and self.calls[node.name] == 1) for key in ran}
        return {key: not other[key] if known is None and is_decided[key] else known for key, known in ran.items()}

    def _ran(self, body: Graph) -> bool | None:
        inside = Counter(node.name for node in body.all_nodes)
        own = [node for node in body.all_nodes if inside[node.name] == self._names_in_bodies[node.name]]
        if any(self._has_calls_in_a_body(node.name) for node in own):
            return True
        return False if any(node.op not in BOOKKEEPING for node in own) else None

    def _has_calls_in_a_body(self, name: str) -> bool:
        if outside := self._names_at_the_top[name]:
            return self.calls[name] > outside
        # A fused node keeps the name of one of its parts, with more around it.
        return name in self.calls or f"{name}/" in self._all_names_that_ran

    @cached_property
    def structures(self) -> set[object]:
        return {self.structure_of(body) for node in self.graph.all_nodes for body in node.bodies.values()}

    def structure_of(self, body: Graph) -> object:
        """Returns a key that is equal for subgraphs which differ only in names and in the values of weights."""

        def operands(node: GraphNode) -> Iterator[object]:
            for constant in (self.graph.constant(node, position) for position in range(len(node.inputs))):
                yield constant.dims, *(value for value in constant.values if isinstance(value, int))

        found = Counter((node.op, *sorted(node.attributes.items()), *operands(node)) for node in body.all_nodes)
        return frozenset(found.items())

    def twin_of(self, node: GraphNode, other: Graph) -> GraphNode | None:
        """Finds this model's counterpart of another's node, by name or else by position, as made-up names shift."""
        own, theirs = ([each for each in graph.all_nodes if each.op == node.op] for graph in (self.graph, other))
        named = [each for each in own if each.name == node.name]
        if len(own) == len(theirs) and len(named) != 1:
            return own[theirs.index(node)]
        return named[0] if len(named) == 1 else None

    def has_body(self, structure: object, twin: GraphNode | None, key: str) -> bool:
        if twin and key in twin.bodies:
            return structure == self.structure_of(twin.bodies[key])
        return structure in self.structures

    @property
    def does_the_same_every_run(self) -> bool:
        return all(float(group.calls).is_integer() for key, group in self.profile.groups.items() if key.shape)

    def calls_by_group(self) -> dict[object, float]:
        return {key: round(group.calls, 2) for key, group in self.profile.groups.items()}

    def empty_groups(self) -> dict[Key, Group]:
        def is_empty(key: Key) -> bool:
            outputs = re.findall(r"\[[^]]*\]", key.shape.partition("->")[2])
            is_work = BOOKKEEPING.isdisjoint((key.op, key.op.title().replace("_", "")))
            return is_work and bool(outputs) and all(map(EMPTY_TENSOR.search, outputs))

        return {key: group for key, group in self.profile.groups.items() if is_empty(key)}


def unexercised(head: ProfiledModel, base: ProfiledModel | None, inputs: list[FedInput]) -> list[Unexercised]:
    found = list(_skipped_bodies(head.graph, head, base, inputs, []))
    if empty := head.empty_groups():
        ops = list(dict.fromkeys(key.op for key in empty))
        nodes = list(dict.fromkeys(node.name for group in empty.values() for node in group.nodes))
        differs = base is not None and _differ_in_empty_work(head, base)
        found.append(Unexercised("ops ran on empty tensors", differs, ops=ops, nodes=nodes))
    return found


def _differ_in_empty_work(head: ProfiledModel, base: ProfiledModel) -> bool:
    if not head.does_the_same_every_run and head.graph.nodes:  # Then chance decides which tensors are empty.
        return head.structure_of(head.graph) != base.structure_of(base.graph)
    now, was = ({key: round(group.calls) for key, group in side.empty_groups().items()} for side in (head, base))
    return now != was


def _skipped_bodies(
    graph: Graph, head: ProfiledModel, base: ProfiledModel | None, inputs: list[FedInput], within: list[str]
) -> Iterator[Unexercised]:
    # One that is not in the profile had a constant condition, and the runtime removed it.
    for node in (node for node in graph.nodes if node.op in ("If", "Loop") and node.name in head.calls):
        ran = head.bodies_that_ran(node)
        twin = base.twin_of(node, head.graph) if base else None
        if base and twin and None in ran.values() and twin.bodies.keys() == ran.keys():
            ran = base.bodies_that_ran(twin)
        bodies = node.bodies.items()
        changed = [key for key, body in bodies if base and not base.has_body(head.structure_of(body), twin, key)]
        has_work = [key for key, body in bodies if any(inner.op not in BOOKKEEPING for inner in body.all_nodes)]
        working = {key: body for key, body in bodies if key in changed or key in has_work}
        for key, body in working.items():
            what = f"the loop {node.name} made no trips" if node.op == "Loop" else f"the {key} of {node.name} never ran"
            if ran[key] is False:
                yield Unexercised(what, key in changed, within)
            else:
                yield from _skipped_bodies(body, head, base, inputs, [*within, what])
        if node.op == "If" and working and set(ran.values()) == {None} and head.calls[node.name] == 1:
            shows = base is not None and head.calls_by_group() != base.calls_by_group()
            flags = "".join(f", with {each}" for each in inputs if each.name in head.graph.branch_flags())
            yield Unexercised(f"one branch of {node.name} never ran{flags}", len(changed) > (1 if shows else 0), within)


def changing_shapes(head: ProfiledModel) -> str | None:
    """Returns a warning if one process's runs did not all do the same work."""
    if head.does_the_same_every_run:
        return None
    lead = "Shapes differ from run to run, so the timings are noisier than they need to be"
    samplers = ", ".join(sorted({node.op for node in random_nodes(head.graph)}))
    cause = f"The model samples with {samplers}" if samplers else "The model keeps state or samples"
    return f"{lead}. {cause}. To pin them, set its noise or temperature to 0, or export it with the noise as an input."


def random_nodes(graph: Graph) -> list[GraphNode]:
    return [node for node in graph.all_nodes if RANDOM_OPS.fullmatch(node.op)]
