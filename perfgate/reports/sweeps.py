"""Lays the cases of a sweep out as a grid."""

from collections.abc import Iterator
from dataclasses import dataclass

from perfgate.judge import checks
from perfgate.reports import wording
from perfgate.result import CaseResult
from perfgate.text import one_line, shortened
from perfgate.units import change

MIN_CASES = 3
MAX_COLUMNS = 8
LONGEST_NAME = 20


@dataclass(frozen=True)
class Grid:
    """The cases of one sweep."""

    name: str
    cases: list[CaseResult]
    has_other_measures: bool  # Whether any case leads with another measure than latency.

    def tables(self) -> Iterator[tuple[list[str], dict[str, list[CaseResult | None]]]]:
        """Yields headings, and rows by their labels. The last dimension runs across, in as many tables as it takes."""
        places = [(case, case.sweep.sizes) for case in self.cases if case.sweep]
        *down, across = places[0][1]
        columns = sorted({sizes[across] for _, sizes in places})
        cells: dict[str, dict[float, CaseResult]] = {}
        for case, sizes in places:
            cells.setdefault(", ".join(f"{dim}={sizes[dim]}" for dim in down), {})[sizes[across]] = case
        for start in range(0, len(columns), MAX_COLUMNS):
            part = columns[start : start + MAX_COLUMNS]
            yield [across, *map(str, part)], {row: list(map(found.get, part)) for row, found in cells.items()}

    def cell(self, case: CaseResult) -> str:
        """Gives a case's verdict and change. If any cell is about another measure than latency, all name theirs."""
        measured = change(case.latency.change) if case.latency and case.latency.change is not None else ""
        if main := wording.leading_check(case):
            measured = f"{shortened(one_line(main.name), LONGEST_NAME)} {checks.value_text(main)}".strip()
        elif measured and self.has_other_measures:
            measured = f"latency {measured}"
        if case.verdict == "pass":
            return measured or wording.state_of(case)
        return f"{case.verdict.upper()} {measured}".strip()


def grids_of(cases: list[CaseResult], min_cases: int = MIN_CASES) -> list[Grid]:
    sweeps: dict[tuple[str, ...], list[CaseResult]] = {}
    for case in cases:
        if case.sweep and case.sweep.sizes:
            sweeps.setdefault((case.sweep.name, *case.sweep.sizes), []).append(case)
    large = ((name, own) for (name, *_), own in sweeps.items() if len(own) >= min_cases)
    return [Grid(name, own, any(map(wording.leading_check, own))) for name, own in large]
