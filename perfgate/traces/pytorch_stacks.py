"""The origins of ops in a PyTorch trace that was recorded with `with_stack=True`."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from perfgate.traces.origin import NOWHERE, Frame, Origin
from perfgate.traces.pytorch_events import Event

MODULE = "nn.Module: "
FUNCTION = re.compile(r"(.+\.py)\((\d{1,9})\): (\w+)")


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
