"""Prints each verdict of a check when it is reached."""

from perfgate.cli.output import print_err
from perfgate.gate import Listener
from perfgate.reports.wording import LABELS, headline, state_of
from perfgate.result import CaseResult, Result
from perfgate.text import one_line


class VerdictPrinter(Listener):
    """Writes a line to stderr for each case that got the full test, so that a killed job's log has the verdicts."""

    partial: Result | None = None

    def decided(self, case: CaseResult) -> None:
        if (case.latency and state_of(case) != "unaffected") or case.verdict != "pass":
            print_err("  ".join([LABELS[case.verdict], one_line(case.name), *headline(case)]))

    def stopped(self, partial: Result) -> None:
        self.partial = partial
