"""Reads the rows of a `benchmark_model` table, in the way that its header is written."""

import re
from typing import NamedTuple

from perfgate.errors import PerfgateError

# The first form finds the end of a text cell that a lost tab has joined to the next.
NUMBER = r"(?>\d{1,15}\.\d{3}(?=\d+\.)|\d{1,15}(?:\.\d{1,20})?(?:[eE][-+]?\d\d?)?)"
HEADER = re.compile(r"\[?node type\]?(?P<gap>\W*+)(?P<start>start\W*+)?first\W*+avg[ _]ms\b", re.IGNORECASE)
COLUMNS = ("nodetype", "start", "first", "avgms", "%", "cdf%", "memkb", "timescalled", "name")


class Row(NamedTuple):
    """One node's row of a table."""

    type: str
    mean_us: float  # Of one call.
    percent: float
    calls: int
    name: str


class _Columns:
    """Takes out the columns that perfgate does not know: people add some in a spreadsheet, and pandas adds an index."""

    def __init__(self, header: str) -> None:
        self.separator = next((each for each in ";,\t" if header.count(each) >= len(COLUMNS) - 2), "\t")
        cells = header.split(self.separator)
        names = [re.sub(r"[^a-z%]", "", cell.lower()) for cell in cells]
        self.count, self.extra, self.by_tool = len(cells), list[int](), False
        self.type_at = next((at for at, name in enumerate(names) if name.endswith("nodetype")), len(cells))
        if "name" in names[self.type_at :]:
            is_text = "[node type]" in header  # There, what comes first is a log's prefix.
            later = [at for at in range(self.type_at + 1, len(cells)) if cells[at].strip() and names[at] not in COLUMNS]
            self.extra = later if is_text else [*range(self.type_at), *later]
            self.by_tool = is_text or all(cells[at].startswith(" ") for at in later)

    def known(self, line: str) -> str:
        if not self.extra:
            return line
        cells = line.split(self.separator)
        # Commas in a type push the tool's own cells to the right, but a spreadsheet's column runs straight down.
        shift = max(0, len(cells) - self.count) if self.by_tool else 0
        extra = {at + shift if at > self.type_at else at for at in self.extra}
        return self.separator.join(cell for at, cell in enumerate(cells) if at not in extra)


def is_header(line: str) -> bool:
    return HEADER.search(_Columns(line).known(line)) is not None


class Layout:
    """Parses a table's rows with a pattern built from its header."""

    def __init__(self, line: str) -> None:
        self.columns = _Columns(line)
        text = self.columns.known(line)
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
        unused_cells = rf"(?:-?{number}{gap}*+)" * (2 if header["start"] else 1)
        self.pattern = re.compile(
            rf"{prefix}{gap}*+(?P<type>.+?)(?<!{gap}){gap}++{unused_cells}"
            rf"(?P<mean>{number}){gap}*+(?:(?P<percent>{number})|-?nan) ?%{gap}*+(?:{number}|-?nan) ?%{gap}*+"
            rf"-?{number}{gap}++(?P<calls>\d{{1,15}}+){gap}*+(?P<name>.*)"
        )

    def row(self, line: str) -> Row | None:
        found = self.pattern.match(self.columns.known(line))
        if not found:
            return None
        mean_ms, percent = (float((found[cell] or "0").replace(",", ".")) for cell in ("mean", "percent"))
        # The CSV writes commas in a type as separators, and those in a name as tabs.
        type_parts = (" ".join(part.split()) for part in re.split(f"[\t,{self.separator}]", found["type"]))
        name = found["name"].rstrip(f" \t{self.separator}").replace("\t", ",")
        return Row(", ".join(type_parts), mean_ms * 1000, percent, int(found["calls"]), name)
