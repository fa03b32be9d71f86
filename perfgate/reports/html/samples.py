"""What each process or stored recording measured."""

from dataclasses import dataclass
from statistics import median

from perfgate.measures import MEASURES, Measures
from perfgate.reports.html.scale import Scale
from perfgate.reports.html.table import Table, cell, line, table
from perfgate.result import CaseResult
from perfgate.units import WRITERS

SIDES = ("anchor", "base", "head")
MARGIN = 0.04


@dataclass(frozen=True)
class Strip:
    """One side's latencies as dots."""

    side: str
    dots: list[float]
    median_at: float
    least_us: float
    median_us: float
    most_us: float


def strips(case: CaseResult) -> list[Strip]:
    latencies = {side: [each.latency_us for each in measures] for side, measures in _sides(case).items()}
    scale = Scale((us for values in latencies.values() for us in values), MARGIN)
    return [
        Strip(side, [scale.at(us) for us in values], scale.at(median(values)), min(values), median(values), max(values))
        for side, values in latencies.items()
    ]


def as_table(case: CaseResult) -> Table:
    given = [each for each in MEASURES if any(s.get(each) for side in case.samples.values() for s in side)]
    lines = [
        line(f"{side} {number}", "", [cell(each.get(measure), WRITERS[measure.unit]) for measure in given])
        for side, measures in _sides(case).items()
        for number, each in enumerate(measures, 1)
    ]
    return table("sample", tuple(measure.name.replace("_", " ") for measure in given), lines)


def _sides(case: CaseResult) -> dict[str, list[Measures]]:
    return {side: case.samples[side] for side in SIDES if case.samples.get(side)}
