"""Writes a GitHub Actions step's summary, outputs and annotations, none of which needs a token."""

import os
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path

from perfgate.judge import checks
from perfgate.reports import cause, explanation, markdown, wording
from perfgate.result import CaseResult, Check, Result
from perfgate.text import for_log, one_line, shortened

SUMMARY_BYTES = 1 << 20
ANNOTATIONS_OF_A_LEVEL = 10
LONGEST_ANNOTATION = 1000
Place = tuple[str | None, int | None]  # A file and a line.
Finding = tuple[str, str, str, Place]  # With its level, title and message.
NOWHERE = None, None
LEVELS = {"error": "error", "fail": "error", "inconclusive": "warning", "accepted": "notice"}


def write_summary_and_outputs(result: Result) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("ab") as summary:
            # The limit is on the whole step, which may have written already.
            summary.write(markdown.render(result, SUMMARY_BYTES - summary.tell()).encode())
    if path := os.environ.get("GITHUB_OUTPUT"):
        failed = [case.verdict for case in result.cases].count("fail")
        commit = one_line(result.base_commit or "")
        with Path(path).open("ab") as outputs:
            outputs.write(f"verdict={result.verdict}\nfailed={failed}\nbase-commit={commit}\n".encode())


def annotations(result: Result) -> str:
    by_level: dict[str, list[str]] = {}
    for level, title, message, (file, line) in _findings(result):
        properties = "title=" + _as_property(f"perfgate: {shortened(title, 200)}")
        if file and line:
            properties += f",file={_as_property(file)},line={line}"
        text = _escaped(shortened(message, LONGEST_ANNOTATION))
        by_level.setdefault(level, []).append(f"::{level} {properties}::{text}\n")
    for level, commands in by_level.items():
        if (hidden := len(commands) - ANNOTATIONS_OF_A_LEVEL + 1) > 1:
            commands[ANNOTATIONS_OF_A_LEVEL - 1 :] = [f"::{level} title=perfgate::And {hidden} more; see the summary\n"]
    return "".join(command for commands in by_level.values() for command in commands)


def _findings(result: Result) -> Iterator[Finding]:
    """Yields the annotations. One whose line is not known goes on its budget's line."""
    yield from (("error", "the gate could not run", error, NOWHERE) for error in result.errors)
    # Few are shown, so every case gets one before any gets a second.
    for each_cases_next in zip_longest(*(_of_a_case(result, case) for case in wording.worst_first(result))):
        yield from filter(None, each_cases_next)
    yield from (("warning", "the gate was loosened", each, NOWHERE) for each in result.loosened)


def _of_a_case(result: Result, case: CaseResult) -> Iterator[Finding]:
    if case.error:
        yield "error", case.name, case.error, NOWHERE
    added, main = explanation.most_added(case), checks.deciding(case)
    for check in sorted(checks.worst_first(case.checks), key=lambda check: check is not main):
        if level := "error" if result.strict and check.verdict == "inconclusive" else LEVELS.get(check.verdict):
            message = explanation.summary(case, check) + (f". Most added: {added}" if added else "")
            message += f". Approved: {case.approval_reason}" if check.verdict == "accepted" else ""
            for place in _places(case, check) or [(result.config, check.line)]:
                yield level, f"{case.name} {check.name}", message, place


def _places(case: CaseResult, check: Check) -> list[Place]:
    """Finds a line for each cause, or else the culprit's. GitHub shows only the diff, so edited lines go first."""
    if case.cause and cause.explains(case.cause, check):
        firsts = (next((each for each in part.edits if each.line), None) for part in case.cause.parts or [case.cause])
        if places := [(edit.file, edit.line) for edit in firsts if edit]:
            return list(places)
    culprit = case.culprit if explanation.explains(case, check) else None
    site = culprit and (culprit.called_from or culprit)
    return [(site.file, site.line)] if site and site.line else []


def _escaped(text: str) -> str:
    return for_log(one_line(text)).replace("%", "%25")


def _as_property(text: str) -> str:
    return _escaped(text).replace(":", "%3A").replace(",", "%2C")
