"""Finds the structure of a PyTorch trace: where each op came from, and the parts of a training step."""

import re
from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from perfgate.traces.origin import NOWHERE, Frame, Origin
from perfgate.traces.pytorch_events import Event

MODULE = "nn.Module: "
FUNCTION = re.compile(r"(.+\.py)\((\d{1,9})\): (\w+)")
BACKWARD = "autograd::engine::evaluate_function"
RANGES = {"data": "enumerate(DataLoader)#", "backward": BACKWARD, "optimizer": "Optimizer."}


class Span(NamedTuple):
    """An event with its start and end in nanoseconds."""

    start: int
    end: int
    thread: int
    event: Event


def origins_of(ops: Sequence[Span], frames: Sequence[Span]) -> list[Origin]:
    """Finds each op's origin in the frames around it, which give only a module's class and a function's first line."""
    found, listed = [NOWHERE] * len(ops), [*frames, *ops]
    stack: list[tuple[Span, Origin]] = []
    order = sorted(range(len(listed)), key=lambda n: (listed[n].thread, listed[n].start, -listed[n].end))
    for number in order if frames else ():
        span = listed[number]
        while stack and (stack[-1][0].thread != span.thread or stack[-1][0].end < span.end):
            stack.pop()
        origin = stack[-1][1] if stack else NOWHERE
        if number >= len(frames):
            found[number - len(frames)] = origin
        elif span.event.name.startswith(MODULE):
            name = ".".join(span.event.name.removeprefix(MODULE).rsplit("_", 1))
            stack.append((span, origin._replace(module=f"{origin.module}.{name}" if origin.module else name)))
        elif (function := FUNCTION.fullmatch(span.event.name)) and not function[1].startswith(("torch/", "torch\\")):
            frame = Frame(function[1], int(function[2]), f"def {function[3]}(")
            stack.append((span, origin._replace(frames=(*origin.frames, frame))))
    return found


def forward_ops(ops: Sequence[Span]) -> dict[int, int]:
    """Maps the place of each op of a backward pass to that of its forward op. The ops are in order of time."""
    by_sequence: dict[int | None, int] = {}
    passes: dict[int, tuple[int, int | None]] = {}  # By thread: the latest function's end, and its forward op.
    found = {}
    for place, op in enumerate(ops):
        end, forward = passes.get(op.thread, (0, None))
        if op.event.name.startswith(BACKWARD):
            # A parameter's gradient is stored right after it is computed, by a function that has no number.
            end, forward = passes[op.thread] = op.end, by_sequence.get(op.event.args.sequence, forward)
        if op.end <= end and forward is not None:
            found[place] = forward
        elif op.end > end and op.event.args.sequence is not None:
            by_sequence[op.event.args.sequence] = place  # Of the ops with one number, the last makes the function.
    return found


def phases_us(spans: Sequence[Span], runs: Sequence[tuple[int, int, int]]) -> Mapping[str, float]:
    """Divides the median step into its phases, if it has a backward pass. What lies in no other is the forward pass."""
    marked = {phase: [span for span in spans if span.event.name.startswith(name)] for phase, name in RANGES.items()}
    if not marked["backward"]:
        return {}
    steps = []
    for start, end, _ in runs:
        step = {phase: _covered_ns(own, start, end) / 1000 for phase, own in marked.items()}
        steps.append(step | {"forward": max(0, (end - start) / 1000 - sum(step.values()))})
    return {phase: median(step[phase] for step in steps) for phase in ("data", "forward", "backward", "optimizer")}


def _covered_ns(spans: Sequence[Span], start: int, end: int) -> int:
    total = 0
    for first, last in sorted((span.start, span.end) for span in spans if start <= span.start < end):
        total += max(0, last - max(first, start))
        start = max(start, last)
    return total
