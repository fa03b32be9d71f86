"""The gate: line up, sample, judge. This holds the only sampling loop."""

import time

from msgspec.structs import replace

from perfgate.baselines.revise import recorded_head
from perfgate.config.load import Case
from perfgate.config.loosened import loosened
from perfgate.errors import PerfgateError, explain
from perfgate.git.base import default_ref, find_base
from perfgate.judge.case import alpha_of_each, failed
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.prepare.choose import Faults, line_up, machine_of
from perfgate.prepare.heading import about_the_base, heading
from perfgate.prepare.lineup import Lineup
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.result import CaseResult, Result
from perfgate.run.samplers import sampler_for
from perfgate.run.side import SideError
from perfgate.system.scratch import Scratch


def run_gate(project: Project) -> Result:
    started, config, options = time.monotonic(), project.config, project.options
    selected = config.select(options.select)
    number, total = options.shard or (1, 1)
    cases = selected[number - 1 :: total]
    result = heading(project, selected)
    try:
        ref = options.baseline or default_ref(project.repository)
        commit = find_base(project.repository, ref) if options.compares else None
        base = Reference(project, commit) if commit else None
    except (PerfgateError, OSError) as error:
        not_run = [failed(case, "not run, as the base was not found") for case in cases]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)

    alpha = alpha_of_each(selected, config.false_alarm_rate)
    return finish(
        replace(
            result,
            cases=[_check(project, base, case, alpha) for case in cases],
            baseline=ref,
            base_commit=commit,
            loosened=list(loosened(config, base.config)) if base and base.config else [],
            warnings=about_the_base(base, result.head_commit) if options.compares else [],
            seconds=time.monotonic() - started,
        )
    )


def _check(project: Project, base: Reference | None, case: Case, alpha: float) -> CaseResult:
    """Whatever goes wrong is this case's error, and the others still run."""
    started = time.monotonic()
    try:
        result = _compare(project, base, case, alpha, {})
    except (PerfgateError, OSError, MemoryError) as error:
        result = failed(case, explain(error))
    return replace(result, seconds=time.monotonic() - started, machine=machine_of(case))


def _compare(project: Project, base: Reference | None, case: Case, alpha: float, faults: Faults) -> CaseResult:
    try:
        lineup = line_up(project, base, case, faults)
        trial = run_trial(lineup, alpha, project.options, project.scratch)
    except SideError as fault:
        if fault.role is Role.HEAD or fault.role in faults:
            raise
        return _compare(project, base, case, alpha, {**faults, fault.role: fault})
    head, series = lineup.live.get(Role.HEAD), trial.evidence.head
    recorded = recorded_head(case.dims, head.fingerprint if head else None, series.samples, series.live)
    return replace(trial.result(), recipe=project.recipe_of(case.benchmark_name), recorded=recorded)


def run_trial(lineup: Lineup, alpha: float, options: RunOptions, scratch: Scratch) -> Trial:
    """Samples a case until its checks are settled or its time is up."""
    limit_s = (options.time_limit_us or lineup.case.benchmark.time_limit) / 1e6
    trial = Trial(lineup.criteria(alpha), lineup.new_evidence(), limit_s, options.thorough)
    trial.warnings += lineup.warnings
    if lineup.live:
        sampler = sampler_for(lineup.live, options, scratch)
        while not trial.is_over:
            options.progress.sample(lineup.case.name, sampler.taken + 1)
            trial.add(sampler.sample(trial.wants_profile), sampler.seconds)
        trial.notes += sampler.notes
        trial.warnings += sampler.warnings
    return trial
