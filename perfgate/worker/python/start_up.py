"""Finds the lines of a benchmark's own code at which its start takes time and memory."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path
from types import FrameType
from typing import Any, Callable

from ..memory import resident_and_peak
from .positions import Line, Position, Positions
from .tracer import LineTracer


class CostTracer(LineTracer):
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


def line_costs(root: Path, phase: str, run: Callable[[], object]) -> list[list[Any]]:
    """Runs a phase, and lists each file and line with its nanoseconds, its bytes and the packages that it imported."""
    tracer = CostTracer(positions := Positions(root, None))
    with tracer.tracing(None):
        run()
    for line, took_ns in tracer.quick_ns.items():
        if line[1] and positions.is_own_file(line[0]):
            tracer.costs[line][0] += took_ns
    costs = tracer.costs.items()
    return [[phase, Path(file).relative_to(root).as_posix(), line, *cost] for (file, line), cost in costs]
