"""Lays the cases of a sweep out as a grid."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from more_itertools import chunked, map_reduce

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

    def rows(self, across: str) -> dict[str, list[CaseResult]]:
        """Groups the cases that differ only in one dimension, by a label of the others."""
        return map_reduce(self.cases, lambda case: label_of(case, without=across))

    def tables(self) -> Iterator[tuple[list[str], dict[str, list[CaseResult | None]]]]:
        """Yields headings, and rows by their labels. The last dimension runs across, in as many tables as it takes."""
        *_, across = sizes_of(self.cases[0])
        cells = {label: {sizes_of(case)[across]: case for case in row} for label, row in self.rows(across).items()}
        for part in chunked(sorted({sizes_of(case)[across] for case in self.cases}), MAX_COLUMNS):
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
    swept = filter(sizes_of, cases)
    sweeps = map_reduce(swept, lambda case: (case.sweep.name if case.sweep else "", *sizes_of(case)))
    large = ((name, own) for (name, *_), own in sweeps.items() if len(own) >= min_cases)
    return [Grid(name, own, any(map(wording.leading_check, own))) for name, own in large]


def sizes_of(case: CaseResult) -> Mapping[str, float]:
    return case.sweep.sizes if case.sweep else {}


def label_of(case: CaseResult, without: str = "") -> str:
    return ", ".join(f"{dim}={size}" for dim, size in sizes_of(case).items() if dim != without)
