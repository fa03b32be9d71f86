"""Writes op calls as a Chrome trace, on one timeline where containment means "ran inside" and nothing else."""

from __future__ import annotations

import json
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

# Readers take an interval that only touches the end of another to lie inside it.
GAP_NS = 1


class Call:
    """One call of an op, or a whole run, with the calls that were made inside it."""

    __slots__ = ("duration_ns", "index", "inner", "name", "start_ns", "subgraph")

    def __init__(self, name: str, subgraph: int, index: int, start_ns: int | None, duration_ns: int) -> None:
        self.name = name
        self.subgraph = subgraph
        self.index = index
        self.start_ns = start_ns  # None for a kernel that timed itself, as XNNPACK's do.
        self.duration_ns = duration_ns
        self.inner: list[Call] = []  # In the order in which they began.


class Label(NamedTuple):
    """How a call is named in the trace."""

    op: str
    provider: str
    shape: str
    node: str
    tensor: str = ""  # Its first output, whose name says which layer it belongs to.


def write_trace(
    path: str, source: str, runs: list[Call], label_of: Callable[[Call], Label], warnings: list[str]
) -> None:
    with Path(path).open("w", encoding="ascii") as file:
        file.write(f'{{"perfgateTrace": 1, "source": "{source}", "warnings": {json.dumps(warnings)}, "traceEvents": [')
        file.writelines(("," if count else "") + "\n" + line for count, line in enumerate(_events(runs, label_of)))
        file.write("\n]}\n")


def _events(runs: list[Call], label_of: Callable[[Call], Label]) -> Iterator[str]:
    free_from = 0
    for run in runs:
        run_start = max(free_from, (run.start_ns or 0) - (runs[0].start_ns or 0))
        placed = sorted(_lay_out(run, run_start, run.duration_ns), key=lambda each: each[1])
        free_from = run_start + placed[0][2] + GAP_NS
        for call, start_ns, duration_ns in placed:
            times = f'"ts": {start_ns / 1000:.3f}, "dur": {duration_ns / 1000:.3f}'
            fields = '"cat": "run", "name": "run"' if call is run else _fields_of(label_of(call))
            yield f'{{"ph": "X", "pid": 1, "tid": 1, {times}, {fields}}}'


@lru_cache(maxsize=None)
def _fields_of(label: Label) -> str:
    args = {"provider": label.provider, "shape": label.shape, "node": label.node, "tensor": label.tensor}
    return json.dumps({"cat": "op", "name": label.op, "args": args})[1:-1]


def _lay_out(call: Call, start_ns: int, duration_ns: int) -> Iterator[tuple[Call, int, int]]:
    """Yields the start and duration of each call under `call`, then its own, which grows only by the gaps."""
    total_ns = sum(each.duration_ns for each in call.inner)
    # Calls that overlapped on several threads share the time that passed.
    durations = [
        each.duration_ns * duration_ns // total_ns if total_ns > duration_ns else each.duration_ns
        for each in call.inner
    ]
    free_from, end_ns, still_to_place = start_ns + GAP_NS, start_ns + duration_ns, sum(durations)
    for each, its_duration in zip(call.inner, durations):
        its_start = free_from
        if each.start_ns is not None and call.start_ns is not None:
            measured = start_ns + each.start_ns - call.start_ns
            its_start = max(free_from, min(measured, end_ns - still_to_place))
        placed = list(_lay_out(each, its_start, its_duration))
        yield from placed
        free_from = its_start + placed[-1][2] + GAP_NS
        still_to_place -= its_duration
    yield call, start_ns, (max(end_ns, free_from) if call.inner else end_ns) - start_ns
