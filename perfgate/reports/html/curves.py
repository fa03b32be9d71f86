"""Latency against throughput for both sides, over the loads of a sweep."""

from typing import NamedTuple

from perfgate.measures import LATENCY, THROUGHPUT
from perfgate.reports.html.scale import Scale, round_values
from perfgate.reports.wording import typical
from perfgate.result import CaseResult, Result
from perfgate.units import rate, time

SIDES = ("base", "head")
HEADROOM = 1.15


class Point(NamedTuple):
    """One side at one load."""

    load: str
    throughput: float
    latency_us: float


class Curves:
    """One sweep's points by side, with their places in percent of the chart."""

    def __init__(self, name: str, cases: list[CaseResult]) -> None:
        in_order = sorted(cases, key=lambda case: list(case.load.values()))
        found = {side: [point for case in in_order if (point := _point(case, side))] for side in SIDES}
        self.name, self.sides = name, {side: points for side, points in found.items() if points}
        points = [point for each in self.sides.values() for point in each]
        self._widest = HEADROOM * max((each.throughput for each in points), default=1)
        self._tallest = HEADROOM * max((each.latency_us for each in points), default=1)

    def x(self, throughput: float) -> float:
        return Scale([0, self._widest]).at(throughput)

    def y(self, latency_us: float) -> float:
        return round(100 - Scale([0, self._tallest]).at(latency_us), 2)

    def line(self, side: str) -> str:
        return " ".join(f"{self.x(each.throughput)},{self.y(each.latency_us)}" for each in self.sides[side])

    def across(self) -> list[tuple[float, str]]:
        return [(self.x(each), rate(each)) for each in round_values(0, self._widest)]

    def up(self) -> list[tuple[float, str]]:
        return [(self.y(each), time(each) if each else "0") for each in round_values(0, self._tallest)]


def _point(case: CaseResult, side: str) -> Point | None:
    throughput, latency = typical(case, side, THROUGHPUT), typical(case, side, LATENCY)
    load = ", ".join(f"{name}={value}" for name, value in case.load.items())
    return Point(load, throughput, latency) if throughput and latency else None


def curves_of(result: Result) -> list[Curves]:
    sweeps: dict[str, list[CaseResult]] = {}
    for case in result.cases:
        if case.sweep and case.load.keys() & case.sweep.sizes.keys():
            others = (f"{dim}={size}" for dim, size in case.sweep.sizes.items() if dim not in case.load)
            sweeps.setdefault(", ".join([case.sweep.name, *others]), []).append(case)
    found = (Curves(name, cases) for name, cases in sweeps.items())
    return [each for each in found if any(len(points) > 1 for points in each.sides.values())]
