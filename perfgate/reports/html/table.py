"""The data behind a table that the script browses. Numbers are formatted here, never in the script."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from perfgate.text import one_line

Cell = tuple[str, float | None]  # What is shown, and what it sorts by.
Line = tuple[str, str, list[Cell], list["Line"]]  # A label, a remark, the cells and the lines within.
Table = dict[str, Any]
BLANK: Cell = ("", None)


def cell(value: float | None, write: Callable[[float], str]) -> Cell:
    if value is None or not math.isfinite(value):
        return BLANK
    return write(value), round(value, 5)


def line(label: str, remark: str, cells: list[Cell], within: Sequence[Line] = ()) -> Line:
    return one_line(label), one_line(remark), cells, list(within)


def table(first_heading: str, headings: Sequence[str], lines: list[Line], sorted_by: str | None = None) -> Table:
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
