"""A series over commits: a line with its band, and a mark for each step, approval and broken commit."""

from dataclasses import dataclass
from itertools import groupby

from perfgate.history_result import History, Point, Series
from perfgate.reports.html.scale import Scale, round_values

MARGIN = 0.1


@dataclass(frozen=True)
class Segment:
    """An unbroken part of the line and its band, as SVG points in percent of the chart."""

    line: str
    band: str


class Chart:
    """The coordinates of one series' chart."""

    def __init__(self, history: History, series: Series) -> None:
        self.series, self._position = series, {commit: n for n, commit in enumerate(history.commits)}
        self._across = Scale([0, len(history.commits) - 0.5], 0.015)
        self._bounds = [-history.min_step, history.min_step, *(each for p in series.points for each in (p.low, p.high))]
        self._up = Scale(self._bounds, MARGIN)
        self._levels = {point.commit: point.change for point in series.points}

    def x(self, commit: str) -> float:
        return self._across.at(self._position[commit])

    def y(self, change: float) -> float:
        return round(100 - self._up.at(change), 2)

    def y_of(self, commit: str) -> float:
        return self.y(self._levels.get(commit, 0.0))

    def ticks(self) -> list[tuple[float, str]]:
        values = round_values(min(self._bounds), max(self._bounds))
        return [(self.y(each), f"{round(each * 100, 3):+g}%" if each else "0") for each in values]

    def segments(self) -> list[Segment]:
        """Returns the parts of the line between gaps. Each version's level holds until the next version."""
        starts = [self._position[each.commit] for each in self.series.points]
        found = []
        for _, own in groupby(self.series.points, lambda point: point.since):
            points = list(own)
            ends = [
                min((n for n in starts if n > self._position[p.commit]), default=len(self._position)) for p in points
            ]
            if self.series.gaps and self._position[self.series.gaps[-1].commit] > self._position[points[-1].commit]:
                ends[-1] = self._position[points[-1].commit] + 1
            spans = [(self.x(p.commit), self._across.at(end), p) for p, end in zip(points, ends, strict=True)]
            band = [*self._path(spans, "high"), *reversed(self._path(spans, "low"))]
            found.append(Segment(" ".join(self._path(spans, "change")), " ".join(band)))
        return found

    def _path(self, spans: list[tuple[float, float, Point]], field: str) -> list[str]:
        return [f"{x},{self.y(getattr(point, field))}" for start, end, point in spans for x in (start, end)]
