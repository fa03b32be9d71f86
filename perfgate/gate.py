"""One check of the working tree: lines up each case, samples it and judges it."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec.structs import replace

from perfgate.baselines.revise import recorded_head
from perfgate.config.case import Case
from perfgate.errors import PerfgateError, explain
from perfgate.git.base import default_ref, find_base
from perfgate.git.submodules import refuse_stale_submodules
from perfgate.judge.case import alpha_of_each, chances_to_err, failed, with_absolute_checks_of
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.kinds import kind_of
from perfgate.lineup.choose import Chooser
from perfgate.lineup.heading import about_the_base, heading, loosened_since
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.reference import Reference
from perfgate.lineup.stored import machine_of
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import CaseResult, Result
from perfgate.run.side import RejectedInputsError, SideError
from perfgate.trials import run_trial, run_trials

Done = TypeVar("Done")
Ready = dict[str, tuple[Lineup, int]]  # By case: its line-up, and how many builds had run when that was made.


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
        refuse_stale_submodules(project.tree, base.tree if base else project.tree)
    except (PerfgateError, OSError) as error:
        not_run = [_failed(case, "not run, as the base could not be prepared") for case in cases]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)

    chooser = Chooser(project, base)
    warnings = [*result.warnings, *(about_the_base(base, result.head_commit) if options.compares else ())]
    # Each shard has the share of the rate that its checks declare, and splits it among those that it measures.
    share = alpha_of_each(selected, config.false_alarm_rate) * chances_to_err(r for case in cases for r in case.rules)
    cases = [each for case in cases for each in chooser.discover(case)]
    ready: Ready = {}
    for case in (each for each in cases if kind_of(each.benchmark).prepares_early(each.benchmark)):
        if isinstance(lineup := _attempt(chooser.line_up, case, {}), Lineup):
            ready[case.name] = lineup, chooser.sides.builds_run
    rules = (r for case in cases for r in (ready[case.name][0].measured_rules if case.name in ready else case.rules))
    alpha = share / max(1, chances_to_err(rules))
    batches: dict[object, list[Case]] = {}
    for case in cases:
        batches.setdefault(kind_of(case.benchmark).batch(case), []).append(case)
    found = {each.name: each for batch in batches.values() for each in _check(chooser, batch, alpha, ready)}
    result = replace(result, cases=[found[case.name] for case in cases if case.name in found], warnings=warnings)
    loosened = list(loosened_since(base)) if base else []
    return finish(
        replace(result, baseline=ref, base_commit=commit, loosened=loosened, seconds=time.monotonic() - started)
    )


def _check(chooser: Chooser, cases: list[Case], alpha: float, ready: Ready) -> Iterator[CaseResult]:
    """Lines up and runs a batch of cases. One whose base or anchor fails is lined up again without that side."""
    project, faults = chooser.project, {case.name: dict[Role, SideError]() for case in cases}

    def line_up(case: Case) -> Lineup | Exception:
        lineup, builds_run = ready.get(case.name, (None, 0))
        is_current = builds_run == chooser.sides.builds_run
        return lineup if lineup and is_current else _attempt(chooser.line_up, case, faults[case.name])

    while cases:
        lineups = [line_up(case) for case in cases]
        runnable = [each for each in lineups if isinstance(each, Lineup)]
        trials, again = iter(run_trials(runnable, alpha, project.options, project.scratch)), []
        for case, lineup in zip(cases, lineups, strict=True):
            trial = next(trials) if isinstance(lineup, Lineup) else lineup
            if isinstance(trial, SideError) and chooser.sides.stop_hiding(case, trial):
                again.append(case)
                continue
            if isinstance(trial, SideError) and trial.role not in (Role.HEAD, *faults[case.name]):
                faults[case.name][trial.role] = trial
                again.append(case)
                continue
            result = trial if isinstance(trial, Exception) else _attempt(_result, project, alpha, lineup, trial)
            if not isinstance(result, Exception):
                yield replace(result, machine=machine_of(case))
            elif not (case.branch and isinstance(result, RejectedInputsError)):  # The declared case reports that.
                message = explain(result) + chooser.sides.advice(case.benchmark, str(result))
                yield replace(_failed(case, message), machine=machine_of(case))
        cases, ready = again, {}


def _attempt(step: Callable[..., Done], *arguments: object) -> Done | Exception:
    """Calls `step`, and gives back any error, as that is one case's and the others must still run."""
    try:
        return step(*arguments)
    except (PerfgateError, OSError, MemoryError) as error:
        return error


def _failed(case: Case, message: str) -> CaseResult:
    return failed(case, message, "paired" if kind_of(case.benchmark).can_run else "stored")


def _result(project: Project, alpha: float, lineup: Lineup, trial: Trial) -> CaseResult:
    case, result, head, own = lineup.case, lineup.described(trial.result()), lineup.live.get(Role.HEAD), trial
    if head and trial.findings.inputs_from is not Role.HEAD:
        # Absolute limits and recordings are of the head's own inputs.
        alone = Lineup(case, "new", {Role.HEAD: head}, history=lineup.history)
        own = run_trial(alone, alpha, project.options, project.scratch)
        result = with_absolute_checks_of(own.result(), result)
    series = own.evidence.head
    recorded = recorded_head(case.dims, head.fingerprint if head else None, series.samples, series.live)
    return replace(result, recipe=project.recipe_of(case.benchmark_name), recorded=recorded)
