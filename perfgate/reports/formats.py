"""The reports that a command can write to a file. Each gives the command line an option of its name."""

from dataclasses import dataclass
from importlib import import_module


@dataclass(frozen=True)
class ReportFormat:
    """A kind of report file, and the module that renders it."""

    name: str
    module: str  # In this package, with a function `render`. It is imported on first use, so that help is quick.
    description: str
    shows_traces: bool = False  # Whether it renders the summary that `show` makes, as well as a result.

    def render(self, report: object) -> str:
        return str(import_module(f"perfgate.reports.{self.module}").render(report))


REPORT_FORMATS = (
    ReportFormat("junit", "junit", "JUnit XML"),
    ReportFormat("json", "json_file", "JSON", shows_traces=True),
    ReportFormat("markdown", "markdown", "Markdown"),
    ReportFormat("html", "html", "a self-contained page", shows_traces=True),
)
HISTORY_FORMATS = (
    ReportFormat("json", "json_file", "JSON"),
    ReportFormat("markdown", "history_text", "Markdown"),
    ReportFormat("html", "html", "a self-contained page"),
)
