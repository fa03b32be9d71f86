"""Times and calls that are summed at several levels, as a table that unfolds."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from perfgate.normalize.summary import OpSummary, Subtotal
from perfgate.reports.html.operators import Operators
from perfgate.reports.html.table import BLANK, Cell, Line, Table, cell, line, table
from perfgate.units import change, count, time


@dataclass
class Branch:
    """A row of the tree, with its sums by side and the rows inside it."""

    label: str = ""
    remark: str = ""
    us: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    calls: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    base_known: bool = True  # Stored baselines keep no nodes.
    statistics: OpSummary | Subtotal | None = None  # Only at a level that was measured, as medians do not add up.
    within: dict[tuple[str, str], "Branch"] = field(default_factory=dict)

    def child(self, label: str, remark: str = "") -> "Branch":
        return self.within.setdefault((label, remark), Branch(label, remark))

    def add(self, side: str, us: float, calls: float = 0) -> None:
        self.us[side] += us
        self.calls[side] += calls

    def lines(self, cells_of: Callable[["Branch"], list[Cell]]) -> list[Line]:
        return [line(row.label, row.remark, cells_of(row), row.lines(cells_of)) for row in self.within.values()]


def signed_time(microseconds: float) -> str:
    return f"{'+' if microseconds > 0 else ''}{time(microseconds)}"


def table_of(heading: str, root: Branch, operators: Operators, whole_us: float) -> Table:
    if operators.compared:
        return table(heading, ("calls", "base", "head", "added", "change"), root.lines(_compared_cells), "added")
    lines = root.lines(lambda row: _cells_alone(row, whole_us, operators.has_spread))
    return table(heading, ("calls", "mean", "share", "median", "p95", "spread"), lines, "mean")


def _compared_cells(row: Branch) -> list[Cell]:
    calls = cell(row.calls["head"], count) if any(row.calls.values()) else BLANK
    base_us = row.us["base"]
    head_us = row.us["head"]
    if not row.base_known:
        return [calls, BLANK, cell(head_us, time), BLANK, BLANK]
    if count(row.calls["base"]) != count(row.calls["head"]):
        calls = f"{count(row.calls['base'])} → {calls[0]}", calls[1]
    added = cell(round(head_us - base_us, 3), signed_time)
    ratio = cell(head_us / base_us - 1 if base_us else None, change)
    return [calls, cell(base_us, time), cell(head_us, time), added, ratio]


def _cells_alone(row: Branch, whole_us: float, has_spread: bool) -> list[Cell]:
    spread = row.statistics if has_spread else None
    return [
        cell(row.calls["head"] or None, count),
        cell(row.us["head"], time),
        cell(row.us["head"] / whole_us if whole_us else None, "{:.1%}".format),
        cell(row.statistics.median_us if row.statistics else None, time),
        cell(spread.p95_us if spread else None, time),
        cell(spread.spread if spread else None, "{:.0%}".format),
    ]
