"""Turns what was found of one case into its series, with what git knows about the commits."""

import math
import posixpath
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from perfgate.baselines.store import Baseline, path_of
from perfgate.config.case import Case
from perfgate.git.line import Commit
from perfgate.histories.steps import StepTest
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

    def __init__(self, project: Project, case: Case, line: Sequence[Commit], alpha: float, min_step: float) -> None:
        self.project, self.case, self.line = project, case, line
        self.alpha, self.min_step = alpha, min_step
        self.position = {commit.id: number for number, commit in enumerate(line)}
        self.baseline_path = path_of(project.config, case.benchmark_name)
        # The folder of baselines may have had another name.
        name = f"/{posixpath.basename(self.baseline_path)}"
        self._writing = [commit.id for commit in line[1:] if any(path.endswith(name) for path in commit.changed)]
        approvals = list(self._find_approvals()) if self._writing else []
        self._found = Series(name=case.name, approvals=approvals)
        self._links: list[Link] = []

    def add_chain(self, versions: Sequence[str], links: Sequence[Link], total: Total, chains: int) -> None:
        """Adds versions that can be compared with each other. The case's error rate is split among its `chains`."""
        self._links += links
        first = versions[0]
        for commit in versions:
            if level := total([(first, commit)], MISS_RATE / 2):
                own = self.line[self.position[commit]]
                point = Point(commit=commit, since=first, date=own.date, subject=own.subject, **_interval(*level))
                self._found.points.append(point)
        steps = {link.commit for link in links if link.test and link.test.is_large(self.min_step)}
        cuts = [place for place, commit in enumerate(versions) if commit in steps]
        runs = [versions[start:end] for start, end in pairwise([0, *cuts, len(versions)])]
        creep = creep_in(runs, total, self.alpha / chains * CREEP_SHARE)
        if creep and abs(math.expm1(creep[0])) >= self.min_step:
            self._found.creep.append(Creep(since=first, commit=versions[-1], **_interval(*creep)))

    def series(self) -> Series:
        """Adds the steps of all chains, and gives the whole."""
        # A step's approval may come in any commit before the next version.
        ends = {link.commit: self.position[later.commit] for link, later in pairwise(self._links)}
        for link in self._links:
            if link.test and link.test.is_large(self.min_step):
                steps = self._found.steps if link.test.is_sure else self._found.undecided
                steps.append(self._step(link, link.test, ends.get(link.commit)))
        return self._found

    def _step(self, link: Link, test: StepTest, end: int | None) -> Step:
        between = self.line[self.position[link.before] + 1 : self.position[link.commit] + 1]
        own, candidates = between[-1], list(link.candidates) or [commit.id for commit in between]
        approved = range(self.position[candidates[0]], end or len(self.line))
        reasons = (approval.text for approval in self._found.approvals if self.position[approval.commit] in approved)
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

    def baselines(self) -> Iterator[tuple[Version, Baseline]]:
        """Yields the case's baseline at the start of the line, and at each commit that writes it."""
        for commit in (self.line[0].id, *self._writing):
            version = Version(self.project, commit)
            if isinstance(baseline := version.baseline(self.case.benchmark_name), Baseline):
                yield version, baseline

    def _find_approvals(self) -> Iterator[Remark]:
        """Yields each approval at the commit that first brought it in."""
        seen = []
        for version, baseline in self.baselines():
            approval = baseline.approval
            if approval and approval not in seen and version.commit in self._writing and approval.covers(self.case):
                yield Remark(version.commit, approval.reason)
            seen.append(approval)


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
