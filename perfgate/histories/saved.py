"""Builds a series from the saved results of `check`. Each holds a paired ratio, so they may be from any machines."""

import math
from collections.abc import Sequence
from statistics import fmean, variance

from more_itertools import split_when
from msgspec.structs import replace

from perfgate.histories.assemble import CREEP_SHARE, Assembler, Link, Span
from perfgate.histories.steps import StepTest, step_test
from perfgate.history_result import Remark, Series
from perfgate.result import CaseResult, Result
from perfgate.stats.intervals import MISS_RATE, Interval
from perfgate.stats.student import t_quantile

CHAINED = "Saved results compare only neighbours, so a point's interval widens with its distance from the start."
Spans = dict[Span, list[CaseResult]]  # By base and head: every paired result, or none if they are identical.


def from_results(assembler: Assembler, results: Sequence[Result]) -> Series:
    if not (spans := _spans(assembler, results)):
        why = "no result compares two commits of this range in pairs. Save those of the checks that run on pushes"
        return Series(name=assembler.case.name, error=why)
    # Five pairs say little about their own noise, so a result is taken to be at least as noisy as they are on average.
    spreads = [(variance(logs), len(logs) - 1) for cases in spans.values() for logs in map(_logs, cases)]
    degrees = max(1, sum(weight for _, weight in spreads))
    pooled = sum(spread * weight for spread, weight in spreads) / degrees
    rate = assembler.alpha * (1 - CREEP_SHARE) / max(1, len(spreads))
    tests = {span: _test(cases, pooled, degrees, rate, assembler.min_step) for span, cases in spans.items() if cases}
    position = assembler.position

    def total(wanted: Sequence[Span], tail: float) -> tuple[float, float]:
        """Sums the results that lie in the spans. Each is independent of the others."""
        uses = [
            (test, sum(position[old] < position[head] <= position[new] for old, new in wanted))
            for (_, head), test in tests.items()
        ]
        error = math.hypot(*(times * test.error for test, times in uses))
        return sum(times * test.estimate for test, times in uses), t_quantile(tail, degrees) * error

    links = (Link(base, head, tests.get((base, head))) for base, head in spans)
    chains = list(split_when(links, lambda link, later: link.commit != later.before))
    for chain in chains:
        versions = [link.commit for link in chain if link.test or link is chain[-1]]
        assembler.add_chain([chain[0].before, *versions], chain, total, len(chains))
    starts = (chain[0].before for chain in chains)
    gaps = [Remark(start, "no result covers the commits before it") for start in starts if position[start] > 0]
    if (last := chains[-1][-1].commit) != assembler.line[-1].id:
        gaps.append(Remark(assembler.line[-1].id, f"no result covers the commits after {last[:7]}"))
    return replace(assembler.series(), gaps=gaps, notes=[CHAINED])


def _spans(assembler: Assembler, results: Sequence[Result]) -> Spans:
    """Chains results in the line's order. Of those that overlap, it takes what covers most, and then the shortest."""
    position = assembler.position
    found: Spans = {}
    for result in (each for each in results if not each.has_uncommitted_changes):
        base, head = result.base_commit or "", result.head_commit or ""
        if base in position and position[base] < position.get(head, -1):
            for case in (each for each in result.cases if each.name == assembler.case.name):
                if (case.mode == "identical" or _is_paired(case)) and case not in found.setdefault((base, head), []):
                    found[base, head].append(case)
    found |= {span: [] for span, cases in found.items() if any(case.mode == "identical" for case in cases)}
    best: list[tuple[int, Spans]] = [(0, {})]  # Up to each commit: how many are covered, and by which spans.
    for end in range(1, len(assembler.line)):
        ending = ((position[span[0]], span) for span in found if position[span[1]] == end)
        choices = [(best[start][0] + end - start, best[start][1] | {span: found[span]}) for start, span in ending]
        best.append(max([best[-1], *choices], key=lambda choice: (choice[0], len(choice[1]))))
    return best[-1][1]


def _is_paired(case: CaseResult) -> bool:
    has_a_change = case.latency is not None and case.latency.change is not None
    return case.mode == "paired" and has_a_change and len(_logs(case)) > 1


def _logs(case: CaseResult) -> list[float]:
    pairs = zip(case.samples.get("head", ()), case.samples.get("base", ()), strict=False)
    times = ((head.latency_us, base.latency_us) for head, base in pairs)
    return [math.log(now / was) for now, was in times if min(now, was) > 0]


def _test(cases: list[CaseResult], pooled: float, degrees: int, alpha: float, min_step: float) -> StepTest:
    logs = list(map(_logs, cases))
    changes = [math.log1p((case.latency and case.latency.change) or 0) for case in cases]
    estimate = fmean(changes, list(map(len, logs)))
    error = math.sqrt(sum(max(pooled, variance(each)) * len(each) for each in logs)) / sum(map(len, logs))
    margins = (t_quantile(tail, degrees) * error for tail in (alpha / 2, MISS_RATE / 2))
    strict, usual = (Interval.point(abs(estimate)).widened(margin, margin) for margin in margins)
    test = step_test(strict, usual, math.copysign(1, estimate), error, min_step, bias=0)
    comparison = replace(cases[0], checks=[], recorded=None, culprit=None)
    return replace(test, culprit=cases[0].culprit if estimate > 0 else None, comparison=comparison)
