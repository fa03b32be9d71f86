"""Empties the requested report files before anything can go wrong, so that none keeps an earlier run's content."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from perfgate.reports.formats import REPORT_FORMATS

# The commands that write reports, and how many files each reads at the least.
MIN_INPUTS = {"check": 0, "demo": 0, "history": 1, "show": 1, "report": 1, "compare": 2}


def empty_old_reports(arguments: Sequence[str]) -> None:
    """Empties the report files named in the arguments. It scans them itself, as the parser stops at a bad one."""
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
