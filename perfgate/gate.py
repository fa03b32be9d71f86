"""The gate: line up, sample, judge. This holds the only sampling loop."""

import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from perfgate.baselines.revise import recorded_head
from perfgate.config.case import Case
from perfgate.config.rules import Rule
from perfgate.errors import PerfgateError, explain
from perfgate.git.base import default_ref, find_base
from perfgate.judge.case import alpha_of_each, chances_to_err, failed, with_absolute_checks_of
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.prepare.choose import Chooser, Faults
from perfgate.prepare.heading import about_the_base, heading, loosened_since
from perfgate.prepare.lineup import Lineup
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.prepare.stored import machine_of
from perfgate.result import CaseResult, Result
from perfgate.run.samplers import sampler_for
from perfgate.run.side import RejectedInputsError, SideError
from perfgate.system.scratch import Scratch


def run_gate(project: Project) -> Result:
    started, config, options = time.monotonic(), project.config, project.options
    selected = config.select(options.select)
    number, total = options.shard or (1, 1)
    cases = selected[number - 1 :: total]
    result = heading(project, selected)
    try:
        ref = options.baseline or default_ref(project.repository)
        commit = find_base(project.repository, ref, project.has_uncommitted_changes) if options.compares else None
        base = Reference(project, commit) if commit else None
    except (PerfgateError, OSError) as error:
        not_run = [failed(case, "not run, as the base was not found") for case in cases]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)

    chooser = Chooser(project, base)
    warnings = list(about_the_base(base, result.head_commit)) if options.compares else []
    # Each shard has the share of the rate that its checks declare, and splits it among those that it measures.
    share = alpha_of_each(selected, config.false_alarm_rate) * chances_to_err(r for case in cases for r in case.rules)
    cases = [each for case in cases for each in chooser.with_branches(case)]
    alpha = share / max(1, chances_to_err(rule for case in cases for rule in _rules_to_measure(chooser, case)))
    result = replace(
        result,
        cases=list(filter(None, (_check(chooser, case, alpha) for case in cases))),
        baseline=ref,
        base_commit=commit,
    )
    loosened = list(loosened_since(base)) if base else []
    return finish(replace(result, loosened=loosened, warnings=warnings, seconds=time.monotonic() - started))


def _rules_to_measure(chooser: Chooser, case: Case) -> Sequence[Rule]:
    """Only a model can be identical. A command waits for its turn, since it runs whatever was built last."""
    if case.benchmark.model:
        with suppress(PerfgateError, OSError, MemoryError):
            return chooser.line_up(case, {}).measured_rules
    return case.rules


def _check(chooser: Chooser, case: Case, alpha: float) -> CaseResult | None:
    """Whatever goes wrong is this case's error, and the others still run."""
    started = time.monotonic()
    try:
        result = _compare(chooser, case, alpha, {})
    except (PerfgateError, OSError, MemoryError) as error:
        if case.branch and isinstance(error, RejectedInputsError):
            return None  # The declared case then says that the branch never ran.
        result = failed(case, explain(error))
    return replace(result, seconds=time.monotonic() - started, machine=machine_of(case))


def _compare(chooser: Chooser, case: Case, alpha: float, faults: Faults) -> CaseResult:
    project = chooser.project
    try:
        lineup = chooser.line_up(case, faults)
        trial = own = run_trial(lineup, alpha, project.options, project.scratch)
    except SideError as fault:
        if fault.role is Role.HEAD or fault.role in faults:
            raise
        return _compare(chooser, case, alpha, {**faults, fault.role: fault})
    result, head = trial.result(), lineup.live.get(Role.HEAD)
    if (
        head and trial.findings.inputs_from is not Role.HEAD
    ):  # Absolute limits and recordings are of the head's own inputs.
        own = run_trial(
            Lineup(case, "new", {Role.HEAD: head}, history=lineup.history), alpha, project.options, project.scratch
        )
        result = with_absolute_checks_of(own.result(), result)
    recorded = recorded_head(
        case.dims, head.fingerprint if head else None, own.evidence.head.samples, own.evidence.head.live
    )
    return replace(result, recipe=project.recipe_of(case.benchmark_name), recorded=recorded)


def run_trial(lineup: Lineup, alpha: float, options: RunOptions, scratch: Scratch) -> Trial:
    """Samples a case until its checks are settled or its time is up."""
    limit_s = (options.time_limit_us or lineup.case.benchmark.time_limit) / 1e6
    trial = Trial(lineup.criteria(alpha), lineup.new_evidence(), limit_s, options.thorough)
    trial.warnings += lineup.warnings
    trial.changes += lineup.changes
    if lineup.live:
        sampler = sampler_for(lineup.live, options, scratch)
        while not trial.is_over:
            options.progress.sample(lineup.case.name, sampler.taken + 1)
            trial.add(sampler.sample(trial.wants_profile), sampler.seconds)
        trial.findings = sampler.findings
    return trial
