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

    def __init__(self, values: Iterable[float], margin: float, is_logarithmic: bool = False) -> None:
        """Fits the scale to the values. `margin` is the part of their range that is left free at each end."""
        known = [value for value in values if math.isfinite(value)] or [0.0]
        self.low = min(known)
        self.high = max(known)
        self.is_logarithmic = is_logarithmic
        self._margin = margin

    def at(self, value: float) -> float:
        low, high, place = map(math.log if self.is_logarithmic else float, (self.low, self.high, value))
        part = (place - low) / (high - low or 1.0)
        return round(min(100.0, max(0.0, 100 * (part + self._margin) / (1 + 2 * self._margin))), 2)

    def between(self, one: float, other: float) -> Span:
        start, end = sorted((self.at(one), self.at(other)))
        return Span(start, round(end - start, 2))

    def ticks(self) -> list[float]:
        """Chooses round values at which to mark the axis."""
        if self.low == self.high:
            return [self.low]
        if self.is_logarithmic:
            return _round_numbers(self.low, self.high)
        least = (self.high - self.low) / MAX_TICKS
        step = min(_round_numbers(least, 10 * least))
        return [number * step for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]


def _round_numbers(low: float, high: float) -> list[float]:
    """Lists those between two positive bounds, with the powers of ten first."""
    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    return [number for size in TICK_SIZES for power in powers if low <= (number := size * 10.0**power) <= high]
