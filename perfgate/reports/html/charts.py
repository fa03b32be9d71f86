"""Lays out results on scales: a sweep, a case's samples, a series over commits, and a check against its budget."""

import math
from collections.abc import Iterator
from itertools import groupby, pairwise

from perfgate.history_result import History, Remark, Series
from perfgate.judge import checks
from perfgate.measures import LATENCY, THROUGHPUT
from perfgate.reports import history_wording, wording
from perfgate.reports.html.plot import Dot, Label, Plot, Scale, Span, spaced
from perfgate.reports.sweeps import Grid, grids_of, label_of, sizes_of
from perfgate.result import CaseResult, Check, Result
from perfgate.units import WRITERS, change, count, estimate, percent, time

MAX_ROWS = 6
WIDE_RANGE = 8  # An axis whose ends differ by this factor is logarithmic.
MARGIN = 0.05
GAUGE_MARGIN = 0.08
ABOVE, BELOW = 12, 87  # The heights of a gauge's labels, in percent.


def of_sweeps(result: Result) -> Iterator[Plot]:
    cases = [case for case in wording.worst_first(result) if not case.variant_of]
    return filter(None, map(_of_sweep, grids_of(cases, min_cases=2)))


def _of_sweep(grid: Grid) -> Plot | None:
    """Plots the worst case's measure. The load or the dimension with most sizes runs across, and the rest give rows."""
    worst = grid.cases[0]
    dim = max(sizes_of(worst), key=lambda dim: (dim in worst.load, len({sizes_of(case)[dim] for case in grid.cases})))
    is_load = dim in worst.load
    main = None if is_load else wording.leading_check(worst)
    measure = (main and checks.measure_of(main)) or LATENCY
    write = WRITERS[measure.unit]
    rows = grid.rows(dim)

    def dots(cases: list[CaseResult], side: str) -> Iterator[Dot]:
        for case in cases:
            x = wording.typical(case, side, THROUGHPUT) if is_load else sizes_of(case)[dim]
            y = wording.typical(case, side, measure)
            if measure is LATENCY and case.latency:  # As in the headline.
                y = case.latency.head_us if side == "head" else case.latency.base_us
            if y and x is not None:
                kind = "head fail" if side == "head" and case.verdict == "fail" else side
                label = label_of(case) if is_load else label_of(case, without=dim) if case is cases[-1] else ""
                yield Dot(x, y, kind, f"{case.name} at the {side}: {write(y)}", label if side == "head" else "")

    drawn = [sorted(row, key=lambda case: sizes_of(case)[dim]) for row in rows.values()][:MAX_ROWS]
    curves = [curve for row in drawn for side in ("base", "head") if (curve := list(dots(row, side)))]
    if all(len(curve) < 2 for curve in curves):
        return None
    sizes = sorted({dot.x for curve in curves for dot in curve})
    across = _scale(sizes)
    up = _scale([dot.y for curve in curves for dot in curve])
    title = f"{grid.name}: median {measure.name} against {THROUGHPUT.name if is_load else dim}"
    title += f", in the worst {MAX_ROWS} of {len(rows)} rows" if len(rows) > MAX_ROWS else ""
    names_across = {tick: count(tick) for tick in (across.ticks() if is_load else sizes)}
    return _with_curves(Plot(title, across, up, names_across, {tick: write(tick) for tick in up.ticks()}), curves)


def of_samples(case: CaseResult) -> Plot:
    curves = [
        [Dot(number, sample.latency_us, side, f"{side} {number}") for number, sample in enumerate(samples, 1)]
        for side, samples in case.samples.items()
        if samples
    ]
    across = Scale((dot.x for curve in curves for dot in curve), MARGIN)
    up = Scale((dot.y for curve in curves for dot in curve), MARGIN)
    return _with_curves(Plot("Samples", across, up, {}, {tick: time(tick) for tick in up.ticks()}), curves)


def _with_curves(plot: Plot, curves: list[list[Dot]]) -> Plot:
    for curve in curves:
        plot.add_line(curve[0].kind, ((dot.x, dot.y) for dot in curve))
        plot.dots += curve
    return plot


def _scale(values: list[float]) -> Scale:
    """Makes a logarithmic axis for a wide range. Any other starts at zero, so that noise looks small."""
    is_wide = 0 < WIDE_RANGE * min(values) <= max(values)
    return Scale(values if is_wide else [0, *values], MARGIN, is_logarithmic=is_wide)


