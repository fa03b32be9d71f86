"""What each process or stored recording measured."""

from perfgate.measures import MEASURES, Measures
from perfgate.reports.html.scale import Scale
from perfgate.reports.html.table import Table, cell, line, table
from perfgate.result import CaseResult
from perfgate.units import WRITERS

SIDES = ("anchor", "base", "head")
MARGIN = 0.04


def latencies(case: CaseResult) -> dict[str, list[float]]:
    return {side: [each.latency_us for each in measures] for side, measures in _sides(case).items()}


def scale_of(case: CaseResult) -> Scale:
    return Scale((us for values in latencies(case).values() for us in values), MARGIN)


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
