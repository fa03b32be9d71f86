"""Reads the rows of a `benchmark_model` table, in the way that its header is written."""

import re
from collections import Counter
from typing import NamedTuple

from perfgate.errors import PerfgateError

# The first form finds the end of a text cell that a lost tab has joined to the next.
NUMBER = r"(?>\d{1,15}\.\d{3}(?=\d+\.)|\d{1,15}(?:\.\d{1,20})?(?:[eE][-+]?\d\d?)?)"
HEADER = re.compile(r"\[?node type\]?(?P<gap>\W*+)(?P<start>start\W*+)?first\W*+avg[ _]ms\b", re.IGNORECASE)
COLUMNS = ("nodetype", "start", "first", "avgms", "%", "cdf%", "memkb", "timescalled", "name")


class Row(NamedTuple):
    type: str
    mean_us: float  # Of one call.
    percent: float
    calls: int
    name: str


class _Header(NamedTuple):
    text: str  # Without the columns that the tool does not write.
    separator: str
    extra: Counter[str]  # How many of those follow each of its own. The key for the line's start is empty.


def is_header(line: str) -> bool:
    return HEADER.search(_split_header(line).text) is not None


def _split_header(line: str) -> _Header:
    """People add columns in a spreadsheet, and pandas adds an index."""
    for separator in ";,\t":
        cells = line.split(separator)
        names = [re.sub(r"[^a-z%]", "", cell.lower()) for cell in cells]
        first = next((at for at, name in enumerate(names) if name.endswith("nodetype")), None)
        if first is None or "name" not in names:
            continue
        # What comes before a tab in the tool's own text is a log's prefix.
        start = 0 if "[node type]" in line else first
        kept, extra, last = cells[start : first + 1], Counter({"": start}), "nodetype"
        for cell, name in zip(cells[first + 1 :], names[first + 1 :], strict=True):
            if name in COLUMNS and last != "name":
                kept.append(cell)
                last = name
            elif cell.strip():
                extra[last] += 1
        return _Header(separator.join(kept), separator, extra)
    return _Header(line, ",", Counter())


class Layout:
    def __init__(self, line: str) -> None:
        text, between, extra = _split_header(line)
        header = HEADER.search(text)
        if not header:
            raise PerfgateError(
                "the Run Order table's header is cut off or has unknown columns "
                f"({' '.join(line.split())[:120]}). Give the output as benchmark_model wrote it"
            )
        # Logcat and CI systems put the same words before every line, with other digits in them.
        words = re.findall(r"\d+|[^\d\s]", text[: header.start()][:300])
        prefix = "".join(r"\s*+\d++" if word.isdecimal() else rf"\s*+{re.escape(word)}" for word in words)
        # A spreadsheet that separates with semicolons may write decimal commas.
        self.separator = ";" if ";" in header["gap"] else ","
        number = NUMBER.replace(r"(?:\.", "(?:[.,]") if self.separator == ";" else NUMBER
        gap = rf"[\s{self.separator}]"
        cell = f"[^{between}]*+"
        # The cells to pass over after each column.
        over = {name: rf"(?: *+{between}{cell}){{{extra[name]}}}" if extra[name] else "" for name in COLUMNS}
        # A type may hold separators, so only an exact count of them tells it from the cells after it.
        after_type = f"{over['nodetype']}{between} *+" if extra["nodetype"] else f"{gap}++"
        unused = ("start", "first") if header["start"] else ("first",)
        self.pattern = re.compile(
            rf"(?:{cell}{between}){{{extra['']}}}{prefix}{gap}*+(?P<type>.+?)(?<!{gap}){after_type}"
            + "".join(rf"-?{number}{over[name]}{gap}*+" for name in unused)
            + rf"(?P<mean>{number}){over['avgms']}{gap}*+(?:(?P<percent>{number})|-?nan) ?%{over['%']}{gap}*+"
            rf"(?:{number}|-?nan) ?%{over['cdf%']}{gap}*+-?{number}{over['memkb']}{gap}++"
            rf"(?P<calls>\d{{1,15}}+){over['timescalled']}{gap}*+(?P<name>{cell if extra['name'] else '.*'})"
        )

    def row(self, line: str) -> Row | None:
        found = self.pattern.match(line)
        if not found:
            return None
        mean_ms, percent = (float((found[cell] or "0").replace(",", ".")) for cell in ("mean", "percent"))
        # The CSV writes commas in a type as separators, and those in a name as tabs.
        type_parts = (" ".join(part.split()) for part in re.split(f"[\t,{self.separator}]", found["type"]))
        name = found["name"].rstrip(f" \t{self.separator}").replace("\t", ",")
        return Row(", ".join(type_parts), mean_ms * 1000, percent, int(found["calls"]), name)