def of_series(history: History, series: Series, number: int) -> Plot:
    """Plots a series: a line with its band, and a mark for each step, approval and broken commit.

    `number` is its place on the page, which the links to its steps need.
    """
    position = {commit: place for place, commit in enumerate(history.commits)}
    tip = len(history.commits) - 1
    ends = {0.0: f"{history.commits[0][:7]} · {history.first_date[:10]}"}
    ends[tip] = f"{history.commits[tip][:7]} · {history.last_date[:10]}"
    bounds = [bound for point in series.points for bound in (point.low, point.high)]
    up = Scale([-history.min_step, history.min_step, *bounds], margin=0.15)
    names_up = {tick: f"+{percent(tick)}" if tick > 0 else percent(tick) for tick in up.ticks()}
    plot = Plot(f"{series.name}: {history_wording.headline(series)}", Scale([0, tip], margin=0.015), up, ends, names_up)
    _add_levels(plot, series, position)
    levels = {point.commit: point.change for point in series.points}
    for place, step in sorted(enumerate(series.steps, 1), key=lambda numbered: -abs(numbered[1].change)):
        kind = "jump slower" if step.change > 0 else "jump faster"
        title = f"{step.commit[:7]} {step.subject}: {change(step.change)}"
        link = f"#step-{number}-{place}"
        plot.dots.append(Dot(position[step.commit], levels.get(step.commit, 0), kind, title, change(step.change), link))
    undecided = [Remark(step.commit, f"{step.subject}, {change(step.change)}") for step in series.undecided]
    for kind, sign, remarks in (
        ("undecided", "?", undecided),
        ("approval", "✓", series.approvals),
        ("gap", "‖", series.gaps),
        ("broken", "✕", series.broken),
    ):
        for remark in remarks:
            title = f"{kind} at {remark.commit[:7]}: {remark.text}"
            plot.dots.append(Dot(position[remark.commit], -math.inf, f"mark {kind}", title, sign))
    return plot


def _add_levels(plot: Plot, series: Series, position: dict[str, int]) -> None:
    """Draws each version's level, which holds until the next version, gap or broken commit."""
    breaks = [position[remark.commit] for remark in (*series.gaps, *series.broken)]
    for _, chain in groupby(series.points, lambda point: point.since):
        points = list(chain)
        starts = [position[point.commit] for point in points]
        end = min((place - 1 for place in breaks if place > starts[-1]), default=len(position) - 1)
        corners = [(x, point) for point, span in zip(points, pairwise([*starts, end]), strict=True) for x in span]
        upper = [(x, point.high) for x, point in corners]
        plot.add_line("band", upper + [(x, point.low) for x, point in reversed(corners)])
        plot.add_line("level", ((x, point.change) for x, point in corners))
    for point in series.points:
        title = f"{point.commit[:7]} {point.subject}: {estimate(point.change, point.low, point.high)}"
        plot.dots.append(Dot(position[point.commit], point.change, "point", title))


class Gauge:
    """Places the figures of a check on one axis, as they are shown."""

    def __init__(self, check: Check) -> None:
        self._check = check
        figures = (0.0, check.budget, check.allowed, check.value, check.low, check.high)
        self._scale = Scale((checks.as_shown(check, figure) for figure in figures if figure is not None), GAUGE_MARGIN)
        bounds = (check.value if bound is None else bound for bound in (check.low, check.high))
        self.interval = self._scale.between(*(checks.as_shown(check, bound or 0.0) for bound in bounds))
        limit = self.at(check.budget)
        # The part of the axis in which the check fails.
        self.beyond = Span(0.0, limit) if checks.higher_is_better(check) else Span(limit, round(100 - limit, 2))

    def at(self, figure: float) -> float:
        return self._scale.at(checks.as_shown(self._check, figure))

    def labels(self) -> list[Label | None]:
        budget = Label(self.at(self._check.budget), ABOVE, checks.budget_text(self._check))
        approval = Label(self.at(self._check.allowed or 0), BELOW, checks.approval_text(self._check))
        return spaced([label] for label in (budget, approval, Label(self.at(0), BELOW, "0")) if label.text)


def confidences(check: Check) -> tuple[float | None, float | None]:
    """Gives those of the lower and the upper bound as they are shown. The stricter is on the side of a pass."""
    stored = check.low_confidence, check.high_confidence
    return stored[::-1] if checks.higher_is_better(check) else stored
