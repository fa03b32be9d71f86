"""A measure against size for both sides, over the sizes of a sweep."""

import math
from typing import NamedTuple

from perfgate.measures import LATENCY
from perfgate.reports import checks, wording
from perfgate.reports.html.curves import SIDES
from perfgate.reports.html.scale import Scale, round_values, spaced
from perfgate.result import CaseResult, Result
from perfgate.units import WRITERS

MAX_ROWS = 6
WIDE_RANGE = 8  # An axis whose ends differ by this factor is logarithmic.
LABEL_WIDTH, LABEL_HEIGHT = 9, 6  # In percent of the chart.


class Point(NamedTuple):
    """One side at one size."""

    size: float
    value: float
    case: CaseResult


class SizePlot:
    """One sweep's lines. The dimension with most sizes runs across, and each size of the others has a row."""

    def __init__(self, name: str, cases: list[CaseResult]) -> None:
        """`cases` are worst first. The measure is that of the worst, and the worst rows are drawn."""
        sizes = [case.sweep.sizes for case in cases if case.sweep]
        self.name, self.across = name, max(sizes[0], key=lambda dim: len({each[dim] for each in sizes}))
        main = wording.leading_check(cases[0])
        self.measure = (main and checks.measure_of(main)) or LATENCY
        rows: dict[str, list[tuple[float, CaseResult]]] = {}
        for case, own in zip(cases, sizes, strict=True):
            label = ", ".join(f"{dim}={size}" for dim, size in own.items() if dim != self.across)
            rows.setdefault(label, []).append((own[self.across], case))
        self.rows_left_out = max(0, len(rows) - MAX_ROWS)
        self.lines = {
            (label, side): points
            for label in list(rows)[:MAX_ROWS]
            for side in SIDES
            if (points := self._points(rows[label], side))
        }
        points = [point for line in self.lines.values() for point in line]
        self._x, self._y = _Axis([each.size for each in points]), _Axis([0, *(each.value for each in points)])
        if len(rows) > 1 or self._x.is_logarithmic:
            self._y = _Axis([each.value for each in points])

    def _points(self, row: list[tuple[float, CaseResult]], side: str) -> list[Point]:
        def value(case: CaseResult) -> float | None:
            if self.measure is LATENCY and case.latency:  # As in the headline.
                return case.latency.head_us if side == "head" else case.latency.base_us
            return wording.typical(case, side, self.measure)

        return [Point(size, own, case) for size, case in sorted(row, key=lambda each: each[0]) if (own := value(case))]

    @property
    def has_logarithmic_axes(self) -> bool:
        return self._x.is_logarithmic or self._y.is_logarithmic

    def place(self, point: Point) -> tuple[float, float]:
        return self._x.at(point.size), round(100 - self._y.at(point.value), 2)

    def path(self, points: list[Point]) -> str:
        return " ".join("{},{}".format(*self.place(point)) for point in points)

    def written(self, value: float) -> str:
        return WRITERS[self.measure.unit](value) if value else "0"

    def ticks_across(self) -> list[tuple[float, str]]:
        return spaced([(self._x.at(size), f"{size:g}") for size in sorted(set(self._x.values))], LABEL_WIDTH)

    def ticks_up(self) -> list[tuple[float, str]]:
        return spaced(
            [(round(100 - self._y.at(each), 2), self.written(each)) for each in self._y.ticks()], LABEL_HEIGHT
        )

    def row_labels(self) -> list[tuple[float, str]]:
        ends = {label: self.place(points[-1])[1] for (label, _), points in self.lines.items() if label}
        return spaced([(y, label) for label, y in ends.items()], LABEL_HEIGHT)


class _Axis:
    def __init__(self, values: list[float]) -> None:
        self.values = values or [0]
        self.is_logarithmic = 0 < WIDE_RANGE * min(self.values) <= max(self.values)
        self._scale = Scale(map(self._position, self.values), 0.05)

    def _position(self, value: float) -> float:
        return math.log(value) if self.is_logarithmic else value

    def at(self, value: float) -> float:
        return self._scale.at(self._position(value))

    def ticks(self) -> list[float]:
        low, high = min(self.values), max(self.values)
        if not self.is_logarithmic:
            return round_values(low, high) if high > low else [low]
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return [tick for digit in (1, 5, 2) for power in powers if low <= (tick := digit * 10.0**power) <= high]


def size_plots(result: Result) -> list[SizePlot]:
    """Plots each sweep of sizes. A sweep of loads has its curves instead."""
    sweeps: dict[tuple[str, ...], list[CaseResult]] = {}
    for case in wording.worst_first(result):
        if case.sweep and case.sweep.sizes and not (case.variant_of or case.load.keys() & case.sweep.sizes.keys()):
            sweeps.setdefault((case.sweep.name, *case.sweep.sizes), []).append(case)
    plots = (SizePlot(name, cases) for (name, *_), cases in sorted(sweeps.items()))
    return [plot for plot in plots if any(len(points) > 1 for points in plot.lines.values())]
