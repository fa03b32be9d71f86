"""A series over commits: a line with its band, and a mark for each step, approval and broken commit."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from perfgate.history_result import History, Point, Series
from perfgate.reports.html.scale import Scale, round_values, spaced
from perfgate.units import change as as_change

MARGIN = 0.1
LABEL_WIDTH, LABEL_HEIGHT, SIGN_WIDTH = 9, 6.5, 2.5  # In percent of the chart, with room for a narrow window.


class Label(NamedTuple):
    """Where a step's size is written. It ends at `x`."""

    x: float
    y: float


class Mark(NamedTuple):
    """A line at a commit. It has no sign if that would cover another."""

    kind: str
    x: float
    sign: str
    title: str


class Chart:
    """The coordinates of one series' chart."""

    def __init__(self, history: History, series: Series) -> None:
        self.series, self._position = series, {commit: n for n, commit in enumerate(history.commits)}
        self._across = Scale([0, len(history.commits) - 1], 0.015)
        # Older files have only the dates of their points.
        dates = {point.commit: point.date for point in series.points}
        ends = (history.commits[0], history.first_date), (history.commits[-1], history.last_date)
        self.ends = [" · ".join(filter(None, (at[:7], (date or dates.get(at, ""))[:10]))) for at, date in ends]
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

    def labels(self) -> dict[str, Label]:
        """Places each step's size beside its dot, the largest first. One that finds no free place is left out."""
        steps, placed = self.series.steps, dict[str, Label]()
        dots = [Label(self.x(step.commit) + LABEL_WIDTH / 2, self.y_of(step.commit) + 2) for step in steps]
        for step in sorted(steps, key=lambda step: -abs(step.change)):
            x, y, away = self.x(step.commit), self.y_of(step.commit) + 2, -1 if step.change > 0 else 1
            ends = (x - 1, x + LABEL_WIDTH * 0.75)
            options = (Label(end, y + away * rows * (LABEL_HEIGHT + 0.1)) for rows in (1, -1, 2, -2) for end in ends)
            for option in (each for each in options if LABEL_WIDTH / 2 <= each.x <= 100 and 0 <= each.y <= 92):
                others = (*placed.values(), *dots)
                if all(abs(option.x - at.x) >= LABEL_WIDTH or abs(option.y - at.y) >= LABEL_HEIGHT for at in others):
                    placed[step.commit] = Label(round(option.x, 2), round(option.y, 2))
                    break
        return placed

    def marks(self) -> list[Mark]:
        series = self.series
        unsure = [(each.commit, f"{each.subject}, {as_change(each.change)}") for each in series.undecided]
        kinds = (
            ("undecided", "?", "Too noisy to tell", unsure),
            ("approval", "✓", "Approved", [(each.commit, each.text) for each in series.approvals]),
            ("gap", "‖", "Gap", [(each.commit, each.text) for each in series.gaps]),
            ("broken", "✕", "Broken", [(each.commit, each.text) for each in series.broken]),
        )
        found = [
            Mark(kind, self.x(commit), sign, f"{word} at {commit[:7]}: {text}")
            for kind, sign, word, remarks in kinds
            for commit, text in remarks
        ]
        signed = spaced([(mark.x, mark.title) for mark in found], SIGN_WIDTH)
        return [mark if (mark.x, mark.title) in signed else mark._replace(sign="") for mark in found]

    def segments(self) -> Iterator[tuple[str, str]]:
        """Yields the SVG points of the line and its band between gaps. A version's level holds until the next."""
        starts = [self._position[each.commit] for each in self.series.points]
        for _, own in groupby(self.series.points, lambda point: point.since):
            points = list(own)
            ends = [
                min((n for n in starts if n > self._position[p.commit]), default=len(self._position)) for p in points
            ]
            if self.series.gaps and self._position[self.series.gaps[-1].commit] > self._position[points[-1].commit]:
                ends[-1] = self._position[points[-1].commit] + 1
            spans = [(self.x(p.commit), self._across.at(end), p) for p, end in zip(points, ends, strict=True)]
            band = [*self._path(spans, "high"), *reversed(self._path(spans, "low"))]
            yield " ".join(self._path(spans, "change")), " ".join(band)

    def _path(self, spans: list[tuple[float, float, Point]], field: str) -> list[str]:
        return [f"{x},{self.y(getattr(point, field))}" for start, end, point in spans for x in (start, end)]
