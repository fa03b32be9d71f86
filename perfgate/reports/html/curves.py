"""Plots of both sides over a sweep: a measure against size, or latency against throughput."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from perfgate.judge import checks
from perfgate.measures import LATENCY, THROUGHPUT, Measure
from perfgate.reports import wording
from perfgate.reports.html.scale import Scale, round_values, spaced
from perfgate.result import CaseResult, Result
from perfgate.units import WRITERS

SIDES = ("base", "head")
MAX_ROWS = 6
WIDE_RANGE = 8  # An axis whose ends differ by this factor is logarithmic.
LABEL_WIDTH = 9  # In percent of the chart, as is the next.
LABEL_HEIGHT = 6

Rows = Mapping[str, list[CaseResult]]  # The cases of each line by its label, worst first.


class Point(NamedTuple):
    """One side of one case."""

    across: float
    value: float
    case: CaseResult


class Plot:
    """One sweep's lines, with their places in percent of the chart."""

    def __init__(self, name: str, rows: Rows, measure: Measure, dim: str | None) -> None:
        """Plots `measure` against the size of `dim`, or without one against throughput."""
        self.name = name
        self.measure = measure
        self.across = dim or THROUGHPUT.name
        self._dim = dim
        self.rows_left_out = max(0, len(rows) - MAX_ROWS)
        lines = {(label, side): self._points(rows[label], side) for label in list(rows)[:MAX_ROWS] for side in SIDES}
        self.lines = {key: points for key, points in lines.items() if points}
        points = [point for line in self.lines.values() for point in line]
        self._x = _Axis([point.across for point in points] if dim else [0, *(point.across for point in points)])
        values = [point.value for point in points]
        self._y = _Axis(values if len(rows) > 1 or self._x.is_logarithmic else [0, *values])

    def _points(self, row: list[CaseResult], side: str) -> list[Point]:
        points = []
        for case in sorted(row, key=lambda case: list(_sizes(case).values())):
            across = _sizes(case)[self._dim] if self._dim else wording.typical(case, side, THROUGHPUT)
            value = wording.typical(case, side, self.measure)
            if self.measure is LATENCY and case.latency:  # As in the headline.
                value = case.latency.head_us if side == "head" else case.latency.base_us
            if value and across is not None:
                points.append(Point(across, value, case))
        return points

    @property
    def has_logarithmic_axes(self) -> bool:
        return self._x.is_logarithmic or self._y.is_logarithmic

    def place(self, point: Point) -> tuple[float, float]:
        return self._x.at(point.across), round(100 - self._y.at(point.value), 2)

    def path(self, points: list[Point]) -> str:
        return " ".join("{},{}".format(*self.place(point)) for point in points)

    def written(self, value: float) -> str:
        return WRITERS[self.measure.unit](value) if value else "0"

    def ticks_across(self) -> list[tuple[float, str]]:
        ticks = sorted(set(self._x.values)) if self._dim else self._x.ticks()
        return spaced([(self._x.at(tick), f"{tick:.10g}") for tick in ticks], LABEL_WIDTH)

    def ticks_up(self) -> list[tuple[float, str]]:
        ticks = [(round(100 - self._y.at(tick), 2), self.written(tick)) for tick in self._y.ticks()]
        return spaced(ticks, LABEL_HEIGHT)

    def labels(self) -> Iterator[tuple[float, float, str]]:
        """Names the end of each line, or each of the head's loads. One that would print over another is left out."""
        named = [(points[-1], label) for (label, _), points in self.lines.items() if label]
        for point in () if self._dim else self.lines.get(("", "head"), ()):
            named.append((point, _listed(point.case.load)))
        kept: list[tuple[float, float]] = []
        for point, label in named:
            x, y = self.place(point)
            if all(abs(x - at) >= 2 * LABEL_WIDTH or abs(y - up) >= LABEL_HEIGHT for at, up in kept):
                kept.append((x, y))
                yield x, y, label


class _Axis:
    def __init__(self, values: list[float]) -> None:
        self.values = values or [0]
        self.is_logarithmic = 0 < WIDE_RANGE * min(self.values) <= max(self.values)
        self._position: Callable[[float], float] = math.log if self.is_logarithmic else float
        self._scale = Scale(map(self._position, self.values), 0.05)

    def at(self, value: float) -> float:
        return self._scale.at(self._position(value))

    def ticks(self) -> list[float]:
        low = min(self.values)
        high = max(self.values)
        if not self.is_logarithmic:
            return round_values(low, high) if high > low else [low]
        powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
        return [tick for digit in (1, 5, 2) for power in powers if low <= (tick := digit * 10.0**power) <= high]


def plots_of(result: Result) -> list[Plot]:
    """Plots each sweep of loads, and each sweep of sizes."""
    sweeps: dict[tuple[str, ...], list[CaseResult]] = {}
    for case in wording.worst_first(result):
        if case.sweep and case.sweep.sizes and not case.variant_of:
            others = _listed(case.sweep.sizes, *case.load) if _sweeps_its_load(case) else ""
            name = ", ".join(filter(None, (case.sweep.name, others)))
            sweeps.setdefault((name, *case.sweep.sizes), []).append(case)
    plots = (_plot(name, cases) for (name, *_), cases in sorted(sweeps.items()))
    return [plot for plot in plots if any(len(points) > 1 for points in plot.lines.values())]


def _plot(name: str, cases: list[CaseResult]) -> Plot:
    """Plots the worst case's measure. The dimension with most sizes runs across, and the others give the rows."""
    if _sweeps_its_load(cases[0]):
        return Plot(name, {"": cases}, LATENCY, None)
    across = max(_sizes(cases[0]), key=lambda dim: len({_sizes(case)[dim] for case in cases}))
    rows: dict[str, list[CaseResult]] = {}
    for case in cases:
        rows.setdefault(_listed(_sizes(case), across), []).append(case)
    main = wording.leading_check(cases[0])
    return Plot(name, rows, (main and checks.measure_of(main)) or LATENCY, across)


def _sizes(case: CaseResult) -> Mapping[str, float]:
    return case.sweep.sizes if case.sweep else {}


def _sweeps_its_load(case: CaseResult) -> bool:
    return not case.load.keys().isdisjoint(_sizes(case))


def _listed(sizes: Mapping[str, float], *left_out: str) -> str:
    return ", ".join(f"{dim}={size}" for dim, size in sizes.items() if dim not in left_out)
