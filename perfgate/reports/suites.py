"""What the reports say about a suite as a whole."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from more_itertools import map_reduce

from perfgate.result import CaseResult, Result
from perfgate.text import and_more

MAX_NAMED = 8
MAX_PASSES_LISTED = 10


def lists(result: Result) -> list[str]:
    """Gives a line for each suite's new, removed, renamed and skipped cases, and for those that it leaves out."""
    found = []
    for suite in result.suites:
        by_label = {
            "new": suite.new,
            "removed": suite.removed,
            "renamed": [f"{old} → {new}" for old, new in suite.renamed.items()],
            "skipped": [f"{name} ({why})" if why else name for name, why in suite.skipped.items()],
            "left out, as their units are ignored": suite.left_out,
        }
        for label, names in by_label.items():
            if names:
                found.append(f"{suite.name}: {len(names)} {label}: {and_more(names, MAX_NAMED, '; ')}")
    return found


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
    passes = map_reduce((case for case in cases if case.verdict == "pass"), lambda case: case.suite)
    return {suite: own for suite, own in passes.items() if suite and len(own) > MAX_PASSES_LISTED}
