"""Writes results to stdout and report files, and warnings to stderr."""

import os
import stat
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from perfgate.errors import PerfgateError, explain
from perfgate.git.ci import is_in_ci
from perfgate.reports.formats import REPORT_FORMATS, ReportFormat
from perfgate.text import for_log, lines, one_line

if TYPE_CHECKING:
    from rich.console import Console

    from perfgate.history_result import History
    from perfgate.normalize.summary import TraceSummary
    from perfgate.result import CaseResult, Result

STDOUT = Path("-")
Reports = Mapping[ReportFormat, Path]
# The commands that write reports, and how many files each reads at the least.
MIN_INPUTS = {"check": 0, "demo": 0, "history": 1, "show": 1, "report": 1, "compare": 2}


def print_out(text: str) -> None:
    write_to(sys.stdout, for_log(lines(text)) + "\n")


def print_err(text: str) -> None:
    write_to(sys.stderr, for_log(lines(text)) + "\n")


def print_verdict(case: "CaseResult") -> None:
    """Writes a line to stderr for a case that got the full test, so that a killed job's log has the verdicts."""
    from perfgate.reports.wording import headline, state_of

    if (case.latency and state_of(case) != "unaffected") or case.verdict != "pass":
        print_err("  ".join(["decided:", case.verdict.upper(), one_line(case.name), *headline(case)]))


def write_to(stream: TextIO | None, text: str) -> None:
    """Writes text to a stream, ignoring a closed pipe so that `| head` changes no verdict or report."""
    if stream is None:
        return
    try:
        stream.write(text)
        stream.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def terminal() -> "Console | None":
    if not (sys.stdout and sys.stdout.isatty()):
        return None
    from rich.console import Console

    return Console()


def empty_old_reports(arguments: Sequence[str]) -> None:
    """Empties the requested report files before anything can go wrong, so that none keeps an earlier run's content.

    It scans the arguments itself, as the parser stops at a bad one.
    """
    if not arguments or arguments[0] not in MIN_INPUTS or {"-h", "--help"} & set(arguments):
        return
    flags, reports, others = {f"--{each.name}" for each in REPORT_FORMATS}, [], []
    words = pairwise(arguments)
    for before, word in words:
        flag, equals, value = word.partition("=")
        if flag in flags:
            reports.append(value if equals else next(words, ("", "-"))[1])
        elif not word.startswith("-") and (Path(word).exists() or not before.startswith("-")):  # Not an option's value.
            others.append(word)
    if len(others) < MIN_INPUTS[arguments[0]]:
        return  # As in `show --json trace.json`, where an input was taken for the report.
    inputs = others if MIN_INPUTS[arguments[0]] else []
    for report in (Path(each) for each in reports if each != "-"):
        with suppress(OSError):  # Writing the report says why it cannot be done.
            if report.is_file() and not any(_reads(each, report) for each in inputs):
                report.write_bytes(b"")


def _reads(argument: str, report: Path) -> bool:
    return bool(argument) and (report.resolve().is_relative_to(Path(argument).resolve()) or report.match(argument))


def write_reports(report: "Result | TraceSummary | History", reports: Reports) -> None:
    """Writes every requested report, and then raises one error for all that could not be written."""
    faults = []
    for kind, path in reports.items():
        text = kind.render(report)
        try:
            if path == STDOUT:
                write_to(sys.stdout, text)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(text.encode(errors="backslashreplace"))
        except OSError as error:
            faults.append(f"cannot write {path}: {error.strerror}. Choose another place, or free some space")
    if faults:
        raise PerfgateError("\n".join(faults))


@contextmanager
def reporting_failure(reports: Reports, github: bool = False) -> "Iterator[list[Result]]":
    """If the block raises, reports the partial result that it put in the yielded list, or else only the error."""
    from perfgate.result import Result

    partial: list[Result] = []
    try:
        yield partial
    except BaseException as error:
        if partial:
            _report(partial[0], reports, github)
        else:
            _publish(Result(verdict="error", errors=[explain(error)]), reports, github)
        raise


def deliver(result: "Result", reports: Reports, github: bool = False) -> int:
    """Reports a result, and returns the exit status."""
    _report(result, reports, github)
    if result.verdict == "error" and (STDOUT in reports.values() or not _both_streams_are_read_together()):
        print_err(f"error: {first_error(result)}")
    return result.exit_status


def _report(result: "Result", reports: Reports, github: bool) -> None:
    from perfgate.reports import gain
    from perfgate.reports import terminal as terminal_report
    from perfgate.reports.wording import all_warnings

    for warning in all_warnings(result):
        print_err(f"warning: {warning}")
    try:
        if STDOUT not in reports.values():
            write_to(sys.stdout, gain.render(result) if result.faster else terminal_report.render(result, terminal()))
    finally:
        _publish(result, reports, github)


def _both_streams_are_read_together() -> bool:
    """Whether stdout and stderr end up in one place, as in a terminal or a CI log."""
    try:
        out, err = (os.fstat(stream.fileno()) for stream in (sys.stdout, sys.stderr))
    except (OSError, AttributeError):
        return False
    return os.path.samestat(out, err) or (is_in_ci() and stat.S_ISFIFO(out.st_mode))


def first_error(result: "Result") -> str:
    of_cases = (
        f"{case.name}: {case.error or next(check.message for check in case.checks if check.verdict == 'error')}"
        for case in result.cases
        if case.verdict == "error"
    )
    return next(iter([*result.errors, *of_cases]), "the result holds an error")


def _publish(result: "Result", reports: Reports, github: bool) -> None:
    write_reports(result, reports)
    if github:
        from perfgate.github.step import annotations, write_summary_and_outputs

        write_summary_and_outputs(result)
        # The runner reads both streams, and stdout may be carrying a report.
        write_to(sys.stderr if STDOUT in reports.values() else sys.stdout, annotations(result))
