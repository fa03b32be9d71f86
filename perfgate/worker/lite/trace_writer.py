"""Names the op calls of a profiled .tflite model and writes them as a Chrome trace."""

from __future__ import annotations

import re
from functools import lru_cache, partial
from typing import Callable

from ..contract import WorkerError
from ..timeline import Call, Label, write_trace
from .graph import Graph, ShapeOf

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


class TraceWriter:
    """Collects profiled runs, and writes them as a Chrome trace."""

    def __init__(self, runtime: str, xnnpack: bool, graph: Graph, profile_to: str) -> None:
        self._runtime, self._xnnpack, self._graph = runtime, xnnpack, graph
        self._path = profile_to + ".json"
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
        describe = lru_cache(maxsize=None)(partial(self._graph.describe_op, shape_of=shape_of))
        for run in self._runs[self._labelled_runs :]:
            self._label(run, "", describe)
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
        write_trace(self._path, self._runtime, self._runs, self._labels.__getitem__, warnings)
        return self._path

    def _label(self, outer: Call, delegate: str, describe: Callable[[int, int], tuple[str, str]]) -> None:
        """Labels each call under `outer`. `delegate` is its provider if it is a delegate's node."""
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
            node = f"subgraph {call.subgraph}, {place}"
            if provider == "builtin":
                shape, tensor = describe(call.subgraph, call.index)
                self._labels[call] = Label(call.name, provider, shape, node, tensor)
            else:
                self._labels[call] = Label(NODE_NUMBER.sub("", call.name), provider, "", node)
            self._label(call, "" if provider == "builtin" else provider, describe)
            before = call

    def _provider(self, call: Call) -> str:
        if call.start_ns is None:
            return "xnnpack" if self._xnnpack or XNNPACK_NAME.search(call.name) else "delegate"
        # Ops inlined from a composite are not in the file, but have a builtin's name.
        if self._graph.has_op(call.subgraph, call.index) or call.name.isupper():
            return "builtin"
        return "xnnpack" if XNNPACK_NAME.search(call.name) else "delegate"
