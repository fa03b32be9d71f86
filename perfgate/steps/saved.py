"""Builds a series from the saved results of `check`. Each holds a paired ratio, so they may be from any machines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance

from msgspec.structs import replace

from perfgate.history_result import Remark, Series
from perfgate.result import CaseResult, Result
from perfgate.stats.intervals import MISS_RATE, Interval
from perfgate.stats.student import t_quantile
from perfgate.steps.assemble import Assembler, as_creep
from perfgate.steps.creep import CREEP_SHARE, CreepTest
from perfgate.steps.kept import StepTest
from perfgate.steps.step_trial import step_test

CHAINED = "Saved results compare only neighbours, so a point's interval widens with its distance from the start."


@dataclass
class _Link:
    """Every result for one pair of commits."""

    base: str
    head: str
    cases: list[CaseResult] = field(default_factory=list)

    @property
    def paired(self) -> list[CaseResult]:
        return [] if any(case.mode == "identical" for case in self.cases) else self.cases

    @property
    def estimate(self) -> float:
        changes = [math.log1p((case.latency and case.latency.change) or 0) for case in self.paired]
        return fmean(changes, [len(_logs(case)) for case in self.paired]) if changes else 0.0


def from_results(assembler: Assembler, results: Sequence[Result], alpha: float, min_step: float) -> Series:
    series = Series(name=assembler.case.name, approvals=assembler.approvals, notes=[CHAINED])
    links = _links(assembler, results)
    if not links:
        why = "no result compares two commits of this range in pairs. Save those of the checks that run on pushes"
        return Series(name=series.name, error=why)
    # Five pairs say little about their own noise, so a result is taken to be at least as noisy as they are on average.
    spreads = [(variance(logs), len(logs) - 1) for link in links for logs in map(_logs, link.paired)]
    degrees = max(1, sum(weight for _, weight in spreads))
    pooled = sum(spread * weight for spread, weight in spreads) / degrees
    stretches: list[list[tuple[_Link, StepTest]]] = []
    for link, later in zip(links, [*links[1:], None], strict=True):
        if not stretches or stretches[-1][-1][0].head != link.base:
            stretches.append([])
            series.gaps.extend(
                [Remark(link.base, "no result covers the commits before it")] * (link.base != assembler.line[0].id)
            )
        test = _test(link, pooled, degrees, alpha * (1 - CREEP_SHARE) / max(1, len(spreads)), min_step)
        stretches[-1].append((link, test))
        if test.is_step(min_step) or test.is_undecided(min_step):
            candidates = [commit.id for commit in assembler.after(link.base, link.head)]
            step = assembler.step(link.base, candidates, later.head if later else None, test)
            (series.steps if test.is_sure else series.undecided).append(step)
    if links[-1].head != assembler.line[-1].id:
        series.gaps.append(Remark(assembler.line[-1].id, f"no result covers the commits after {links[-1].head[:7]}"))
    for stretch in stretches:
        _add_stretch(series, assembler, stretch, degrees, alpha * CREEP_SHARE / len(stretches), min_step)
    return series


def _links(assembler: Assembler, results: Sequence[Result]) -> list[_Link]:
    """In the line's order. Where they overlap, those that cover most commits, and then the shortest."""
    position, found = assembler.position, dict[tuple[int, int], _Link]()
    for result in (each for each in results if not each.has_uncommitted_changes):
        base, head = result.base_commit or "", result.head_commit or ""
        if base in position and position[base] < position.get(head, -1):
            for case in (each for each in result.cases if each.name == assembler.case.name):
                is_paired = (
                    case.mode == "paired" and case.latency and case.latency.change is not None and len(_logs(case)) > 1
                )
                link = found.get((position[head], position[base])) or _Link(base, head)
                if (is_paired or case.mode == "identical") and case not in link.cases:
                    link.cases.append(case)
                    found[position[head], position[base]] = link
    best: list[tuple[int, list[_Link]]] = [(0, [])]  # Up to each commit: how many are covered, and by which links.
    for end in range(1, len(assembler.line)):
        ending = ((start, link) for (head, start), link in found.items() if head == end)
        choices = [(best[start][0] + end - start, [*best[start][1], link]) for start, link in ending]
        best.append(max([best[-1], *choices], key=lambda choice: (choice[0], len(choice[1]))))
    return best[-1][1]


def _logs(case: CaseResult) -> list[float]:
    pairs = zip(case.samples.get("head", ()), case.samples.get("base", ()), strict=False)
    return [
        math.log(head.latency_us / base.latency_us) for head, base in pairs if min(head.latency_us, base.latency_us) > 0
    ]


def _test(link: _Link, pooled: float, degrees: int, alpha: float, min_step: float) -> StepTest:
    logs, size = list(map(_logs, link.paired)), abs(link.estimate)
    error = math.sqrt(sum(max(pooled, variance(each)) * len(each) for each in logs)) / max(1, sum(map(len, logs)))
    strict, usual = (
        Interval(size, size - reach, size + reach)
        for reach in (t_quantile(tail, degrees) * error for tail in (alpha / 2, MISS_RATE / 2))
    )
    test, case = step_test(strict, usual, math.copysign(1, link.estimate), error, min_step), link.cases[0]
    comparison = replace(case, checks=[], recorded=None, culprit=None)
    return replace(test, culprit=case.culprit if link.estimate > 0 else None, comparison=comparison)


def _add_stretch(
    series: Series,
    assembler: Assembler,
    stretch: list[tuple[_Link, StepTest]],
    degrees: int,
    alpha: float,
    min_step: float,
) -> None:
    since, level, squares, usual = stretch[0][0].base, 0.0, 0.0, t_quantile(MISS_RATE / 2, degrees)
    series.points.append(assembler.point(since, since, 0, 0))
    for link, test in stretch:
        level, squares = level + test.estimate, squares + test.error**2
        if link.paired or link is stretch[-1][0]:
            series.points.append(assembler.point(link.head, since, level, usual * math.sqrt(squares)))
    small = [test for _, test in stretch if not test.is_step(min_step) and not test.is_undecided(min_step)]
    creep, error = sum(test.estimate for test in small), math.hypot(*(test.error for test in small))
    found = CreepTest(creep, usual * error, abs(creep) > t_quantile(alpha / 2, degrees) * error)
    if found.is_creep(min_step):
        series.creep.append(as_creep(since, stretch[-1][0].head, found))
