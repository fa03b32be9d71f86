"""Finds the reports in what `benchmark_model` printed, as text or CSV, among any other lines.

It copies numbers out as they stand. What they mean is for `benchmark_model.py`.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from perfgate.traces.benchmark_rows import NUMBER, Layout, Row, is_header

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
        self.layout: Layout | None = None  # Set while the lines are rows of `table`.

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
            if not self.banner and (not self.table or self.table.timing) and is_header(line):
                self.banner = RUN_ORDER
                self.begin_table()
            self.layout, self.banner = Layout(line) if self.banner == RUN_ORDER else None, ""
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
