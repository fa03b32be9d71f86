"""Names the op calls of a profiled .tflite model and writes them as a Chrome trace."""

from __future__ import annotations

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import Callable, Iterator, NamedTuple

from ..contract import Spec, WorkerError
from .graph import Graph, ShapeOf
from .request import wants_xnnpack
from .timeline import GAP_NS, Call, lay_out

XNNPACK_NAME = re.compile(r"(?i:xnnpack)| \(N[A-Z]+[,)]")  # Kernels name a layout: "Add (ND, F32)".
NODE_NUMBER = re.compile(r"[ :]\d+(?= |$)")  # As in the GPU delegate's "convolution_2d 1 -> relu 2".

NOTHING_DELEGATED = (
    "XNNPACK was asked for but took none of this model's ops, so all of them ran on builtin kernels. "
    "That is right only if it supports none of them; if so, set `options: {xnnpack: false}`."
)
LOOP_OVERHEAD = (
    "WHILE's own time includes the profiler's work on each iteration, which can be most of it. "
    "Put budgets on the ops inside the loop, or on latency."
)
XNNPACK_NOT_OFF = {
    "litert": "Install an ai-edge-litert version that can turn it off, such as 2.4.1, or remove the option",
    "tflite": "The library applies it by default: build it without XNNPACK, or remove the option",
}


class Label(NamedTuple):
    """How a call is named in the trace."""

    op: str
    provider: str
    shape: str
    node: str
    tensor: str = ""  # Its first output, whose name says which layer it belongs to.


class TraceWriter:
    """Collects profiled runs, and writes them as a Chrome trace."""

    def __init__(self, spec: Spec, graph: Graph, profile_to: str) -> None:
        self._runtime, self._xnnpack = spec["runtime"], wants_xnnpack(spec)
        self._graph, self._path = graph, Path(profile_to + ".json")
        self._output_name = lru_cache(maxsize=None)(graph.output_name)
        self._runs: list[Call] = []
        self._labelled_runs = 0
        self._labels: dict[Call, Label] = {}
        self._warnings: list[str] = []

    def add(self, run: Call) -> None:
        self._runs.append(run)

    def keep_runs_only(self, warning: str) -> None:
        """Drops the ops recorded so far, as op times for only some of the runs would read as too low."""
        self._warnings = [warning]
        self._labels.clear()
        for run in self._runs:
            run.inner.clear()

    def label_runs(self, shape_of: ShapeOf) -> None:
        """Names the calls of the runs added since last time. Call it before their shapes change."""

        @lru_cache(maxsize=None)
        def op_shape(subgraph: int, index: int) -> str:
            return self._graph.op_shape(subgraph, index, shape_of)

        for run in self._runs[self._labelled_runs :]:
            self._labels.update(self._labelled(run, "", op_shape))
        self._labelled_runs = len(self._runs)

    def write(self, shape_of: ShapeOf) -> str:
        self.label_runs(shape_of)
        used_xnnpack = any(label.provider == "xnnpack" for label in self._labels.values())
        if used_xnnpack and not self._xnnpack:
            raise WorkerError(f"`xnnpack: false` was asked for, but XNNPACK ran. {XNNPACK_NOT_OFF[self._runtime]}")
        warnings = list(self._warnings)
        if self._xnnpack and self._labels and not used_xnnpack:
            warnings.append(NOTHING_DELEGATED)
        if any(label.op == "WHILE" for label in self._labels.values()):
            warnings.append(LOOP_OVERHEAD)
        with self._path.open("w", encoding="ascii") as file:
            file.write(f'{{"perfgateTrace": 1, "source": "{self._runtime}", ')
            file.write(f'"warnings": {json.dumps(warnings)}, "traceEvents": [')
            file.writelines(("," if count else "") + "\n" + line for count, line in enumerate(self._events()))
            file.write("\n]}\n")
        return str(self._path)

    def _labelled(
        self, outer: Call, delegate: str, op_shape: Callable[[int, int], str]
    ) -> Iterator[tuple[Call, Label]]:
        """Yields a label for each call under `outer`. `delegate` is its provider if it is a delegate's node."""
        partition, before = -1, outer
        for call in outer.inner:
            if call.subgraph != before.subgraph:
                partition = -1  # WHILE has gone from its condition to its body, or back.
            is_kernel = bool(delegate) or call.start_ns is None
            provider = delegate or self._provider(call)
            place = f"op {call.index}"
            if is_kernel:
                if partition < 0 or before.start_ns is not None or call.index <= before.index:
                    partition += 1
                place = f"in node {outer.index}" if delegate else f"partition {partition}"
                place += f", kernel {call.index}"
            is_builtin, node = provider == "builtin", f"subgraph {call.subgraph}, {place}"
            if is_builtin:
                shape, tensor = op_shape(call.subgraph, call.index), self._output_name(call.subgraph, call.index)
                yield call, Label(call.name, provider, shape, node, tensor)
            else:
                yield call, Label(NODE_NUMBER.sub("", call.name), provider, "", node)
            if call.inner:
                yield from self._labelled(call, "" if is_builtin else provider, op_shape)
            before = call

    def _provider(self, call: Call) -> str:
        if call.start_ns is None:
            return "xnnpack" if self._xnnpack or XNNPACK_NAME.search(call.name) else "delegate"
        # Ops inlined from a composite are not in the file, but have a builtin's name.
        if self._graph.has_op(call.subgraph, call.index) or call.name.isupper():
            return "builtin"
        return "xnnpack" if XNNPACK_NAME.search(call.name) else "delegate"

    def _events(self) -> Iterator[str]:
        fields: dict[Label | None, str] = {None: '"cat": "run", "name": "run"'}
        for label in set(self._labels.values()):
            args = {"provider": label.provider, "shape": label.shape, "node": label.node, "tensor": label.tensor}
            fields[label] = json.dumps({"cat": "op", "name": label.op, "args": args})[1:-1]
        free_from = 0
        for run in self._runs:
            run_start = max(free_from, (run.start_ns or 0) - (self._runs[0].start_ns or 0))
            placed = sorted(lay_out(run, run_start, run.duration_ns), key=lambda each: each[1])
            free_from = run_start + placed[0][2] + GAP_NS
            for call, start_ns, duration_ns in placed:
                times = f'"ts": {start_ns / 1000:.3f}, "dur": {duration_ns / 1000:.3f}'
                yield f'{{"ph": "X", "pid": 1, "tid": 1, {times}, {fields[self._labels.get(call)]}}}'
