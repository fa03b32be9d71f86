"""Scales, and lines and dots on two of them: the one kind of plot, which shows histories, sweeps and samples.

Places are percentages, which let one drawing fit any width with no script and no inline style.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

# In percent of the chart, with room for a narrow window.
LETTER_WIDTH = 1.5
LINE_HEIGHT = 6.5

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


class Dot(NamedTuple):
    """A point, in the units of the axes."""

    x: float
    y: float
    kind: str  # Its classes in the style sheet.
    title: str
    label: str = ""
    link: str = ""


class Label(NamedTuple):
    """A text and its place, in percent of the chart from its top left corner."""

    x: float
    y: float
    text: str

    @property
    def anchor(self) -> str:
        """Which part of the text lies at `x`. Near a side, that is the part which keeps it inside the chart."""
        half = LETTER_WIDTH * len(self.text) / 2
        return "start" if self.x < half else "end" if self.x > 100 - half else "middle"

    @property
    def sides(self) -> tuple[float, float]:
        width = LETTER_WIDTH * (len(self.text) + 1)
        left = self.x - width * {"start": 0, "middle": 0.5, "end": 1}[self.anchor]
        return left, left + width

    def overlaps(self, other: "Label") -> bool:
        shares_columns = self.sides[0] < other.sides[1] and other.sides[0] < self.sides[1]
        return shares_columns and abs(self.y - other.y) < LINE_HEIGHT


@dataclass
class Plot:
    """A chart's contents. A label that would print over an earlier one is left out."""

    title: str
    across: Scale
    up: Scale
    names_across: Mapping[float, str]  # The ticks, by their values.
    names_up: Mapping[float, str]
    lines: list[tuple[str, str]] = field(default_factory=list)  # Each one's kind, and its points for SVG.
    dots: list[Dot] = field(default_factory=list)

    def place(self, x: float, y: float) -> tuple[float, float]:
        return self.across.at(x), round(100 - self.up.at(y), 2)

    def add_line(self, kind: str, corners: Iterable[tuple[float, float]]) -> None:
        self.lines.append((kind, " ".join("{},{}".format(*self.place(x, y)) for x, y in corners)))

    def ticks_across(self) -> list[Label | None]:
        return spaced([Label(self.across.at(x), 100, name)] for x, name in self.names_across.items())

    def ticks_up(self) -> list[Label | None]:
        return spaced([Label(0, 100 - self.up.at(y), name)] for y, name in self.names_up.items())

    def labels(self) -> list[Label | None]:
        """Places each dot's label above it, or else below."""
        choices = []
        for dot in self.dots:
            x, y = self.place(dot.x, dot.y)
            heights = (y - LINE_HEIGHT, y + LINE_HEIGHT) if dot.label else ()
            choices.append([Label(x, height, dot.label) for height in heights if height < 100])
        return spaced(choices)


def spaced(choices: Iterable[list[Label]]) -> list[Label | None]:
    """Takes from each list the first label that overlaps none taken before."""
    taken: list[Label | None] = []
    for labels in choices:
        free = (label for label in labels if not any(other and label.overlaps(other) for other in taken))
        taken.append(next(free, None))
    return taken
