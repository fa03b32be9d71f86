"""Turns findings into the points and steps of a series, with what git knows about their commits."""

import math
import posixpath
from collections.abc import Sequence

from perfgate.baselines.approval import covers
from perfgate.baselines.store import Approval, Baseline, path_of
from perfgate.config.case import Case
from perfgate.git.line import Commit
from perfgate.history_result import Creep, Point, Remark, Step
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.steps.creep import CreepTest
from perfgate.steps.kept import StepTest


class Assembler:
    def __init__(self, project: Project, case: Case, line: Sequence[Commit]) -> None:
        self.project, self.case, self.line = project, case, line
        self.position = {commit.id: number for number, commit in enumerate(line)}
        self.baseline_path = path_of(project.config, case.benchmark_name)
        # The folder of baselines may have had another name.
        name = f"/{posixpath.basename(self.baseline_path)}"
        self.writing = [commit.id for commit in line[1:] if any(path.endswith(name) for path in commit.changed)]
        self.approvals = self._approvals()

    def point(self, commit: str, since: str, estimate: float, reach: float) -> Point:
        """The numbers are logarithms."""
        own = self.line[self.position[commit]]
        change, low, high = map(math.expm1, (estimate, estimate - reach, estimate + reach))
        return Point(commit=commit, change=change, low=low, high=high, since=since, date=own.date, subject=own.subject)

    def step(self, before: str, candidates: Sequence[str], until: str | None, test: StepTest) -> Step:
        """The last candidate is the one that was measured. Its approval may follow it, up to the version `until`."""
        own, start = self.line[self.position[candidates[-1]]], self.position[candidates[0]]
        end = self.position[until] if until else len(self.line)
        reasons = (each.text for each in self.approvals if start <= self.position[each.commit] < end)
        return Step(
            commit=own.id,
            change=math.expm1(test.estimate),
            low=math.expm1(test.low),
            high=math.expm1(test.high),
            culprit=test.culprit,
            date=own.date,
            subject=own.subject,
            before=before,
            candidates=list(candidates) if len(candidates) > 1 else [],
            approval_reason=next(reasons, None),
            comparison=test.comparison,
        )

    def after(self, older: str, newer: str) -> Sequence[Commit]:
        return self.line[self.position[older] + 1 : self.position[newer] + 1]

    def _approvals(self) -> list[Remark]:
        """Each at the commit that first brought it in."""
        seen, found = [self._approval_at(self.line[0].id)] if self.writing else [], []
        for commit in self.writing:
            approval = self._approval_at(commit)
            if approval and approval not in seen and covers(approval, self.case):
                found.append(Remark(commit, approval.reason))
            seen.append(approval)
        return found

    def _approval_at(self, commit: str) -> Approval | None:
        baseline = Reference(self.project, commit).baseline(self.case.benchmark_name)
        return baseline.approval if isinstance(baseline, Baseline) else None


def as_creep(since: str, commit: str, test: CreepTest) -> Creep:
    change, low, high = map(math.expm1, (test.estimate, test.estimate - test.reach, test.estimate + test.reach))
    return Creep(since=since, commit=commit, change=change, low=low, high=high)
