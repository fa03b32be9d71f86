"""Finds the lines of a benchmark's own code at which its start takes time and memory."""

from __future__ import annotations

import sys
from contextlib import contextmanager
from pathlib import Path
from types import FrameType
from typing import Any, Iterator

from ..clocks import perf_counter_ns
from ..memory import resident_and_peak
from ..tasks import RunQueue
from .positions import Positions

MAX_VISITS = 200  # After these, a line of a loop is passed over, and its cost goes to the line before.
MAX_MOVES = 100_000


class StartUpTracer:
    """Charges each line with what happens until the next of the benchmark's own begins, imports included."""

    def __init__(self, root: Path) -> None:
        self._root, self._queue, self._left = root, RunQueue(), MAX_MOVES
        self._positions = Positions(root, None)
        self._costs: dict[tuple[str, str, int], list[Any]] = {}
        self._phase, self._line = "", ("", 0)
        self._reading = self._read()

    @contextmanager
    def tracing(self, phase: str) -> Iterator[None]:
        self._phase, self._reading = phase, self._read()
        sys.settrace(self._enter)
        try:
            yield
        finally:
            sys.settrace(None)
            self._move(("", 0))

    def costs(self) -> list[list[Any]]:
        """Lists each phase, file and line, with its nanoseconds, its bytes and the packages that it imported."""
        return [
            [phase, Path(file).relative_to(self._root).as_posix(), line, *cost]
            for (phase, file, line), cost in self._costs.items()
        ]

    def _enter(self, frame: FrameType, *_: object) -> Any:
        file, caller = frame.f_code.co_filename, self._line
        visits: dict[int, int] = {}
        if not self._positions.is_own(frame.f_code):
            name = frame.f_globals.get("__name__", "") if frame.f_code.co_name == "<module>" else ""
            if name and "." not in name and caller[0]:
                self._cost_of(caller)[2].append(name)
            return None

        def follow(frame: FrameType, event: str, _: object) -> Any:
            if event == "line":
                count = visits[frame.f_lineno] = visits.get(frame.f_lineno, 0) + 1
                if count <= MAX_VISITS or visits.get(self._line[1], 0) <= MAX_VISITS:
                    self._move((file, frame.f_lineno))
                    self._left -= 1
            elif event == "return":
                self._move(caller)
            return follow

        return follow if self._left > 0 else None

    def _move(self, line: tuple[str, int]) -> None:
        before, now = self._reading, self._read()
        if self._line[0]:
            cost, kept = self._cost_of(self._line), now[1] - before[1]
            cost[0] += now[0] - before[0]
            # A line that raises the peak counts even if it lets go of the memory again.
            cost[1] += max(kept, now[2] - before[2]) if now[2] > before[2] else kept
        self._line, self._reading = line, (perf_counter_ns() - self._queue.waited_ns(), *now[1:])

    def _cost_of(self, line: tuple[str, int]) -> list[Any]:
        return self._costs.setdefault((self._phase, *line), [0, 0, []])

    def _read(self) -> tuple[int, int, int]:
        return (perf_counter_ns() - self._queue.waited_ns(), *resident_and_peak())
