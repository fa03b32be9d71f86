"""Finds out what torch.compile, JAX and Numba have compiled, where and why. Nothing here imports one."""

from __future__ import annotations

import re
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, Iterable, Iterator, NamedTuple

from ..contract import Compiled, CompilerEvent
from .own_files import is_own

LONGEST_REASON = 200


class _JaxEvent(NamedTuple):
    name: str
    seconds: float
    function: str
    lines: list[tuple[str, int]]  # Innermost first.


_of_jax: list[_JaxEvent] = []
_of_numba: list[object] = []
_of_torch: dict[tuple[str, str], None] = {}  # The stack and the description of each operation in a graph.


def watch_jax(jax: Any) -> None:
    def note(name: str, seconds: float, **facts: Any) -> None:
        if "/compile/" in name:
            lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(sys._getframe())]
            _of_jax.append(_JaxEvent(name, seconds, facts.get("fun_name", "a function"), lines))

    with suppress(AttributeError):
        jax.monitoring.register_event_duration_secs_listener(note)


def watch_torch(output_graph: Any) -> None:
    """Notes each graph's operations, as a profile shows only the whole graph."""

    def note(self: Any, module: Any, *others: Any, **named: Any) -> Any:
        for node in (node for node in module.graph.nodes if node.op.startswith("call") and node.stack_trace):
            value = node.meta.get("example_value")
            name = getattr(node.target, "__name__", node.target)
            _of_torch[node.stack_trace, f"{name} {getattr(value, 'dtype', '')} {getattr(value, 'shape', '')}"] = None
        return hand_over(self, module, *others, **named)

    with suppress(AttributeError):
        hand_over = output_graph.OutputGraph.call_user_compiler
        output_graph.OutputGraph.call_user_compiler = note


def watch_numba(events: Any) -> None:
    listener = events.RecordingListener()
    listener.buffer = _of_numba
    events.register("numba:compiler_lock", listener)


def _dynamo(name: str, default: Any) -> Any:
    return getattr(sys.modules.get("torch._dynamo.utils"), name, default)


def torch_graphs() -> int:
    return int(_dynamo("counters", {}).get("stats", {}).get("unique_graphs", 0))


def torch_activity() -> int:
    return int(sum(_dynamo("counters", {}).get("frames", {}).values())) + torch_graphs()


def compiler_activity() -> int:
    """Gives a number that grows whenever a compiler looks at a function."""
    return torch_activity() + len(_of_jax) + len(_of_numba)


def jax_activity() -> int:
    return len(_of_jax)


def compiled(root: Path, jax_activity_when_warm: int) -> Compiled:
    """Sums up all that was compiled. What JAX has compiled since it was warm is a retrace."""
    graphs = torch_graphs() + sum("backend_compile" in event.name for event in _of_jax)
    seconds = _dynamo("calculate_time_spent", dict)().get("total_wall_time", 0) + sum(e.seconds for e in _of_jax)
    events = dict.fromkeys(_events(root, _of_jax[jax_activity_when_warm:]))
    return Compiled(graphs, len(_graph_breaks()), seconds * 1e6, list(events))


def _graph_breaks() -> list[tuple[list[tuple[str, int]], str]]:
    """Lists the lines and the reason of each. After one in a loop, PyTorch gives up the whole function."""
    breaks = _dynamo("graph_break_reasons", ())
    found = [([(f.filename, f.lineno) for f in reversed(each.user_stack)], each.reason) for each in breaks]
    for attempt in _dynamo("get_compilation_metrics", list)():
        if file := getattr(attempt, "fail_user_frame_filename", None):
            found.append(([(file, attempt.fail_user_frame_lineno)], attempt.fail_reason or ""))
    return found


def _events(root: Path, retraces: list[_JaxEvent]) -> Iterator[CompilerEvent]:
    def at(kind: str, lines: Iterable[tuple[str, int]], reason: str) -> list[CompilerEvent]:
        own = [(Path(file).relative_to(root).as_posix(), line) for file, line in lines if is_own(file, root)]
        return [CompilerEvent(kind, *place, reason.strip().partition("\n")[0][:LONGEST_REASON]) for place in own[:1]]

    for lines, reason in _graph_breaks():
        yield from at("graph break", lines, reason)
    for stack, operation in _of_torch:
        frames = re.findall(r'File "(.*)", line (\d+)', stack)
        yield from at("operation", [(file, int(line)) for file, line in reversed(frames)], operation)
    # A function's trace ends after those of the functions inside it.
    for event in [event for event in retraces if "trace" in event.name][-1:]:
        yield from at("retrace", event.lines, f"JAX still traces {event.function} in the timed runs")
    for code, reasons in _dynamo("guard_failures", {}).items():
        for reason in reasons[:1]:
            yield from at("recompilation", [(code.co_filename, code.co_firstlineno)], str(reason).partition(": ")[2])


def forget_compiled_graphs() -> None:
    """Has the next case compile for itself. torch.compile would compile for any size once it has seen two."""
    if _of_jax:
        sys.modules["jax"].clear_caches()
        _of_jax.clear()
    if "torch._dynamo" in sys.modules:
        sys.modules["torch._dynamo"].reset()
        sys.modules["torch._dynamo.utils"].counters.clear()
        _dynamo("clear_compilation_metrics", list)()
        _of_torch.clear()
