"""Builds a series from the saved results of `check`. Each holds a paired ratio, so they may be from any machines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean, variance

from msgspec.structs import replace

from perfgate.history.assemble import Assembler, Level, Link, Segment
from perfgate.history.creep import CREEP_SHARE, CreepTest
from perfgate.history.kept import StepTest
from perfgate.history.steps import step_test
from perfgate.history_result import Remark, Series
from perfgate.result import CaseResult, Result
from perfgate.stats.intervals import MISS_RATE, Interval
from perfgate.stats.student import t_quantile

CHAINED = "Saved results compare only neighbours, so a point's interval widens with its distance from the start."


@dataclass
class _Span:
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


def from_results(assembler: Assembler, results: Sequence[Result], alpha: float) -> Series:
    spans, line = _spans(assembler, results), assembler.line
    if not spans:
        why = "no result compares two commits of this range in pairs. Save those of the checks that run on pushes"
        return Series(name=assembler.case.name, error=why)
    # Five pairs say little about their own noise, so a result is taken to be at least as noisy as they are on average.
    spreads = [(variance(logs), len(logs) - 1) for span in spans for logs in map(_logs, span.paired)]
    degrees = max(1, sum(weight for _, weight in spreads))
    pooled = sum(spread * weight for spread, weight in spreads) / degrees
    chains: list[list[tuple[_Span, StepTest]]] = []
    for span in spans:
        chains += [[]] if not chains or chains[-1][-1][0].head != span.base else []
        rate = alpha * (1 - CREEP_SHARE) / max(1, len(spreads))
        chains[-1].append((span, _test(span, pooled, degrees, rate, assembler.min_step)))
    series = assembler.series(
        [_segment(assembler, each, degrees, alpha * CREEP_SHARE / len(chains)) for each in chains]
    )
    uncovered = Remark(line[-1].id, f"no result covers the commits after {spans[-1].head[:7]}")
    return replace(series, gaps=series.gaps + [uncovered] * (spans[-1].head != line[-1].id), notes=[CHAINED])


def _spans(assembler: Assembler, results: Sequence[Result]) -> list[_Span]:
    """Chains results in the line's order. Of those that overlap, it takes what covers most, and then the shortest."""
    position, found = assembler.position, dict[tuple[int, int], _Span]()
    for result in (each for each in results if not each.has_uncommitted_changes):
        base, head = result.base_commit or "", result.head_commit or ""
        if base in position and position[base] < position.get(head, -1):
            for case in (each for each in result.cases if each.name == assembler.case.name):
                is_paired = (
                    case.mode == "paired" and case.latency and case.latency.change is not None and len(_logs(case)) > 1
                )
                span = found.get((position[head], position[base])) or _Span(base, head)
                if (is_paired or case.mode == "identical") and case not in span.cases:
                    span.cases.append(case)
                    found[position[head], position[base]] = span
    best: list[tuple[int, list[_Span]]] = [(0, [])]  # Up to each commit: how many are covered, and by which spans.
    for end in range(1, len(assembler.line)):
        ending = ((start, span) for (head, start), span in found.items() if head == end)
        choices = [(best[start][0] + end - start, [*best[start][1], span]) for start, span in ending]
        best.append(max([best[-1], *choices], key=lambda choice: (choice[0], len(choice[1]))))
    return best[-1][1]


def _logs(case: CaseResult) -> list[float]:
    pairs = zip(case.samples.get("head", ()), case.samples.get("base", ()), strict=False)
    return [
        math.log(head.latency_us / base.latency_us) for head, base in pairs if min(head.latency_us, base.latency_us) > 0
    ]


def _test(span: _Span, pooled: float, degrees: int, alpha: float, min_step: float) -> StepTest:
    logs, size = list(map(_logs, span.paired)), abs(span.estimate)
    error = math.sqrt(sum(max(pooled, variance(each)) * len(each) for each in logs)) / max(1, sum(map(len, logs)))
    strict, usual = (
        Interval(size, size - margin, size + margin)
        for margin in (t_quantile(tail, degrees) * error for tail in (alpha / 2, MISS_RATE / 2))
    )
    test, case = step_test(strict, usual, math.copysign(1, span.estimate), error, min_step), span.cases[0]
    comparison = replace(case, checks=[], recorded=None, culprit=None)
    return replace(test, culprit=case.culprit if span.estimate > 0 else None, comparison=comparison)


def _segment(assembler: Assembler, chain: list[tuple[_Span, StepTest]], degrees: int, alpha: float) -> Segment:
    first, level, squares, usual = chain[0][0].base, 0.0, 0.0, t_quantile(MISS_RATE / 2, degrees)
    levels, links = [Level(first, 0, 0)], [Link(span.base, span.head, test) for span, test in chain]
    for span, test in chain:
        level, squares = level + test.estimate, squares + test.error**2
        if span.paired or span is chain[-1][0]:
            levels.append(Level(span.head, level, usual * math.sqrt(squares)))
    small = [test for _, test in chain if abs(math.expm1(test.estimate)) < assembler.min_step]
    estimate, error = sum(test.estimate for test in small), math.hypot(*(test.error for test in small))
    creep = CreepTest(estimate, usual * error, abs(estimate) > t_quantile(alpha / 2, degrees) * error)
    gap = None if first == assembler.line[0].id else "no result covers the commits before it"
    return Segment(first, levels, links, creep, gap)
