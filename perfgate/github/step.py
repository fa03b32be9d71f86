"""Writes a GitHub Actions step's summary, outputs and annotations, none of which needs a token."""

import os
from collections.abc import Iterator
from pathlib import Path

from perfgate.reports import explanation, markdown, wording
from perfgate.result import Result
from perfgate.text import for_log, one_line, shortened

SUMMARY_BYTES = 1 << 20
ANNOTATIONS_OF_A_LEVEL = 10
LONGEST_ANNOTATION = 1000
NOWHERE = None, None
LEVELS = {"error": "error", "fail": "error", "inconclusive": "warning", "accepted": "notice"}


def write_summary_and_outputs(result: Result) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("ab") as summary:
            # The limit is on the whole step, which may have written already.
            summary.write(markdown.render(result, SUMMARY_BYTES - summary.tell()).encode())
    if path := os.environ.get("GITHUB_OUTPUT"):
        outputs = {
            "verdict": result.verdict,
            "failed": [case.verdict for case in result.cases].count("fail"),
            "base-commit": one_line(result.base_commit or ""),
        }
        with Path(path).open("ab") as file:
            file.write("".join(f"{name}={value}\n" for name, value in outputs.items()).encode())


def annotations(result: Result) -> str:
    by_level: dict[str, list[str]] = {}
    for level, title, message, (file, line) in _findings(result):
        properties = {"title": f"perfgate: {shortened(title, 200)}"}
        if file and line:
            properties |= {"file": file, "line": str(line)}
        listed = ",".join(
            f"{key}={_escaped(value).replace(':', '%3A').replace(',', '%2C')}" for key, value in properties.items()
        )
        by_level.setdefault(level, []).append(
            f"::{level} {listed}::{_escaped(shortened(message, LONGEST_ANNOTATION))}\n"
        )
    for level, commands in by_level.items():
        if (hidden := len(commands) - ANNOTATIONS_OF_A_LEVEL + 1) > 1:
            commands[ANNOTATIONS_OF_A_LEVEL - 1 :] = [f"::{level} title=perfgate::And {hidden} more; see the summary\n"]
    return "".join(command for commands in by_level.values() for command in commands)


def _findings(result: Result) -> Iterator[tuple[str, str, str, tuple[str | None, int | None]]]:
    """Yields each annotation's level, title, message and location: the culprit's line, or else the budget's."""
    yield from (("error", "the gate could not run", error, NOWHERE) for error in result.errors)
    for case in wording.worst_first(result):
        if case.error:
            yield "error", case.name, case.error, NOWHERE
        row, culprit = explanation.most_added(case), case.culprit
        for check in case.checks:
            if level := "error" if result.strict and check.verdict == "inconclusive" else LEVELS.get(check.verdict):
                message = check.message + (f". Most added: {row.op} {row.shape}" if row else "")
                message += f". Approved: {case.approval_reason}" if check.verdict == "accepted" else ""
                place: tuple[str | None, int | None] = result.config, check.line
                if culprit and explanation.explains(case, check):
                    message = f"{explanation.lead(case)} {check.name}: {message}"
                    place = (culprit.file, culprit.line) if culprit.line else place
                yield level, f"{case.name} {check.name}", message, place
    yield from (("warning", "the gate was loosened", each, NOWHERE) for each in result.loosened)


def _escaped(text: str) -> str:
    return for_log(one_line(text)).replace("%", "%25")
