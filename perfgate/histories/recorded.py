"""Builds a series for a benchmark that cannot be run, from the recordings in the git history of its baseline."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec import structs

from perfgate.histories.assemble import CREEP_SHARE, Assembler, Link, Span
from perfgate.histories.steps import StepTest, explained, step_test
from perfgate.history_result import Remark, Series
from perfgate.judge import evidence
from perfgate.judge.case import Criteria, conclude
from perfgate.judge.measure_checks import reading_of
from perfgate.lineup.stored import recordings
from perfgate.measures import LATENCY
from perfgate.stats.intervals import MISS_RATE, Interval, Risk

UNPAIRED = "These are unpaired recordings from the baseline file, so each interval allows for `noise` between jobs."


class _Recorded(NamedTuple):
    commit: str
    recipe: str
    setup: object  # The machine, profiler and sizes. Recordings that differ in it cannot be compared.
    series: evidence.Series


def from_recordings(assembler: Assembler) -> Series:
    if not (versions := _versions(assembler)):
        why = f"{assembler.baseline_path} holds no recording of it in this range. Record some with `perfgate update`"
        return Series(name=assembler.case.name, is_paired=False, error=why)
    by_commit = {version.commit: version for version in versions}

    def total(spans: Sequence[Span], tail: float) -> tuple[float, float]:
        parts = [_log_ratio(assembler, by_commit[new], by_commit[old], tail) for old, new in spans if old != new]
        return sum(part.estimate for part in parts), math.hypot(*(part.estimate - part.low for part in parts))

    rate = assembler.alpha * (1 - CREEP_SHARE) / max(1, len(versions) - 1)
    chains = [list(own) for _, own in groupby(versions, lambda version: version.setup)]
    for chain in chains:
        links = [Link(old.commit, new.commit, _step(assembler, old, new, rate)) for old, new in pairwise(chain)]
        assembler.add_chain([version.commit for version in chain], links, total, len(chains))
    gaps = [Remark(chain[0].commit, "it was recorded on another machine, profiler or input") for chain in chains[1:]]
    return structs.replace(assembler.series(), gaps=gaps, is_paired=False, notes=[UNPAIRED])


def _versions(assembler: Assembler) -> list[_Recorded]:
    """Lists the recorded versions, each with all the recordings that it came to have."""
    found: list[_Recorded] = []
    for reference, baseline in assembler.baselines():
        if stored := recordings(reference, assembler.case):
            machine = next(name for name, entry in baseline.machines.items() if entry is stored.machine)
            setup = machine, stored.machine.likely_source, stored.dims
            version = _Recorded(reference.commit, baseline.recipe, setup, replace(stored.series, machine=None))
            if found and (found[-1].recipe, found[-1].setup) == (version.recipe, setup):
                version = version._replace(commit=found.pop().commit)
            found.append(version)
    return found


def _log_ratio(assembler: Assembler, one: _Recorded, other: _Recorded, alpha: float) -> Interval:
    read, noise = reading_of(LATENCY), assembler.case.benchmark.noise
    return evidence.ratio(one.series, other.series, read, read, noise, Risk(alpha)).through(math.log1p)


def _step(assembler: Assembler, before: _Recorded, version: _Recorded, alpha: float) -> StepTest | None:
    """Gives a test only if it shows a step. Between unpaired jobs, almost every small change would be undecided."""
    sign = math.copysign(1, _log_ratio(assembler, version, before, MISS_RATE).estimate)
    slow, fast = (version, before) if sign > 0 else (before, version)
    strict, usual = (_log_ratio(assembler, slow, fast, each) for each in (alpha / 2, MISS_RATE))
    test = step_test(strict, usual, sign, 0.0, assembler.min_step, bias=0)
    if not test.is_step(assembler.min_step):
        return None
    both = evidence.Evidence(version.series, before.series, noise=assembler.case.benchmark.noise)
    return explained(test, both, conclude(Criteria(assembler.case, Risk(alpha)), both, []))
