"""A table that unfolds from a module to the modules inside it, and then to lines of source."""

from dataclasses import replace

from perfgate.reports.html.operators import Operators
from perfgate.reports.html.table import Table
from perfgate.reports.html.tree import Branch, table_of
from perfgate.reports.wording import line_name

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
    return table_of("module", map(_folded, root.within.values()), operators, operators.run_us)


def _folded(branch: Branch) -> Branch:
    """Has a module that holds only one other share its line."""
    label = branch.label
    within = list(branch.within.values())
    while len(within) == 1 and within[0].within:
        label = f"{label}.{within[0].label}"
        within = list(within[0].within.values())
    inner = [] if [each.label for each in within] == [ITSELF] else map(_folded, within)
    return replace(branch, label=label, within={(each.label, ""): each for each in inner})
