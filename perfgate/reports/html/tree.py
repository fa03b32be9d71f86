"""Operators as a table that unfolds from op to shape to node."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from perfgate.normalize.summary import OpSummary, Subtotal
from perfgate.reports.html.operators import Operators, provider_name
from perfgate.reports.html.table import BLANK, Cell, Line, Table, cell, line, table
from perfgate.reports.profile_table import TITLES
from perfgate.result import OpChange
from perfgate.units import change, count, time

COMPARED_HEADINGS = ("calls", "base", "head", "added", "change")
ALONE_HEADINGS = ("calls", "mean", "share", "median", "p95", "spread")


@dataclass
class Branch:
    """A row of the tree, with its sums and the rows inside it."""

    label: str = ""
    remark: str = ""
    base_us: float = 0.0
    head_us: float = 0.0
    base_count: float = 0.0
    head_count: float = 0.0
    base_known: bool = True  # Stored baselines keep no nodes.
    summary: OpSummary | Subtotal | None = None  # Only at a level that was measured, as medians do not add up.
    within: dict[tuple[str, str], "Branch"] = field(default_factory=dict)

    def child(self, label: str, provider: str = "") -> "Branch":
        return self.within.setdefault((label, provider), Branch(label, provider_name(provider)))

    def add(self, group: OpChange) -> None:
        self.base_us += group.base_us
        self.head_us += group.head_us
        self.base_count += group.base_count
        self.head_count += group.head_count


def signed_time(microseconds: float) -> str:
    return f"{'+' if microseconds > 0 else ''}{time(microseconds)}"


def tables(operators: Operators) -> Iterator[tuple[str, Table]]:
    """Yields a title and a table for each kind of event, since kinds overlap in time and must never be added."""
    for kind, title in TITLES.items():
        if root := _build_tree(operators, kind).within.values():
            yield title or "Operators", table_of(kind, root, operators, operators.whole_us(kind))


def table_of(heading: str, branches: Iterable[Branch], operators: Operators, whole_us: float) -> Table:
    if operators.compared:
        return table(heading, COMPARED_HEADINGS, [_line(branch, _compared_cells) for branch in branches], "added")
    cells_of = partial(_cells_alone, whole_us, operators.has_spread)
    return table(heading, ALONE_HEADINGS, [_line(branch, cells_of) for branch in branches], "mean")


def _build_tree(operators: Operators, kind: str) -> Branch:
    root = Branch()
    subtotals = {(each.op, each.provider, each.shape): each for each in operators.subtotals if each.kind == kind}
    for position, group in enumerate(operators.groups):
        if group.kind != kind:
            continue
        summary = operators.summaries[position] if operators.summaries else None
        node = summary.node if summary else ""
        branch = root.child(group.op, group.provider) if group.op else root.child(group.provider or "unnamed")
        branch.add(group)
        branch.summary = subtotals.get((group.op, group.provider, ""))
        for label in filter(None, (group.shape.replace("->", "→"), node)):
            branch = branch.child(label)
            branch.add(group)
            branch.summary = subtotals.get((group.op, group.provider, group.shape))
        branch.summary = summary
        if operators.compared:
            was = group.base_shape and f"was {group.base_shape.replace('->', '→')}"
            branch.remark = " · ".join(filter(None, (branch.remark, _cause(group), was, group.diagnosis)))
        if not node:
            _add_nodes(branch, group)
    return root


def _cause(group: OpChange) -> str:
    """Returns a group's cause, unless it is only "slower" or "faster", which the numbers show."""
    cause = "" if group.cause in ("slower", "faster") else group.cause
    return f"{cause} opaque".strip() if group.is_opaque else cause


def _add_nodes(branch: Branch, group: OpChange) -> None:
    for node in group.head_nodes:
        leaf = branch.child(node.name or "unnamed")
        leaf.head_us += node.time_us
        leaf.head_count += node.calls
        leaf.base_known = bool(group.base_nodes) or not group.base_count
    for node in group.base_nodes:
        leaf = branch.child(node.name or "unnamed")
        leaf.base_us += node.time_us
        leaf.base_count += node.calls


def _line(branch: Branch, cells_of: Callable[[Branch], list[Cell]]) -> Line:
    within = [_line(each, cells_of) for each in branch.within.values()]
    return line(branch.label, branch.remark, cells_of(branch), within)


def _compared_cells(branch: Branch) -> list[Cell]:
    calls = cell(branch.head_count, count) if branch.head_count or branch.base_count else BLANK
    head = cell(branch.head_us, time)
    if not branch.base_known:
        return [calls, BLANK, head, BLANK, BLANK]
    if count(branch.base_count) != count(branch.head_count):
        calls = f"{count(branch.base_count)} → {calls[0]}", calls[1]
    added = cell(round(branch.head_us - branch.base_us, 3), signed_time)
    ratio = branch.head_us / branch.base_us - 1 if branch.base_us else None
    return [calls, cell(branch.base_us, time), head, added, cell(ratio, change)]


def _summary_of(branch: Branch) -> OpSummary | Subtotal | None:
    """Returns a branch's statistics, or else those of its only child."""
    if branch.summary is None and len(branch.within) == 1:
        return _summary_of(*branch.within.values())
    return branch.summary


def _cells_alone(whole_us: float, has_spread: bool, branch: Branch) -> list[Cell]:
    share = branch.head_us / whole_us if whole_us else None
    cells = [cell(branch.head_count or None, count), cell(branch.head_us, time), cell(share, "{:.1%}".format)]
    if (summary := _summary_of(branch)) is None:
        return [*cells, BLANK, BLANK, BLANK]
    if not has_spread:
        return [*cells, cell(summary.median_us, time), BLANK, BLANK]
    return [*cells, cell(summary.median_us, time), cell(summary.p95_us, time), cell(summary.spread, "{:.0%}".format)]
