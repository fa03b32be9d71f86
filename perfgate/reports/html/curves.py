"""Plots of the base and the head: a sweep's measure against size or throughput, and a case's samples in order."""

from collections.abc import Iterator

from perfgate.judge import checks
from perfgate.measures import LATENCY, THROUGHPUT
from perfgate.reports import wording
from perfgate.reports.html.plot import Dot, Plot
from perfgate.reports.html.scale import Scale
from perfgate.reports.sweeps import Grid, grids_of, label_of, sizes_of
from perfgate.result import CaseResult, Result
from perfgate.units import WRITERS, count, time

MAX_ROWS = 6
WIDE_RANGE = 8  # An axis whose ends differ by this factor is logarithmic.
MARGIN = 0.05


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
