"""Records a benchmark's runs: its own functions, and PyTorch's ops if it uses them."""

from __future__ import annotations

import json
import sys
from contextlib import ExitStack
from pathlib import Path
from time import time_ns
from types import CodeType, FrameType
from typing import Any, Callable

from .libraries import compilations
from .own_files import is_own

MOST_CALLS = 200_000  # Past these, a call's time goes to its caller.


class Recorder:
    def __init__(self, root: Path) -> None:
        self._root, self._started_ns = root, time_ns()
        self._runs: list[tuple[int, int]] = []
        self._calls: list[tuple[CodeType, int, int]] = []
        self._open: list[tuple[FrameType, int]] = []
        self._is_own: dict[CodeType, bool] = {}
        # torch.compile would take the hook for part of the model, and compile it.
        self._follows_calls = not compilations()
        self._torch = torch = sys.modules.get("torch")
        if torch:
            # torch.profiler wraps this one, and takes over a second to import the compiler.
            device = {"use_device": "cuda"} if torch.cuda.is_initialized() else {}
            self._profiler = torch.autograd.profiler.profile(use_kineto=True, record_shapes=True, **device)
            self._profiler.__enter__()

    def record(self, run: Callable[[], Any]) -> Any:
        with ExitStack() as stack:
            if self._torch:
                stack.enter_context(self._torch.profiler.record_function(f"ProfilerStep#{len(self._runs)}"))
            started = time_ns()
            sys.setprofile(self._follow if self._follows_calls else None)
            try:
                return run()
            finally:
                sys.setprofile(None)
                self._runs.append((started, time_ns()))

    def _follow(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call":
            code = frame.f_code
            own = self._is_own.get(code)
            if own is None:  # A lambda or a comprehension counts as part of the function around it.
                is_named = not code.co_name.startswith("<")
                own = self._is_own[code] = is_named and is_own(code.co_filename, self._root)
            if own and (len(self._calls) < MOST_CALLS or not self._open):
                self._open.append((frame, time_ns()))
        elif event == "return" and self._open and self._open[-1][0] is frame:
            self._calls.append((frame.f_code, self._open.pop()[1], time_ns()))

    def write(self, path: Path, sessions: list[dict[str, Any]]) -> None:
        """A Chrome trace of the runs and the functions, which holds the other profilers' files as text."""
        torch_trace = None
        if self._torch:
            self._profiler.__exit__(None, None, None)
            self._profiler.export_chrome_trace(str(path))
            torch_trace = path.read_text("utf-8", "replace")
        events = [self._event("run", "run", "", start, end) for start, end in self._runs]
        for code, start, end in sorted(self._calls, key=lambda call: call[1]):
            place = f"{Path(code.co_filename).name}:{code.co_firstlineno}"
            name = getattr(code, "co_qualname", code.co_name).rpartition("<locals>.")[2]
            events.append(self._event("function", name, place, start, end))
        whole = {"perfgatePythonTrace": 1, "startNs": self._started_ns, "traceEvents": events}
        path.write_text(json.dumps({**whole, "pytorch": torch_trace, "sessions": sessions}), "ascii")

    def _event(self, category: str, name: str, place: str, start_ns: int, end_ns: int) -> dict[str, Any]:
        times = {"ts": (start_ns - self._started_ns) / 1000, "dur": max(0, end_ns - start_ns) / 1000}
        return {"ph": "X", "pid": 1, "tid": 1, "cat": category, "name": name, **times, "args": {"place": place}}
