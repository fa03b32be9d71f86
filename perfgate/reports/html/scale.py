"""Places values along a chart. Percentages let one drawing fit any width with no script and no inline style."""

import math
from collections.abc import Iterable
from typing import NamedTuple

MAX_TICKS = 6
TICK_SIZES = (1, 2, 5)


class Span(NamedTuple):
    """The start and width of a bar, in percent of the chart's width."""

    start: float
    width: float


class Scale:
    """Maps values to percentages of a chart's axis."""

    def __init__(self, values: Iterable[float | None], margin: float = 0.0) -> None:
        """Fits the scale to the values. `margin` is the part of their range that is left free at each end."""
        known = [value for value in values if value is not None and math.isfinite(value)] or [0.0]
        extent = max(known) - min(known) or 1.0
        self.least, self.extent = min(known) - margin * extent, extent * (1 + 2 * margin)

    def at(self, value: float) -> float:
        return round(min(100.0, max(0.0, 100 * (value - self.least) / self.extent)), 2)

    def between(self, one: float, other: float) -> Span:
        start, end = sorted((self.at(one), self.at(other)))
        return Span(start, round(end - start, 2))


def round_values(low: float, high: float) -> list[float]:
    """Chooses the values at which to mark an axis."""
    least = (high - low) / MAX_TICKS
    sizes = (each * 10.0 ** (math.floor(math.log10(least)) + power) for power in (0, 1) for each in TICK_SIZES)
    size = next(each for each in sizes if each >= least)
    return [number * size for number in range(math.ceil(low / size), math.floor(high / size) + 1)]


def spaced(labels: Iterable[tuple[float, str]], gap: float) -> list[tuple[float, str]]:
    """Keeps each label that lies at least `gap` from those before it."""
    kept: list[tuple[float, str]] = []
    for at, label in labels:
        if all(abs(at - other) >= gap for other, _ in kept):
            kept.append((at, label))
    return kept
