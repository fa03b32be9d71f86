"""Records a benchmark's runs: traces the first, samples the others, and has PyTorch record its ops in all."""

from __future__ import annotations

import gc
import json
import sys
import tempfile
from contextlib import nullcontext
from io import FileIO
from pathlib import Path
from typing import Any, Callable, TypeVar

from ..clocks import time_ns
from ..memory import resident_and_peak
from .compilers import torch_activity
from .positions import Position, Positions, collector_paused
from .sampler import INTERVAL_NS, Sampler, with_forks
from .tracer import MAX_STEPS, LineTracer
from .xla import XlaProfiler

Result = TypeVar("Result")
LATE_INTERVALS = 3
MAX_GROWTH_BYTES = 20 << 20


class Recorder:
    """One profile of one process."""

    def __init__(self, root: Path, calls_in_a_run: int) -> None:
        self._root = root
        self._calls_in_a_run = calls_in_a_run
        self._started_ns = time_ns()
        if gc.isenabled():  # The records would soon set off a full collection of all that the setup has left.
            gc.collect()
        self._runs: list[tuple[int, int]] = []
        self._torch = torch = sys.modules.get("torch")
        self._positions = Positions(root, torch.nn.Module if torch else None)
        self._tracer = LineTracer(self._positions)
        self._sampler = Sampler(self._positions, self._tracer.quick_ns)
        self._numbers: dict[Position, int] = {}
        self._torch_traces: list[str] = []
        if torch:
            self._resident_bytes = resident_and_peak()[0]
            self._start_torch()
        jax = sys.modules.get("jax")
        self._xla = XlaProfiler(jax, root) if jax and hasattr(jax.profiler, "ProfileData") else None

    def _start_torch(self) -> None:
        torch: Any = self._torch
        # torch.profiler wraps this one, and takes over a second to import the compiler.
        device = {"use_device": "cuda"} if torch.cuda.is_initialized() else {}
        self._profiler = torch.autograd.profiler.profile(use_kineto=True, record_shapes=True, **device)
        self._profiler.__enter__()

    def _stop_torch(self) -> None:
        self._profiler.__exit__(None, None, None)
        with tempfile.TemporaryDirectory() as folder:
            self._profiler.export_chrome_trace(f"{folder}/trace.json")
            self._torch_traces.append(Path(folder, "trace.json").read_text("utf-8", "replace"))

    def between_runs(self) -> None:
        """Has PyTorch free its records if they may have split the heap, so that each large tensor takes new pages."""
        if self._torch and self._runs and resident_and_peak()[0] > self._resident_bytes + MAX_GROWTH_BYTES:
            self._stop_torch()
            self._start_torch()

    def record(self, run: Callable[[], Result]) -> Result:
        step = f"ProfilerStep#{len(self._runs)}"
        with self._torch.profiler.record_function(step) if self._torch else nullcontext():
            return self._sampler.sample(run, self._runs) if self._runs else self._trace(run)

    def _trace(self, run: Callable[[], Result]) -> Result:
        started = time_ns()
        # torch.compile would take the hooks for part of the model, and compile them.
        tracing = nullcontext() if torch_activity() else self._tracer.tracing(sys._getframe())
        with collector_paused(), tracing:  # The records would set off a collection, and a line would be charged.
            result = run()
        self._runs.append((started, time_ns()))
        return result

    def write(self, path: Path, sessions: list[dict[str, Any]]) -> None:
        """Writes a Chrome trace of the runs. It holds the samples, and the other profilers' files as text."""
        self._sampler.close()
        if self._torch:
            self._stop_torch()
        samples = list(with_forks(self._sampler.samples, path.with_suffix(".forks")))
        if self._tracer.step_count >= MAX_STEPS:  # A very late sample may be of an earlier line, which was not traced.
            for number, sample in enumerate(samples):
                if sample.intervals >= LATE_INTERVALS:
                    samples[number] = sample._replace(position=Position(sample.position.function))
        zero = self._started_ns
        events = [self._event("run", "run", start, end - start) for start, end in self._runs]
        for due, intervals, _, at in samples:  # Only for a viewer.
            name = at.function[0] if at.function else "other"
            events.append(self._event("sample", name, due, intervals * INTERVAL_NS, thread=2))
        calls = ((Position(function, (function[1:],)), count) for function, count in self._tracer.calls().items())
        whole = {
            "perfgatePythonTrace": 1,
            "startNs": zero,
            "traceEvents": events,
            "callsInARun": self._calls_in_a_run,
            "intervalNs": INTERVAL_NS,
            "calls": [(self._number_of(at), count) for at, count in calls],
            "steps": [
                (start - zero, took, self._number_of(at), inline) for start, took, at, inline in self._tracer.slow_steps
            ],
            "samples": [(due - zero, intervals, weight, self._number_of(at)) for due, intervals, weight, at in samples],
            "positions": self._described_positions(),
            "pytorch": next(iter(self._torch_traces), None),
            "laterPytorch": self._torch_traces[1:],
            "xla": self._xla.finish(zero) if self._xla else [],
            "sessions": sessions,
        }
        with FileIO(path, "w") as file:  # A test may have replaced `open`.
            file.write(json.dumps(whole).encode())

    def _number_of(self, position: Position) -> int:
        return self._numbers.setdefault(position, len(self._numbers))

    def _described_positions(self) -> list[dict[str, Any]]:
        modules, files = self._positions.module_paths(), {file for each in self._numbers for file, _ in each.lines}
        paths = {file: Path(file).relative_to(self._root).as_posix() for file in files}
        return [
            {
                "function": function and (function[0], function[1] and f"{Path(function[1]).name}:{function[2]}"),
                "file": paths[lines[0][0]] if lines else None,
                "line": lines[0][1] if lines else 0,
                "callers": [(paths[file], line) for file, line in lines[1:]],
                "module": modules[module] if module >= 0 else None,
                "callee": callee,
                "native": self._tracer.native_function_at(lines[0]) if lines else None,
                "quickNs": self._tracer.quick_ns.get(lines[0]) if lines else None if function else 0,
            }
            for function, lines, module, callee in self._numbers
        ]

    def _event(self, category: str, name: str, start_ns: int, took_ns: int, thread: int = 1) -> dict[str, Any]:
        times = {"ts": (start_ns - self._started_ns) / 1000, "dur": max(0, took_ns) / 1000}
        return {"ph": "X", "pid": 1, "tid": thread, "cat": category, "name": name, **times}
