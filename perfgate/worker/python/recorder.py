"""Records a benchmark's runs: its own functions, and PyTorch's ops if it uses them."""

from __future__ import annotations

import gc
import json
import os
import sys
from contextlib import ExitStack
from pathlib import Path
from time import time_ns
from types import CodeType
from typing import Any, Callable

from .follower import Follower, Position
from .libraries import compiler_activity

LARGE_BLOCK_BYTES = 30 << 20


class Recorder:
    def __init__(self, root: Path) -> None:
        self._root, self._started_ns = root, time_ns()
        # Freeing a large block makes glibc keep freed memory, as it soon does in any long process. Until then,
        # the profiler's own allocations would cause page faults in ops that have not changed.
        for size in (LARGE_BLOCK_BYTES, LARGE_BLOCK_BYTES // 2):
            bytearray(size)
        self._runs: list[tuple[int, int]] = []
        # torch.compile would take the hook for part of the model, and compile it.
        self._follows_calls = not compiler_activity()
        self._torch = torch = sys.modules.get("torch")
        self._follower = Follower(root, torch.nn.Module if torch else None)
        if torch:
            # torch.profiler wraps this one, and takes over a second to import the compiler.
            device = {"use_device": "cuda"} if torch.cuda.is_initialized() else {}
            self._profiler = torch.autograd.profiler.profile(use_kineto=True, record_shapes=True, **device)
            self._profiler.__enter__()

    def record(self, run: Callable[[], Any]) -> Any:
        with ExitStack() as stack:
            if self._torch:
                stack.enter_context(self._torch.profiler.record_function(f"ProfilerStep#{len(self._runs)}"))
            if gc.isenabled():  # The records themselves set it off, and its pause would be charged to some line.
                gc.disable()
                stack.callback(gc.enable)
            started = time_ns()
            sys.settrace(self._follower.enter if self._follows_calls else None)
            try:
                return run()
            finally:
                sys.settrace(None)
                self._runs.append((started, time_ns()))

    def write(self, path: Path, sessions: list[dict[str, Any]]) -> None:
        """A Chrome trace of the runs and the functions, which holds the other profilers' files as text."""
        torch_trace = None
        if self._torch:
            self._profiler.__exit__(None, None, None)
            self._profiler.export_chrome_trace(str(path))
            torch_trace = path.read_text("utf-8", "replace")
        events = [self._event("run", "run", "", start, end) for start, end in self._runs]
        for code, start, end in sorted(self._follower.calls, key=lambda call: call[1]):
            events.append(self._event("function", *_labels_of(code), start, end))
        whole = {"perfgatePythonTrace": 1, "startNs": self._started_ns, "traceEvents": events, **self._positions()}
        path.write_text(json.dumps({**whole, "pytorch": torch_trace, "sessions": sessions}), "ascii")

    def _positions(self) -> dict[str, Any]:
        """The distinct positions, and when the run moved to which."""
        numbers: dict[tuple[object, ...], tuple[int, Position]] = {}  # Code is slow to hash, so its id stands for it.
        marks = [
            (ns - self._started_ns, numbers.setdefault((id(at.function), *at[1:]), (len(numbers), at))[0])
            for ns, at in self._follower.marks
        ]
        modules = self._follower.module_paths()
        positions = [
            {
                "function": _labels_of(each.function) if each.function else None,
                "file": Path(each.file).relative_to(self._root).as_posix() if each.file else None,
                "line": each.line,
                "module": modules[each.module] if each.module >= 0 else None,
            }
            for _, each in numbers.values()
        ]
        return {"positions": positions, "marks": marks}

    def _event(self, category: str, name: str, place: str, start_ns: int, end_ns: int) -> dict[str, Any]:
        times = {"ts": (start_ns - self._started_ns) / 1000, "dur": max(0, end_ns - start_ns) / 1000}
        return {"ph": "X", "pid": 1, "tid": 1, "cat": category, "name": name, **times, "args": {"place": place}}


def _labels_of(code: CodeType) -> tuple[str, str]:
    name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
    return name, f"{code.co_filename.rpartition(os.sep)[2]}:{code.co_firstlineno}"
