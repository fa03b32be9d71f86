"""Traces one run, for what samples cannot tell: the calls of each function, and the line of each slow step."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from types import FrameType
from typing import Any, Iterator

from ..clocks import time_ns
from ..tasks import RunQueue
from .positions import Position, Positions, function_of, stack_of

SLOW_STEP_NS = 1500  # A quicker step's time would be mostly the tracer's own.
# After so many kept steps, a step must be twice as slow to be kept. On a slow machine, every step would be.
STEPS_AT_ONE_LIMIT = 20_000
MAYBE_PREEMPTED_NS = 100_000
NOT_TIMED = 0
STEPS_AFTER_A_SLOW_ONE, TIMES_FOLLOWED = 24, 3
# After so many events, only the lines of functions that have had few calls are traced.
FULL_EVENTS, FEW_CALLS = 200_000, 100
MAX_EVENTS = 5_000_000  # Past these, calls are only counted.


class Follower:
    """A step lasts from one line, call or return to the next. It keeps the slow ones, and a few after each."""

    def __init__(self, positions: Positions) -> None:
        self._positions, self._queue = positions, RunQueue()
        self.steps: list[tuple[int, int, Position, bool]] = []  # Start, duration, and whether in a native call.
        self._calls: dict[int, list[Any]] = {}  # By the code's id: itself, its count, and whether it is a function.
        self._times_seen: dict[Position, int] = {}
        self._to_keep = self._events = 0
        self._slow_ns = SLOW_STEP_NS

    @contextmanager
    def following(self, caller: FrameType) -> Iterator[None]:
        """Traces what `caller` calls."""
        self._waited_ns, self._entered_ns = self._queue.waited_ns(), time_ns()
        self._left_ns = self._entered_ns  # When the last step that was timed ended.
        self._caller: FrameType | None = caller
        self._frame: FrameType | None = caller
        self._line: int | None = None
        self._native: Any = None
        sys.settrace(self._on_call)
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(None)
            sys.settrace(None)
            self.steps.append((time_ns(), 0, Position(), False))
            self._frame = self._caller = self._native = None  # They would keep the run's result alive.

    @property
    def is_cut_short(self) -> bool:
        return self._events > MAX_EVENTS

    def calls(self) -> dict[tuple[str, str, int], int]:
        """Counts the calls of each of the benchmark's own functions."""
        counts: dict[tuple[str, str, int], int] = {}
        for code, count, is_a_function in self._calls.values():
            if is_a_function:
                counts[function_of(code)] = counts.get(function_of(code), 0) + count
        return counts

    def _on_call(self, frame: FrameType, *_: object) -> Any:
        self._on_event(frame, "call", None)
        self._entered_ns = NOT_TIMED  # The next event is the call's other hook, or comes after code that is not traced.
        if id(code := frame.f_code) not in self._calls:
            if not self._positions.is_own(code):
                return None
            is_a_function = self._positions.of(stack_of(frame, self._caller)).function == function_of(code)
            self._calls[id(code)] = [code, 0, is_a_function]
        calls = self._calls[id(code)]
        calls[1] += 1
        return self._on_event if self._events < (MAX_EVENTS if calls[1] <= FEW_CALLS else FULL_EVENTS) else None

    def _on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        if self._entered_ns:
            self._left_ns = time_ns()
        took_ns = self._left_ns - self._entered_ns if self._entered_ns else 0
        self._events += 1
        if self._events == FULL_EVENTS or self._events > MAX_EVENTS:
            sys.setprofile(None)
            if self._events > MAX_EVENTS:
                frame.f_trace = None
                return
        if took_ns > self._slow_ns or self._to_keep:
            self._keep_step(took_ns)
        self._frame = frame.f_back if event == "return" else frame
        self._line, self._native = self._frame and self._frame.f_lineno, argument if event == "c_call" else None
        self._entered_ns = time_ns()
        if self._entered_ns - self._left_ns > MAYBE_PREEMPTED_NS:  # A wait between two steps belongs to neither.
            self._waited_ns, self._entered_ns = self._queue.waited_ns(), time_ns()

    def _keep_step(self, took_ns: int) -> None:
        position = self._positions.of(stack_of(self._frame, self._caller), self._line)
        if is_native := bool(self._native and position.function and not position.callee):
            owner = getattr(self._native, "__module__", None)
            name = getattr(self._native, "__qualname__", "")
            position = position._replace(callee=f"{owner}.{name}" if owner and owner != "builtins" else name)
        if took_ns > MAYBE_PREEMPTED_NS:
            before_ns, self._waited_ns = self._waited_ns, self._queue.waited_ns()
            took_ns = max(0, took_ns - (self._waited_ns - before_ns))
        self.steps.append(
            (self._entered_ns or time_ns(), took_ns if took_ns > self._slow_ns else 0, position, is_native)
        )
        self._to_keep = max(0, self._to_keep - 1)
        if took_ns > self._slow_ns and position.function and not position.callee:
            seen = self._times_seen[position] = self._times_seen.get(position, 0) + 1
            self._to_keep = STEPS_AFTER_A_SLOW_ONE if seen <= TIMES_FOLLOWED else self._to_keep
        self._slow_ns = SLOW_STEP_NS << len(self.steps) // STEPS_AT_ONE_LIMIT
