"""A series over commits: a line with its band, and a mark for each step, approval and broken commit."""

import math
from itertools import groupby, pairwise

from perfgate.history_result import History, Remark, Series
from perfgate.reports.history_wording import headline
from perfgate.reports.html.plot import Dot, Plot
from perfgate.reports.html.scale import Scale
from perfgate.units import change, estimate, percent


def of_series(history: History, series: Series, number: int) -> Plot:
    """Plots a series. `number` is its place on the page, which the links to its steps need."""
    position = {commit: place for place, commit in enumerate(history.commits)}
    tip = len(history.commits) - 1
    ends = {0.0: f"{history.commits[0][:7]} · {history.first_date[:10]}"}
    ends[tip] = f"{history.commits[tip][:7]} · {history.last_date[:10]}"
    bounds = [bound for point in series.points for bound in (point.low, point.high)]
    up = Scale([-history.min_step, history.min_step, *bounds], margin=0.15)
    names_up = {tick: f"+{percent(tick)}" if tick > 0 else percent(tick) for tick in up.ticks()}
    plot = Plot(f"{series.name}: {headline(series)}", Scale([0, tip], margin=0.015), up, ends, names_up)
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
