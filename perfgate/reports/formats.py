"""The reports that a command can write to a file. Each gives the command line an option of its name."""

from dataclasses import dataclass
from importlib import import_module


@dataclass(frozen=True)
class ReportFormat:
    """A kind of report file, and the module that renders it."""

    name: str
    module: str  # In this package, with a function `render`. It is imported on first use, so that help is quick.
    description: str

    def render(self, report: object) -> str:
        return str(import_module(f"perfgate.reports.{self.module}").render(report))


JSON = ReportFormat("json", "json_file", "JSON")
HTML = ReportFormat("html", "html.page", "a self-contained page")
JUNIT = ReportFormat("junit", "junit", "JUnit XML")
REPORT_FORMATS = (JUNIT, JSON, ReportFormat("markdown", "markdown", "Markdown"), HTML)
HISTORY_FORMATS = (JSON, ReportFormat("markdown", "history_text", "Markdown"), HTML)
TRACE_FORMATS = (JSON, HTML)
