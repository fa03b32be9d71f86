"""Finds the reports in what `benchmark_model` printed, as text or CSV, among any other lines.

It copies numbers out as they stand. What they mean is for `benchmark_model.py`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from perfgate.errors import PerfgateError

# The first form finds the end of a text cell that a lost tab has joined to the next.
NUMBER = r"(?>\d{1,15}\.\d{3}(?=\d+\.)|\d{1,15}(?:\.\d{1,20})?(?:[eE][-+]?\d\d?)?)"
HEADER = re.compile(r"\[?node type\]?(?P<gap>\W*+)(?P<start>start\W*+)?first\W*+avg[ _]ms\b", re.IGNORECASE)
COLUMNS = ("nodetype", "start", "first", "avgms", "%", "cdf%", "memkb", "timescalled", "name")

COLOUR = re.compile(r"\x1b\[[\d;]*m")
BANNER = re.compile(r"= (Run Order|Top by [\w ]{1,30}|Summary by node type) =")
GRAPH = re.compile(r"(Primary graph|Subgraph \(index: \d+)(?:.{0,300}\))? profile:")
STATISTICS = re.compile(
    rf"\bcount=(?P<count>\d{{1,15}})(?: first=\S+ curr=\S+ min=\S+ max=\S+ avg=(?P<mean>{NUMBER}) std="
    rf"|(?: curr=(?P<only>{NUMBER})(?:\(all same\))?)?[\s,;]*+$)"
)
WALL_SUMMARY = re.compile(
    rf"(?:Inference \(avg\)|timings in us: .{{0,80}}, (?:Inference|no stats)): *(?P<mean>{NUMBER})"
    r"(?: (?P<ms>ms) \((?P<count>\d{1,15}) runs\)|[\s,;]*+$)"
)
NODE_COUNT = re.compile(r"\b(\d{1,15}) nodes observed")
RUN_ORDER = "Run Order"
DELEGATE_INTERNAL = "Delegate internal"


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


class _Layout:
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


class Timing(NamedTuple):
    runs: int
    mean_us: float


@dataclass
class Table:
    """A `Run Order` table and the lines that close it, which a cut-off file lacks."""

    graph: str  # Its heading. Empty for a model's only graph.
    rows: list[Row] = field(default_factory=list)
    timing: Timing | None = None
    node_count: int | None = None


@dataclass
class Report:
    """The output of one run of the tool."""

    phases: list[Timing] = field(default_factory=list)  # Wall time: the warm-up, then the regular runs.
    summary: Timing | None = None  # The regular runs once more. The count is 0 if it is not given.
    tables: dict[str, Table] = field(default_factory=dict)  # By graph.
    tables_due: bool = False  # A heading promised tables.


def find_reports(lines: Iterable[str]) -> list[Report]:
    scanner = _Scanner()
    for line in lines:
        # Quotes come from spreadsheets, and no-break spaces from web pages.
        scanner.read(COLOUR.sub("", line).replace('"', "").replace("\xa0", " "))
    return scanner.reports


class _Scanner:
    """A state machine that collects reports from the log, line by line."""

    def __init__(self) -> None:
        self.reports = [Report()]
        self.graph = ""
        self.in_initialization = self.in_recap = False
        self.banner = ""  # The one that the next header belongs to.
        self.table: Table | None = None
        self.layout: _Layout | None = None  # Set while the lines are rows of `table`.

    def read(self, line: str) -> None:
        if self.layout and self.table and (row := self.layout.row(line)):
            self.table.rows.append(row)
        elif "STARTING!" in line:
            self.begin_report()
        elif "Summary of All Runs" in line:  # The tool that tries many options repeats its results.
            self.in_recap = True
        elif "Profiling Info for " in line:
            self.in_initialization = "Initialization" in line
            if self.reports[-1].tables:
                self.reports.append(Report())
            self.reports[-1].tables_due, self.table = True, None
        elif "Timings (microseconds):" in line or "Memory (bytes):" in line or "count=" not in line:
            self.read_wall_summary(line)
            if not self.in_initialization:
                self.read_table_line(line)
        elif not self.in_recap and (phase := _timing(line)):
            report = self.reports[-1]
            if report.tables or report.summary or len(report.phases) == 2:
                self.begin_report()
            self.reports[-1].phases.append(phase)

    def begin_report(self) -> None:
        self.reports.append(Report())
        self.graph, self.table, self.in_initialization, self.in_recap = "", None, False, False

    def read_wall_summary(self, line: str) -> None:
        if found := WALL_SUMMARY.search(line):
            # Only the oldest versions print it after their tables.
            if self.reports[-1].summary or (self.reports[-1].tables and "(avg)" in line):
                self.begin_report()
            mean_us = float(found["mean"]) * (1000 if found["ms"] else 1)
            self.reports[-1].summary = Timing(int(found["count"] or 0), mean_us)

    def read_table_line(self, line: str) -> None:
        if heading := GRAPH.search(line):
            self.graph, self.table = heading[0].removesuffix(" profile:"), None
        elif f"{DELEGATE_INTERNAL}:" in line:
            self.graph, self.table = DELEGATE_INTERNAL, None
        elif banner := BANNER.search(line):
            self.layout, self.banner = None, banner[1]
            if self.banner == RUN_ORDER:
                self.begin_table()
        elif "node type" in line.lower():
            # Ports to small boards print no banners. The first table of a block is still the whole one.
            if not self.banner and (not self.table or self.table.timing) and HEADER.search(_Columns(line).known(line)):
                self.banner = RUN_ORDER
                self.begin_table()
            self.layout, self.banner = _Layout(line) if self.banner == RUN_ORDER else None, ""
        elif "Timings (microseconds):" in line:
            table = self.table if self.table and not self.table.timing else self.begin_table()
            table.timing, self.layout, self.banner = _timing(line), None, ""
        elif self.table and (found := NODE_COUNT.search(line)):
            self.table.node_count, self.table = int(found[1]), None

    def begin_table(self) -> Table:
        is_inner = self.graph.startswith(("Subgraph", DELEGATE_INTERNAL))
        if self.reports[-1].tables and (self.graph in self.reports[-1].tables or not is_inner):
            self.reports.append(Report())
        self.table = self.reports[-1].tables[self.graph] = Table(self.graph)
        self.graph = ""
        return self.table


def _timing(line: str) -> Timing | None:
    found = STATISTICS.search(line)
    if not found or (int(found["count"]) and not (found["mean"] or found["only"])):
        return None
    return Timing(int(found["count"]), float(found["mean"] or found["only"] or 0))
