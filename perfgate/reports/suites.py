"""What the reports say about a suite as a whole."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from perfgate.result import CaseResult, Result, Suite
from perfgate.text import and_more

MAX_NAMED = 8
MAX_PASSES_LISTED = 10


def lists(result: Result) -> list[str]:
    """Gives a line for each suite's new, removed, renamed and skipped cases, and for those that it leaves out."""
    return [f"{suite.name}: {line}" for suite in result.suites for line in _lists_of(suite)]


def _lists_of(suite: Suite) -> Iterator[str]:
    by_label = {
        "new": suite.new,
        "removed": suite.removed,
        "renamed": [f"{old} → {new}" for old, new in suite.renamed.items()],
        "skipped": [f"{name} ({why})" if why else name for name, why in suite.skipped.items()],
        "left out, as their units are ignored": suite.left_out,
    }
    for label, names in (each for each in by_label.items() if each[1]):
        yield f"{len(names)} {label}: {and_more(names, MAX_NAMED, '; ')}"


class Absent(NamedTuple):
    """A suite's case that has no result."""

    name: str
    verdict: Literal["skipped", "removed"]
    reason: str


def absent(result: Result) -> list[Absent]:
    found = []
    for suite in result.suites:
        found += [Absent(f"{suite.name}[{name}]", "skipped", why) for name, why in suite.skipped.items()]
        found += [Absent(f"{suite.name}[{name}]", "removed", "only the base has it") for name in suite.removed]
    return found


def summed_up(cases: Sequence[CaseResult]) -> dict[str, list[CaseResult]]:
    """Gives the passes of each suite that has too many of them to list."""
    passes: dict[str, list[CaseResult]] = {}
    for case in (each for each in cases if each.suite and each.verdict == "pass"):
        passes.setdefault(case.suite or "", []).append(case)
    return {name: own for name, own in passes.items() if len(own) > MAX_PASSES_LISTED}
