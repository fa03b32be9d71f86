"""Turns what was found of one case into its series, with what git knows about the commits."""

import math
import posixpath
from collections.abc import Sequence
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

CREEP_SHARE = 0.25  # Of the error rate. The rest is for the steps.


class Link(NamedTuple):
    """A version against the one before it."""

    before: str
    commit: str
    test: StepTest | None
    candidates: Sequence[str] = ()  # The commits that may have caused a step. By default, all between the two.


class Assembler:
    """Collects one case's series, oldest version first. Estimates and their 95% margins are in logarithms."""

    def __init__(self, project: Project, case: Case, line: Sequence[Commit], min_step: float) -> None:
        self.project, self.case, self.line, self.min_step = project, case, line, min_step
        self.position = {commit.id: number for number, commit in enumerate(line)}
        self.baseline_path = path_of(project.config, case.benchmark_name)
        # The folder of baselines may have had another name.
        name = f"/{posixpath.basename(self.baseline_path)}"
        self.writing = [commit.id for commit in line[1:] if any(path.endswith(name) for path in commit.changed)]
        self._approvals = self._find_approvals()
        self.links: list[Link] = []
        self.gaps: list[Remark] = []
        self._points: list[Point] = []
        self._creep: list[Creep] = []

    def add_point(self, since: str, commit: str, estimate: float, margin: float) -> None:
        own = self.line[self.position[commit]]
        interval = _interval(estimate, margin)
        self._points.append(Point(commit=commit, since=since, date=own.date, subject=own.subject, **interval))

    def add_creep(self, since: str, commit: str, estimate: float, margin: float) -> None:
        """Takes a change that lies in no step and is surely not zero. It counts if it is as large as a step."""
        if abs(math.expm1(estimate)) >= self.min_step:
            self._creep.append(Creep(since=since, commit=commit, **_interval(estimate, margin)))

    def series(self) -> Series:
        # A step's approval may come in any commit before the next version.
        ends = {link.commit: self.position[later.commit] for link, later in pairwise(self.links)}
        tested = [(link.test, self._step(link, link.test, ends.get(link.commit))) for link in self.links if link.test]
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
            approval_reason=next(
                (each.text for each in self._approvals if self.position[each.commit] in approved), None
            ),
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


def _interval(estimate: float, margin: float) -> dict[str, Any]:
    return {"change": math.expm1(estimate), "low": math.expm1(estimate - margin), "high": math.expm1(estimate + margin)}
