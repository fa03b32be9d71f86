"""Traces the benchmark's own code line by line, for what samples cannot tell: exact calls, lines and start-up costs."""

from __future__ import annotations

import sys
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Callable, Iterator

from ..clocks import time_ns
from ..contract import LineCost
from ..memory import resident_and_peak
from ..tasks import RunQueue
from .positions import Line, Position, Positions, function_of, stack_of

SLOW_STEP_NS = 1500  # A quicker step's time would be mostly the tracer's own.
STEPS_AT_ONE_LIMIT = 20_000  # Then a step must be twice as slow to be kept. On a slow machine, every step would be.
MAYBE_PREEMPTED_NS = 100_000
# After so many steps, only functions that have had few calls are traced.
FULL_STEPS = 200_000
FEW_CALLS = 100
MAX_STEPS = 2_000_000  # Past these, calls are only counted.


class LineTracer:
    """Times steps. A step is a line of the benchmark's own code, or a call from there into other code."""

    _started_ns: int  # Of the current step.
    _is_inline: bool  # Whether that runs no Python but its own line.

    def __init__(self, positions: Positions) -> None:
        self._positions = positions
        self._queue = RunQueue()
        # Each slow step's start, duration and position, and whether it was inline.
        self.slow_steps: list[tuple[int, int, Position, bool]] = []
        self.quick_ns: dict[Line, int] = defaultdict(int)  # The time of all other steps.
        self.step_count = 0
        self._calls: Counter[int] = Counter()  # By the code's id.
        self._functions: dict[int, CodeType] = {}  # By id.
        self._native_ns: dict[Line, Counter[str | None]] = defaultdict(Counter)

    @contextmanager
    def tracing(self, caller: FrameType | None) -> Iterator[None]:
        """Traces what `caller` calls."""
        self._caller = caller
        self._waited_ns = self._queue.waited_ns()
        self._native_events = 0
        self._begin_step(None)
        sys.settrace(self._on_call)
        sys.setprofile(self._on_native_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            sys.settrace(None)
            self._step(None)
            self._caller = None

    def calls(self) -> Counter[tuple[str, str, int]]:
        """Counts the calls of each of the benchmark's own functions."""
        counts: Counter[tuple[str, str, int]] = Counter()
        for code in self._functions.values():
            counts[function_of(code)] += self._calls[id(code)]
        return counts

    def native_function_at(self, line: Line) -> str | None:
        """Names the native function that had most of a line's time."""
        times = self._native_ns[line]
        whole_ns = sum(times.values()) + self.quick_ns.get(line, 0)
        return next((name for name, took_ns in times.items() if took_ns > whole_ns / 2), None)

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        code = frame.f_code
        is_own = self._positions.is_own(code)
        if not (is_own or self._is_inline or code.co_name == "forward"):  # A `forward` tells the PyTorch module.
            return None
        calls = self._calls[id(code)] = self._calls[id(code)] + 1
        if self.step_count >= (MAX_STEPS if calls <= FEW_CALLS else FULL_STEPS) and calls > 1:
            self._is_inline = False
            return None
        self._step(frame)
        if calls == 1 and self._positions.of(stack_of(frame, self._caller)).function == function_of(code):
            self._functions[id(code)] = code
        frame.f_trace_lines = is_own
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if event == "return":
            caller = frame.f_back
            while caller and not caller.f_trace:
                caller = caller.f_back
            self._step(caller)
            self._is_inline &= caller is frame.f_back
        else:
            self._step(frame)
            frame.f_trace_lines &= self.step_count < MAX_STEPS

    def _on_native_event(self, frame: FrameType, event: str, function: Any) -> None:
        self._native_events += 1
        if self._native_events > FULL_STEPS:
            sys.setprofile(None)
        elif self._is_inline and event.startswith("c_"):
            self._step(frame, function if event == "c_call" else None)

    def _step(self, frame: FrameType | None, native: Any = None) -> None:
        """Ends the current step, and begins one in `frame`."""
        ended_ns = time_ns()
        took_ns = ended_ns - self._started_ns
        if took_ns > MAYBE_PREEMPTED_NS:
            before_ns = self._waited_ns
            self._waited_ns = self._queue.waited_ns()
            took_ns = max(0, took_ns - (self._waited_ns - before_ns))
        is_slow = took_ns > SLOW_STEP_NS << len(self.slow_steps) // STEPS_AT_ONE_LIMIT
        self.quick_ns[self._line] += 0 if is_slow else took_ns
        if is_slow:
            self._keep_step(took_ns, self._positions.of(stack_of(self._frame, self._caller), self._line[1]))
        self.step_count += 1
        self._begin_step(frame, native)
        if self._started_ns - ended_ns > MAYBE_PREEMPTED_NS:  # A wait between two steps belongs to neither.
            self._waited_ns = self._queue.waited_ns()
            self._started_ns = time_ns()

    def _begin_step(self, frame: FrameType | None, native: Any = None) -> None:
        file = frame.f_code.co_filename if frame else ""
        self._frame = frame
        self._line = (file, frame.f_lineno if frame else 0)
        self._native = native
        self._is_inline = self._positions.is_own_file(file) and self.step_count < MAX_STEPS
        self._started_ns = time_ns()

    def _keep_step(self, took_ns: int, position: Position) -> None:
        self.slow_steps.append((self._started_ns, took_ns, position, self._is_inline))
        if self._is_inline:
            self._native_ns[self._line][self._native and _name_of(self._native)] += took_ns


def _name_of(native: Any) -> str:
    module = getattr(native, "__module__", None)
    name = getattr(native, "__qualname__", "")
    return f"{module}.{name}" if module and module != "builtins" else name


class _CostTracer(LineTracer):
    """Also charges each slow step's line with the memory that it took and the packages that it imported."""

    def __init__(self, positions: Positions) -> None:
        super().__init__(positions)
        self.costs: dict[Line, list[Any]] = defaultdict(lambda: [0, 0, []])
        self._memory = resident_and_peak()
        self._imports: list[str] = []

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        if frame.f_code.co_name == "<module>" and not self._positions.is_own(frame.f_code):
            self._imports.append(frame.f_globals.get("__name__", ""))
        return super()._on_call(frame)

    def _keep_step(self, took_ns: int, position: Position) -> None:
        super()._keep_step(took_ns, position)
        resident, peak = resident_and_peak()
        kept = resident - self._memory[0]
        if position.lines:
            cost = self.costs[position.lines[0]]
            cost[0] += took_ns
            # A line that raises the peak counts even if it lets go of the memory again.
            cost[1] += max(kept, peak - self._memory[1]) if peak > self._memory[1] else kept
            cost[2] += [name for name in self._imports if name and "." not in name]
        self._memory = resident, peak
        self._imports = []


def line_costs(root: Path, phase: str, run: Callable[[], object]) -> list[LineCost]:
    """Runs a phase, and lists each file and line with its nanoseconds, its bytes and the packages that it imported."""
    tracer = _CostTracer(positions := Positions(root, None))
    with tracer.tracing(None):
        run()
    for line, took_ns in tracer.quick_ns.items():
        if line[1] and positions.is_own_file(line[0]):
            tracer.costs[line][0] += took_ns
    costs = tracer.costs.items()
    return [LineCost(phase, Path(file).relative_to(root).as_posix(), line, *cost) for (file, line), cost in costs]
