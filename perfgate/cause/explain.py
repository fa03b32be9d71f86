"""Adds to each failed case of a check its cause, or the reason why none was found."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any

from msgspec.structs import replace

from perfgate.cause.edits import Change, Edit
from perfgate.cause.experiments import PairedExperiments
from perfgate.cause.hints import groups_in, moves_in, suspicion_of
from perfgate.cause.search import Edits, Finding, OutOfTimeError, Search
from perfgate.cause.variants import Variants
from perfgate.errors import FAILURES, explain, first_line
from perfgate.judge.trial import Trial
from perfgate.kinds.installation import Installation
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.sides import Sides
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.result import CaseResult, Cause, CausePart, EditedLines, PackageChange, Size
from perfgate.stats.intervals import Interval
from perfgate.text import shortened
from perfgate.units import plural

DEFAULT_LIMIT_S = 600
MAX_QUOTED_LINES, LONGEST_QUOTED_LINE = 6, 200
RAISE_THE_LIMIT = "Raise --explain-time-limit"
Failure = tuple[Lineup, Trial]


def with_causes(
    base: Version | None, sides: Sides, cases: Sequence[CaseResult], failures: Mapping[str, Failure], check_s: float
) -> Iterator[CaseResult]:
    """Yields each failed case with its cause, the worst first. They share one time limit, and no verdict changes."""
    explainer = _Explainer(base, sides, check_s) if base else None
    failed = [case for case in cases if case.verdict == "fail"]
    for case in sorted(failed, key=lambda case: -((case.latency and case.latency.change) or 0)):
        lineup, trial = failures[case.name]
        outcome: Cause | str
        if all(each.name.startswith("outputs") for each in case.checks if each.verdict == "fail"):
            outcome = "The search for the cause is for slowdowns, and only the outputs of this case have failed."
        elif explainer and lineup.mode == "paired":
            outcome = explainer.cause_of(case, lineup, trial)
        elif lineup.mode == "identical":
            outcome = "No edit causes this: nothing that the case depends on differs from the base."
        else:
            outcome = "The search for the cause needs a base that can be run, and this case has none."
        yield replace(case, cause=outcome) if isinstance(outcome, Cause) else replace(case, no_cause=outcome)


class _Explainer:
    """Searches for one case's cause after another. They share the variants of their benchmark."""

    def __init__(self, base: Version, sides: Sides, check_s: float) -> None:
        self._base = base
        self._sides = sides
        self._check_s = check_s
        limit_us = base.project.options.explain_limit_us
        self._deadline = time.monotonic() + (DEFAULT_LIMIT_S if limit_us is None else limit_us / 1e6)
        self._variants: dict[object, Variants] = {}
        self._known_causes: set[Edit] = set()

    @cached_property
    def _change(self) -> Change:
        return Change(self._base.tree, self._base.project.tree)

    def cause_of(self, case: CaseResult, lineup: Lineup, trial: Trial) -> Cause | str:
        """Gives the cause, or else a sentence on how far the search got."""
        if time.monotonic() >= self._deadline:
            return f"No time was left to search for the cause. {RAISE_THE_LIMIT}."
        try:
            return self._search(case, lineup, trial)
        except FAILURES as error:
            return f"The search for the cause stopped: {first_line(explain(error)).rstrip('.')}."

    def _search(self, case: CaseResult, lineup: Lineup, trial: Trial) -> Cause | str:
        if (key := (case.benchmark, *lineup.facts.versions)) not in self._variants:
            self._variants[key] = Variants(self._base.holding(case.benchmark), self._sides, self._change, lineup)
        variants = self._variants[key]
        experiments = PairedExperiments(variants, lineup, trial, self._check_s, self._deadline)
        edits = variants.edits
        measure = experiments.failed.name
        if experiments.total.low <= 0:
            return f"There is no cause to search for: its {measure} is not measurably worse than at the base."
        head = Installation.of(lineup.live[Role.HEAD])
        suspicion = cache(partial(suspicion_of, case=case, head=head, known_causes=frozenset(self._known_causes)))
        search = Search(groups_in(self._change, edits), moves_in(edits), suspicion, experiments)
        whole, is_late = None, False
        try:
            search.run(experiments.total.estimate, math.log1p(experiments.budget))
            whole = None if search.finding else experiments.measure(frozenset(edits))
        except OutOfTimeError:
            is_late = True
        if finding := search.finding:
            self._known_causes.update(*(part.edits for part in finding.parts))
            return _as_cause(finding, edits, experiments)
        if is_late:
            left = f"{len(search.smallest)} of this change's {plural(len(edits), 'edit')}"
            trials = plural(experiments.count, "trial")
            return f"The search for the cause ran out of time after {trials}, with {left} left. {RAISE_THE_LIMIT}."
        if whole and whole.low > 0:
            return (
                f"No set of edits was confirmed as the cause in {plural(experiments.count, 'trial')}. "
                "The timings may be too noisy, or many edits may each add a little."
            )
        problem = "is no slower than the base" if whole else "does not build or run"
        return (
            f"The base with all of this change's edits {problem}, "
            "so the cause may lie in an ignored file, in a submodule's uncommitted files or in the environment."
        )


def _as_cause(finding: Finding, edits: Sequence[Edit], experiments: PairedExperiments) -> Cause:
    def described(chosen: Edits, size: Interval) -> dict[str, Any]:
        was, now = experiments.versions[frozenset()], experiments.versions[chosen]
        names = {each.name for each in chosen if each.kind == "package"}
        names |= {name for name in {*was, *now} if was.get(name) != now.get(name)}
        return {
            "edits": [_as_lines(each) for each in edits if each in chosen and each.kind != "package"],
            "packages": [PackageChange(name, was.get(name), now.get(name)) for name in sorted(names)],
            "count": len(chosen),
            **_as_change(size),
        }

    parts = [CausePart(**described(*part)) for part in finding.parts]
    return Cause(
        **described(frozenset().union(*(part.edits for part in finding.parts)), finding.together),
        parts=parts if len(parts) > 1 else [],
        without=Size(**_as_change(finding.without)),
        measure=experiments.failed.name,
        edits_in_change=len(edits),
        trials=experiments.count,
    )


def _as_change(size: Interval) -> dict[str, float]:
    found = size.exp(1)
    return {"change": found.estimate, "low": found.low, "high": found.high}


def _as_lines(edit: Edit) -> EditedLines:
    def quoted(lines: Sequence[bytes]) -> list[str]:
        texts = [each.decode("utf-8-sig", "replace").rstrip() for each in lines if each.strip()]
        first = [shortened(each, LONGEST_QUOTED_LINE) for each in texts[:MAX_QUOTED_LINES]]
        return first + ["…"] * (len(texts) > MAX_QUOTED_LINES)

    return EditedLines(
        file=edit.name,
        line=edit.line or None,
        end_line=edit.end_line if edit.line else None,
        removed=quoted(edit.removed),
        added=quoted(edit.added),
    )
