"""Turns what was found of one case into its series, with what git knows about the commits."""

import math
import posixpath
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from perfgate.baselines.approval import covers
from perfgate.baselines.store import Approval, Baseline, path_of
from perfgate.config.case import Case
from perfgate.git.line import Commit
from perfgate.histories.kept import StepTest
from perfgate.history_result import Creep, Point, Remark, Series, Step
from perfgate.lineup.version import Version
from perfgate.project import Project
from perfgate.stats.intervals import MISS_RATE

CREEP_SHARE = 0.25  # Of the error rate. The rest is for the steps.

Span = tuple[str, str]  # An older and a newer commit.
# Sums the changes over some spans, and gives the margin by which that is off with the given chance each way.
Total = Callable[[Sequence[Span], float], tuple[float, float] | None]


class Link(NamedTuple):
    """A version against the one before it."""

    before: str
    commit: str
    test: StepTest | None
    candidates: Sequence[str] = ()  # The commits that may have caused a step. By default, all between the two.


class Assembler:
    """Collects one case's series, oldest version first. Estimates and their margins are in logarithms."""

    def __init__(self, project: Project, case: Case, line: Sequence[Commit], min_step: float) -> None:
        self.project, self.case, self.line, self.min_step = project, case, line, min_step
        self.position = {commit.id: number for number, commit in enumerate(line)}
        self.baseline_path = path_of(project.config, case.benchmark_name)
        # The folder of baselines may have had another name.
        name = f"/{posixpath.basename(self.baseline_path)}"
        self.writing = [commit.id for commit in line[1:] if any(path.endswith(name) for path in commit.changed)]
        self._approvals = self._find_approvals()
        self.gaps: list[Remark] = []
        self._links: list[Link] = []
        self._points: list[Point] = []
        self._creep: list[Creep] = []

    def add_chain(self, versions: Sequence[str], links: Sequence[Link], total: Total, alpha: float) -> None:
        """Adds versions that can be compared with each other. `alpha` is their part of the case's error rate."""
        self._links += links
        first = versions[0]
        for commit in versions:
            if level := total([(first, commit)], MISS_RATE / 2):
                own = self.line[self.position[commit]]
                point = Point(commit=commit, since=first, date=own.date, subject=own.subject, **_interval(*level))
                self._points.append(point)
        steps = {link.commit for link in links if link.test and link.test.is_large(self.min_step)}
        cuts = [place for place, commit in enumerate(versions) if commit in steps]
        runs = [versions[start:end] for start, end in pairwise([0, *cuts, len(versions)])]
        if (creep := creep_in(runs, total, alpha * CREEP_SHARE)) and abs(math.expm1(creep[0])) >= self.min_step:
            self._creep.append(Creep(since=first, commit=versions[-1], **_interval(*creep)))

    def series(self) -> Series:
        # A step's approval may come in any commit before the next version.
        ends = {link.commit: self.position[later.commit] for link, later in pairwise(self._links)}
        tested = [(link.test, self._step(link, link.test, ends.get(link.commit))) for link in self._links if link.test]
        return Series(
            name=self.case.name,
            points=self._points,
            steps=[step for test, step in tested if test.is_step(self.min_step)],
            undecided=[step for test, step in tested if test.is_large(self.min_step) and not test.is_sure],
            creep=self._creep,
            gaps=self.gaps,
            approvals=self._approvals,
        )

    def _step(self, link: Link, test: StepTest, end: int | None) -> Step:
        between = self.line[self.position[link.before] + 1 : self.position[link.commit] + 1]
        own, candidates = between[-1], list(link.candidates) or [commit.id for commit in between]
        approved = range(self.position[candidates[0]], end or len(self.line))
        reasons = (approval.text for approval in self._approvals if self.position[approval.commit] in approved)
        return Step(
            commit=own.id,
            change=math.expm1(test.estimate),
            low=math.expm1(test.low),
            high=math.expm1(test.high),
            culprit=test.culprit,
            date=own.date,
            subject=own.subject,
            before=link.before,
            candidates=candidates if len(candidates) > 1 else [],
            approval_reason=next(reasons, None),
            comparison=test.comparison,
        )

    def _find_approvals(self) -> list[Remark]:
        """Lists each approval at the commit that first brought it in."""
        seen, found = [self._approval_at(self.line[0].id)] if self.writing else [], []
        for commit in self.writing:
            approval = self._approval_at(commit)
            if approval and approval not in seen and covers(approval, self.case):
                found.append(Remark(commit, approval.reason))
            seen.append(approval)
        return found

    def _approval_at(self, commit: str) -> Approval | None:
        baseline = Version(self.project, commit).baseline(self.case.benchmark_name)
        return baseline.approval if isinstance(baseline, Baseline) else None


def creep_in(runs: Sequence[Sequence[str]], total: Total, alpha: float) -> tuple[float, float] | None:
    """Gives the summed change within runs of versions and its 95% margin, if it is surely not zero.

    A trend is stronger evidence than the ends alone. As in the Cox-Stuart test, it is each run's last third against its
    first.
    """
    ends = [(run[0], run[-1]) for run in runs]
    thirds = [(run[place], run[-1 - place]) for run in runs for place in range((len(run) + 1) // 3)]
    if not (usual := total(ends, MISS_RATE / 2)) or abs(usual[0]) <= usual[1]:
        return None
    strict = filter(None, (total(spans, alpha / 4) for spans in (ends, thirds)))
    return usual if any(math.copysign(1, usual[0]) * estimate > margin for estimate, margin in strict) else None


def _interval(estimate: float, margin: float) -> dict[str, Any]:
    return {"change": math.expm1(estimate), "low": math.expm1(estimate - margin), "high": math.expm1(estimate + margin)}
