"""Builds a series for `traces` from the recordings in the git history of its baseline file."""

import math
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

from perfgate.baselines.store import Baseline
from perfgate.history_result import Remark, Series
from perfgate.judge import evidence
from perfgate.judge.case import Criteria, conclude
from perfgate.judge.measure_checks import reading_of
from perfgate.measures import LATENCY
from perfgate.prepare.reference import Reference
from perfgate.prepare.stored import recordings
from perfgate.stats.intervals import MISS_RATE, Interval, Risk
from perfgate.steps.assemble import Assembler, as_creep
from perfgate.steps.creep import CREEP_SHARE, CreepTest
from perfgate.steps.kept import StepTest
from perfgate.steps.step_trial import explained, step_test

UNPAIRED = "These are unpaired recordings from the baseline file, so each interval allows for `noise` between jobs."


class _Recorded(NamedTuple):
    commit: str
    recipe: str
    kind: object  # Recordings of different kinds cannot be compared.
    series: evidence.Series


def from_recordings(assembler: Assembler, alpha: float, min_step: float) -> Series:
    versions, name = _versions(assembler), assembler.case.name
    if not versions:
        why = f"{assembler.baseline_path} holds no recording of it in this range. Record some with `perfgate update`"
        return Series(name=name, is_paired=False, error=why)
    series = Series(name=name, approvals=assembler.approvals, is_paired=False, notes=[UNPAIRED])
    stretches = [list(own) for _, own in groupby(versions, lambda version: version.kind)]
    why = "it was recorded on another machine, profiler or input"
    series.gaps.extend(Remark(stretch[0].commit, why) for stretch in stretches[1:])
    for stretch in stretches:
        _add_stretch(series, assembler, stretch, alpha * len(stretch) / len(versions), min_step)
    return series


def _add_stretch(series: Series, assembler: Assembler, stretch: list[_Recorded], alpha: float, min_step: float) -> None:
    first, runs = stretch[0], [stretch[:1]]
    series.points.append(assembler.point(first.commit, first.commit, 0, 0))
    for before, version, later in zip(stretch, stretch[1:], [*stretch[2:], None], strict=False):
        level = _log_ratio(assembler, version, first, MISS_RATE / 2)
        series.points.append(assembler.point(version.commit, first.commit, level.estimate, level.estimate - level.low))
        test = _test(assembler, before, version, alpha * (1 - CREEP_SHARE) / (len(stretch) - 1), min_step)
        if test.is_step(min_step):
            candidates = [commit.id for commit in assembler.after(before.commit, version.commit)]
            series.steps.append(assembler.step(before.commit, candidates, later.commit if later else None, test))
            runs.append([])
        runs[-1].append(version)
    usual, strict = (
        [_log_ratio(assembler, run[-1], run[0], tail) for run in runs if len(run) > 1]
        for tail in (MISS_RATE / 2, alpha * CREEP_SHARE / 2)
    )
    reach, strict_reach = (math.hypot(*(each.estimate - each.low for each in parts)) for parts in (usual, strict))
    estimate = sum(each.estimate for each in usual)
    if (creep := CreepTest(estimate, reach, abs(estimate) > strict_reach)).is_creep(min_step):
        series.creep.append(as_creep(first.commit, stretch[-1].commit, creep))


def _versions(assembler: Assembler) -> list[_Recorded]:
    """Each with all the recordings that it came to have."""
    found: list[_Recorded] = []
    case = assembler.case
    for commit in (assembler.line[0].id, *assembler.writing):
        reference = Reference(assembler.project, commit)
        baseline, stored = reference.baseline(case.benchmark_name), recordings(reference, case)
        if isinstance(baseline, Baseline) and stored:
            machine = next(name for name, entry in baseline.machines.items() if entry is stored.machine)
            kind = machine, stored.machine.likely_source, stored.dims
            version = _Recorded(commit, baseline.recipe, kind, replace(stored.series, machine=None))
            if found and (found[-1].recipe, found[-1].kind) == (version.recipe, kind):
                version = version._replace(commit=found.pop().commit)
            found.append(version)
    return found


def _log_ratio(assembler: Assembler, one: _Recorded, other: _Recorded, alpha: float) -> Interval:
    read, noise = reading_of(LATENCY), assembler.case.benchmark.noise
    return evidence.ratio(one.series, other.series, read, read, noise, Risk(alpha)).through(math.log1p)


def _test(assembler: Assembler, before: _Recorded, version: _Recorded, alpha: float, min_step: float) -> StepTest:
    sign = math.copysign(1, _log_ratio(assembler, version, before, MISS_RATE).estimate)
    slow, fast = (version, before) if sign > 0 else (before, version)
    strict, usual = (_log_ratio(assembler, slow, fast, each) for each in (alpha / 2, MISS_RATE))
    test = step_test(strict, usual, sign, 0.0, min_step)
    both = evidence.Evidence(version.series, before.series, noise=assembler.case.benchmark.noise)
    return explained(test, both, conclude(Criteria(assembler.case, Risk(alpha)), both, []))
