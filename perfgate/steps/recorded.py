"""Builds a series for `traces` from the recordings in the git history of its baseline file."""

import math
from dataclasses import replace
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
from perfgate.steps.assemble import Assembler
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
    series, first = Series(name=name, approvals=assembler.approvals, is_paired=False, notes=[UNPAIRED]), versions[0]
    series.points.append(assembler.point(first.commit, first.commit, 0, 0))
    for before, version, later in zip(versions, versions[1:], [*versions[2:], None], strict=False):
        if version.kind != before.kind:
            first = version
            series.gaps.append(Remark(version.commit, "it was recorded on another machine, profiler or input"))
            series.points.append(assembler.point(first.commit, first.commit, 0, 0))
            continue
        level = _log_ratio(assembler, version, first, MISS_RATE / 2)
        series.points.append(assembler.point(version.commit, first.commit, level.estimate, level.estimate - level.low))
        test = _test(assembler, before, version, alpha / (len(versions) - 1), min_step)
        if test.is_step(min_step):
            candidates = [commit.id for commit in assembler.after(before.commit, version.commit)]
            series.steps.append(assembler.step(before.commit, candidates, later.commit if later else None, test))
    return series


def _versions(assembler: Assembler) -> list[_Recorded]:
    """Each with all the recordings that it came to have."""
    found: list[_Recorded] = []
    line, case = assembler.line, assembler.case
    for commit in (each for each in line if each is line[0] or assembler.baseline_path in each.changed):
        reference = Reference(assembler.project, commit.id)
        baseline, stored = reference.baseline(case.benchmark_name), recordings(reference, case)
        if isinstance(baseline, Baseline) and stored:
            machine = next(name for name, entry in baseline.machines.items() if entry is stored.machine)
            kind = machine, stored.machine.likely_source, stored.dims
            version = _Recorded(commit.id, baseline.recipe, kind, replace(stored.series, machine=None))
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
