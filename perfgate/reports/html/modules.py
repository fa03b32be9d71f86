"""A table that unfolds from a module to the modules inside it, and then to lines of source."""

from perfgate.reports.html.operators import Operators
from perfgate.reports.html.table import Cell, Line, Table, cell, line, table
from perfgate.reports.html.tree import Branch, signed_time
from perfgate.reports.wording import line_name
from perfgate.units import change, time

ITSELF, UNKNOWN = "its own ops", "origin unknown"


def as_table(operators: Operators) -> Table | None:
    if not operators.where:
        return None
    root = Branch()
    for row in operators.where:
        path = row.module.split(".") if row.module else []
        branch = root
        for label in (*path, line_name(row.file, row.line) or (UNKNOWN if row.module is None else ITSELF)):
            branch = branch.child(label)
            branch.base_us, branch.head_us = branch.base_us + (row.base_us or 0), branch.head_us + row.head_us
    lines = [_line(branch, operators) for branch in root.within.values()]
    if operators.compared:
        return table("module", ("base", "head", "added", "change"), lines, "added")
    return table("module", ("mean", "share"), lines, "mean")


def _line(branch: Branch, operators: Operators) -> Line:
    """Builds a module's table line. A module that holds only one other shares its line."""
    label, within = branch.label, list(branch.within.values())
    while len(within) == 1 and within[0].within:
        label, within = f"{label}.{within[0].label}", list(within[0].within.values())
    inner = [] if [each.label for each in within] == [ITSELF] else [_line(each, operators) for each in within]
    return line(label, "", _cells(branch, operators), inner)


def _cells(branch: Branch, operators: Operators) -> list[Cell]:
    was, now = branch.base_us, branch.head_us
    if not operators.compared:
        return [cell(now, time), cell(now / max(operators.run_us, 1e-9), "{:.1%}".format)]
    return [
        cell(was, time),
        cell(now, time),
        cell(round(now - was, 3), signed_time),
        cell(now / was - 1 if was else None, change),
    ]
