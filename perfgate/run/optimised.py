"""Asks workers for the graph that the runtime really runs, to find where its fused and inserted nodes came from."""

from collections.abc import Mapping, Sequence

from perfgate.normalize.onnx_origins import NodeOrigins
from perfgate.normalize.sample import Role
from perfgate.run.pair import Pair
from perfgate.run.sampler import Samples
from perfgate.run.side import Side, SideError
from perfgate.runtimes.graph import Graph
from perfgate.runtimes.onnx_graph import read_graph
from perfgate.system.janitor import remove
from perfgate.system.scratch import Scratch

# The others compile their part of the graph, which can take minutes and cannot be saved.
PLAIN_PROVIDERS = {"CUDAExecutionProvider", "ROCMExecutionProvider"}


def trace_origins(
    pair: Pair,
    sides: Mapping[Role, Side],
    origins: Mapping[Role, NodeOrigins],
    taken: Sequence[Samples],
    scratch: Scratch,
) -> None:
    """The last thing that a pair does, as its models are unloaded. A failure costs only some labels."""
    for role, own in origins.items():
        logs = (profile.log for samples in taken if (profile := samples[role].profile))
        names = list(dict.fromkeys(label.name for log in logs if log for label in log.labels))
        if not PLAIN_PROVIDERS.issuperset(sides[role].case.benchmark.accelerators) or not own.needs_tracing(names):
            continue
        path = scratch.new_directory("optimised") / "model.onnx"
        try:
            pair.ask(role, "save_optimised", path=str(path))
            own.trace_through(read_graph(path), names)
        except (SideError, OSError):
            own.trace_through(Graph())
        remove(path.parent)
