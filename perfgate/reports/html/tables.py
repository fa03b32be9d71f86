"""The data of the tables that the script browses. Numbers are formatted here, never in the script."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfgate.measures import MEASURES
from perfgate.normalize.summary import OpSummary, Subtotal
from perfgate.reports.html.operators import Operators
from perfgate.reports.wording import line_name, op_name, provider_name, shape_text
from perfgate.result import CaseResult, OpChange
from perfgate.text import one_line, shortened
from perfgate.units import WRITERS, change, count, signed_time, time

ITSELF = "its own ops"
UNKNOWN = "origin unknown"

Cell = tuple[str, float | None]  # What is shown, and what it sorts by.
Line = tuple[str, str, list[Cell], list["Line"]]  # A label, a remark, the cells and the lines within.
Table = dict[str, Any]
BLANK: Cell = ("", None)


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
        return [_line(row.label, row.remark, cells_of(row), row.lines(cells_of)) for row in self.within.values()]


def by_op(operators: Operators, kind: str) -> Table:
    """Unfolds from op to shape to node. It has one kind of event, since kinds overlap and must never be added."""
    root = Branch()
    for group in operators.of_kind(kind):
        key = kind, group.op, group.provider
        levels = {"": root.child(group.op or "unnamed", provider_name(group.provider))}
        if group.shape:
            levels[group.shape] = levels[""].child(group.shape.replace("->", "→"))
        for shape, row in levels.items():
            row.add("base", group.base_us, group.base_count)
            row.add("head", group.head_us, group.head_count)
            row.statistics = operators.statistics.get((*key, shape, ""))
        row = levels[group.shape]
        if operators.compared:
            row.remark = " · ".join(filter(None, (row.remark, *_remarks(group))))
        for side, nodes in (("head", group.head_nodes), ("base", group.base_nodes)):
            for node in nodes:
                leaf = row.child(node.name or "unnamed")
                leaf.add(side, node.time_us, node.calls)
                leaf.base_known = bool(group.base_nodes) or not group.base_count
                leaf.statistics = operators.statistics.get((*key, group.shape, node.name)) if node.name else None
    return _table_of(kind, root, operators, operators.whole_us(kind))


def _remarks(group: OpChange) -> list[str | None]:
    """Says what the numbers do not show about a group's change."""
    cause = "" if group.cause in ("slower", "faster") else group.cause
    was = group.base_shape and f"was {group.base_shape.replace('->', '→')}"
    return [cause, "opaque" if group.is_opaque else "", was, group.diagnosis]


def by_module(operators: Operators) -> Table:
    """Unfolds from a module to the modules inside it, and then to lines of source."""
    root = Branch()
    for place in operators.where:
        path = place.module.split(".") if place.module else []
        row = root
        for label in (*path, line_name(place.file, place.line) or (UNKNOWN if place.module is None else ITSELF)):
            row = row.child(label)
            row.add("base", place.base_us or 0)
            row.add("head", place.head_us)
    _fold(root)
    return _table_of("module", root, operators, operators.run_us)


def _fold(parent: Branch) -> None:
    """Has each module that holds only one other share its line."""
    for row in parent.within.values():
        _fold(row)
        only = next(iter(row.within.values())) if len(row.within) == 1 else None
        if only and only.within:
            row.label += f".{only.label}"
            row.within = only.within
        elif only and only.label == ITSELF:
            row.within = {}


def pools(operators: Operators) -> Table:
    lines = []
    for group in operators.groups:
        nodes = group.head_nodes or group.base_nodes
        node = nodes[0].name if len(nodes) == 1 else ""  # It tells apart groups that share an op and a shape.
        label = f"{op_name(group.op)} {shape_text(group.shape)} {node}"
        for side, pool in (("base", group.base_pool), ("head", group.head_pool)):
            if pool is None:
                continue
            sizes = shortened(", ".join(map(str, pool.block_sizes)), 40)
            remark = f"blocks of {sizes}" if sizes else "no parallel loop"
            remark += f" · {pool.wait_share:.0%} waiting"
            cells = [_cell(us, time) for us in (pool.serial_us, pool.distribution_us, pool.run_us, pool.wait_us)]
            cells.append(_cell(pool.balance, "{:.0%}".format))
            lines.append(_line(label, f"{side} · {remark}" if operators.compared else remark, cells))
    return _table("op", ("serial", "distribution", "run", "wait", "balance"), lines, "wait")


def samples(case: CaseResult) -> Table:
    lines = []
    for side, own in sorted(case.samples.items()):
        for number, sample in enumerate(own, 1):
            cells = [_cell(sample.get(measure) or None, WRITERS[measure.unit]) for measure in MEASURES]
            lines.append(_line(f"{side} {number}", "", cells))
    return _table("sample", [measure.name for measure in MEASURES], lines)


def _table_of(heading: str, root: Branch, operators: Operators, whole_us: float) -> Table:
    if operators.compared:
        return _table(heading, ("calls", "base", "head", "added", "change"), root.lines(_compared_cells), "added")
    lines = root.lines(lambda row: _cells_alone(row, whole_us, operators.has_spread))
    return _table(heading, ("calls", "mean", "share", "median", "p95", "spread"), lines, "mean")


def _compared_cells(row: Branch) -> list[Cell]:
    calls = _cell(row.calls["head"], count) if any(row.calls.values()) else BLANK
    base_us = row.us["base"]
    head_us = row.us["head"]
    if not row.base_known:
        return [calls, BLANK, _cell(head_us, time), BLANK, BLANK]
    if count(row.calls["base"]) != count(row.calls["head"]):
        calls = f"{count(row.calls['base'])} → {calls[0]}", calls[1]
    added = _cell(round(head_us - base_us, 3), signed_time)
    ratio = _cell(head_us / base_us - 1 if base_us else None, change)
    return [calls, _cell(base_us, time), _cell(head_us, time), added, ratio]


def _cells_alone(row: Branch, whole_us: float, has_spread: bool) -> list[Cell]:
    spread = row.statistics if has_spread else None
    return [
        _cell(row.calls["head"] or None, count),
        _cell(row.us["head"], time),
        _cell(row.us["head"] / whole_us if whole_us else None, "{:.1%}".format),
        _cell(row.statistics.median_us if row.statistics else None, time),
        _cell(spread.p95_us if spread else None, time),
        _cell(spread.spread if spread else None, "{:.0%}".format),
    ]


def _cell(value: float | None, write: Callable[[float], str]) -> Cell:
    if value is None or not math.isfinite(value):
        return BLANK
    return write(value), round(value, 5)


def _line(label: str, remark: str, cells: list[Cell], within: Sequence[Line] = ()) -> Line:
    return one_line(label), one_line(remark), cells, list(within)


def _table(first_heading: str, headings: Sequence[str], lines: list[Line], sorted_by: str | None = None) -> Table:
    """Builds a table's data, hiding blank columns. `sorted_by` names the one to sort by at first, descending."""
    shown = [column for column in range(len(headings)) if _is_filled(column, lines)]
    return {
        "firstHeading": first_heading,
        "columns": [{"heading": headings[column], "index": column} for column in shown],
        "sortedBy": headings.index(sorted_by) if sorted_by else None,
        "lines": lines,
    }


def _is_filled(column: int, lines: list[Line]) -> bool:
    return any(cells[column] != BLANK or _is_filled(column, within) for _, _, cells, within in lines)
