"""The gate: line up, sample, judge."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from perfgate.baselines.revise import recorded_head
from perfgate.config.case import Case
from perfgate.config.rules import Rule
from perfgate.errors import PerfgateError, explain
from perfgate.git.base import default_ref, find_base
from perfgate.git.submodules import refuse_stale_submodules
from perfgate.judge.case import alpha_of_each, chances_to_err, failed, with_absolute_checks_of
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.normalize.sample import Role
from perfgate.prepare.choose import Chooser
from perfgate.prepare.heading import about_the_base, heading, loosened_since
from perfgate.prepare.lineup import Lineup
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.prepare.stored import machine_of
from perfgate.result import CaseResult, Result
from perfgate.run.side import RejectedInputsError, SideError
from perfgate.trials import run_trial, run_trials

Done = TypeVar("Done")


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
        not_run = [failed(case, "not run, as the base could not be prepared") for case in cases]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)

    chooser = Chooser(project, base)
    warnings = list(about_the_base(base, result.head_commit)) if options.compares else []
    # Each shard has the share of the rate that its checks declare, and splits it among those that it measures.
    share = alpha_of_each(selected, config.false_alarm_rate) * chances_to_err(r for case in cases for r in case.rules)
    cases = [each for case in cases for each in chooser.with_branches(case)]
    alpha = share / max(1, chances_to_err(rule for case in cases for rule in _rules_to_measure(chooser, case)))
    result = replace(
        result,
        cases=_check_all(chooser, cases, alpha),
        baseline=ref,
        base_commit=commit,
    )
    loosened = list(loosened_since(base)) if base else []
    return finish(replace(result, loosened=loosened, warnings=warnings, seconds=time.monotonic() - started))


def _rules_to_measure(chooser: Chooser, case: Case) -> Sequence[Rule]:
    """A command is never identical. What runs from a built tree waits for its turn, as it runs what was built last."""
    if case.benchmark.model or (case.benchmark.python and not case.benchmark.build):
        with suppress(PerfgateError, OSError, MemoryError):
            return chooser.line_up(case, {}).measured_rules
    return case.rules


def _check_all(chooser: Chooser, cases: list[Case], alpha: float) -> list[CaseResult]:
    """The cases of one model are lined up and run together. Others go singly, as a build may undo the one before."""
    batches: dict[object, list[Case]] = {}
    for case in cases:
        benchmark = case.benchmark
        batches.setdefault((benchmark.model, benchmark.build) if benchmark.model else case.name, []).append(case)
    found: dict[str, CaseResult | None] = {}
    for batch in batches.values():
        lineups = [_attempt(partial(chooser.line_up, case, {})) for case in batch]
        trials = iter(
            run_trials(
                [each for each in lineups if isinstance(each, Lineup)],
                alpha,
                chooser.project.options,
                chooser.project.scratch,
            )
        )
        for case, lineup in zip(batch, lineups, strict=True):
            first = (lineup, next(trials)) if isinstance(lineup, Lineup) else (None, lineup)
            found[case.name] = _concluded(chooser, case, alpha, *first)
    return list(filter(None, (found[case.name] for case in cases)))


def _attempt(step: Callable[[], Done]) -> Done | Exception:
    """Whatever goes wrong is one case's error, and the others still run."""
    try:
        return step()
    except (PerfgateError, OSError, MemoryError) as error:
        return error


def _concluded(
    chooser: Chooser, case: Case, alpha: float, lineup: Lineup | None, trial: Trial | Exception
) -> CaseResult | None:
    """If a side other than the head has failed, the case is lined up again without it."""
    faults: dict[Role, SideError] = {}
    while isinstance(trial, SideError) and trial.role not in (Role.HEAD, *faults):
        faults[trial.role] = trial
        again = _attempt(partial(chooser.line_up, case, faults))
        lineup, trial = (
            (again, run_trials([again], alpha, chooser.project.options, chooser.project.scratch)[0])
            if isinstance(again, Lineup)
            else (None, again)
        )
    result = (
        trial if isinstance(trial, Exception) else _attempt(partial(_result, chooser.project, alpha, lineup, trial))
    )
    if isinstance(result, Exception):
        if case.branch and isinstance(result, RejectedInputsError):
            return None  # The declared case then says that the branch never ran.
        result = failed(case, explain(result) + chooser.project.sides.large_files.hint(case.benchmark))
    return replace(result, machine=machine_of(case))


def _result(project: Project, alpha: float, lineup: Lineup | None, trial: Trial) -> CaseResult:
    assert lineup
    case, result, head, own = lineup.case, trial.result(), lineup.live.get(Role.HEAD), trial
    if head and trial.findings.inputs_from is not Role.HEAD:
        # Absolute limits and recordings are of the head's own inputs.
        own = run_trial(
            Lineup(case, "new", {Role.HEAD: head}, history=lineup.history), alpha, project.options, project.scratch
        )
        result = with_absolute_checks_of(own.result(), result)
    series = own.evidence.head
    recorded = recorded_head(case.dims, head.fingerprint if head else None, series.samples, series.live)
    return replace(result, recipe=project.recipe_of(case.benchmark_name), recorded=recorded)
