"""One check of the working tree: lines up each case, samples it and judges it."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from perfgate.baselines.revise import recorded_head
from perfgate.config.case import Case
from perfgate.config.selection import is_selected, selects_nothing
from perfgate.errors import PerfgateError, explain
from perfgate.git.base import default_ref, find_base
from perfgate.git.submodules import refuse_stale_submodules
from perfgate.judge.case import alpha_of_each, chances_to_err, failed, with_absolute_checks_of
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.kinds import kind_of
from perfgate.lineup.choose import UNTRIED, Chooser
from perfgate.lineup.heading import about_the_base, heading, loosened_since
from perfgate.lineup.lineup import Lineup, Tried
from perfgate.lineup.reference import Reference
from perfgate.lineup.stored import machine_of
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import CaseResult, Result
from perfgate.run.side import RejectedInputsError, SideError
from perfgate.trials import run_trial, run_trials

if TYPE_CHECKING:
    from perfgate.lineup.discovery import Discovery

Done = TypeVar("Done")
Ready = dict[str, tuple[Lineup, int]]  # By case: its line-up, and how many builds had run when that was made.


class Listener:
    """Is told of verdicts before the check ends. This one does nothing."""

    def decided(self, case: CaseResult) -> None:
        pass

    def stopped(self, partial: Result) -> None:
        """The check is ending early, and `partial` holds all that it had decided."""


def run_gate(project: Project, listener: Listener | None = None) -> Result:
    listener = listener or Listener()
    started, config, options = time.monotonic(), project.config, project.options
    selected = config.select(options.select)
    number, total = options.shard or (1, 1)
    divided = [case for case in selected if kind_of(case.benchmark).divides_among_shards(case.benchmark)]
    whole = [case for case in selected if case.name not in {each.name for each in divided}][number - 1 :: total]
    result = heading(project, selected)
    try:
        ref = options.baseline or default_ref(project.repository)
        commit = find_base(project.repository, ref, project.has_uncommitted_changes) if options.compares else None
        base = Reference(project, commit) if commit else None
        refuse_stale_submodules(project.tree, base.tree if base else project.tree)
    except (PerfgateError, OSError) as error:
        not_run = [_failed(case, "not run, as the base could not be prepared") for case in (*whole, *divided)]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)

    if options.explain:
        project.tree.listed()  # Before a build can add files, which would pass for edits.
    gate, usual = _Gate(Chooser(project, base), listener), alpha_of_each(selected, config.false_alarm_rate)
    warnings = [*result.warnings, *(about_the_base(base, result.head_commit) if options.compares else ())]
    try:
        # Each shard has the share of the rate that its checks declare, and splits it among those that it measures.
        found = gate.check_declared(whole, usual * chances_to_err(rule for case in whole for rule in case.rules))
        for case in divided:
            found += gate.check_suite(case, usual / total, (number, total)) or []
        gate.decided = {each.name: each for each in found}
        if options.explain and gate.failures:
            from perfgate.cause.explain import with_causes

            found = with_causes(base, found, gate.failures, time.monotonic() - started)
    except BaseException as stop:
        partial = replace(result, cases=list(gate.decided.values()), errors=[explain(stop)], warnings=warnings)
        listener.stopped(replace(partial, baseline=ref, base_commit=commit, seconds=time.monotonic() - started))
        raise
    position = {case.name: place for place, case in enumerate(selected)}
    result = replace(
        result,
        cases=sorted(found, key=lambda each: position[each.suite or each.variant_of or each.name]),
        suites=[each.summary for each in gate.discoveries],
        errors=list(_patterns_of_nothing(project, gate.discoveries, found)),
        warnings=[*warnings, *(warning for each in gate.discoveries for warning in each.warnings)],
        loosened=[
            *(loosened_since(base) if base else ()),
            *(text for each in gate.discoveries for text in each.loosened),
        ],
    )
    return finish(replace(result, baseline=ref, base_commit=commit, seconds=time.monotonic() - started))


class _Gate:
    """Checks declared cases, and keeps what it has found in suites and the evidence of failures."""

    def __init__(self, chooser: Chooser, listener: Listener) -> None:
        self._listener = listener
        self.decided: dict[str, CaseResult] = {}
        self.chooser, self.project = chooser, chooser.project
        self.discoveries: list[Discovery] = []
        self.failures: dict[str, tuple[Lineup, Trial]] = {}  # By case, if they are to be explained.

    def check_declared(self, declared: list[Case], rate: float) -> list[CaseResult]:
        cases = [each for case in declared for each in self.chooser.discover(case)]
        ready = self._prepare([each for each in cases if kind_of(each.benchmark).prepares_early(each.benchmark)], {})
        alpha, found = _alpha_of_each_measured(cases, ready, rate), list[CaseResult]()
        batches: dict[object, list[Case]] = {}
        for case in cases:
            batches.setdefault(kind_of(case.benchmark).batch(case), []).append(case)
        for batch in batches.values():
            results = self.check_suite(batch[0], alpha, (1, 1)) if batch[0].benchmark.row.may_be_suite else None
            wanted = [case for case in batch if is_selected(case, self.project.options.select)]
            found += self._check(wanted, alpha, ready, {}) if results is None else results
        position = {case.name: place for place, case in enumerate(cases)}
        return sorted(found, key=lambda each: position[each.suite or each.name])

    def check_suite(self, suite: Case, alpha: float, shard: tuple[int, int]) -> list[CaseResult] | None:
        """Checks the cases found in a declared one, which split its share of the rate. None if it is no suite."""
        from perfgate.lineup.discovery import discover_suite

        discovery = _attempt(discover_suite, self.chooser, suite, shard)
        if isinstance(discovery, SideError) and self.chooser.sides.stop_hiding(suite, discovery):
            return self.check_suite(suite, alpha, shard)
        if isinstance(discovery, Exception):
            return [self._error(suite, discovery)]
        if discovery is None:
            kind = kind_of(suite.benchmark)
            return list(self._check([suite], alpha, {}, {})) if kind.divides_among_shards(suite.benchmark) else None
        faults = [fault for each in discovery.tried.values() for fault in (each.head_fault, each.base_fault) if fault]
        if any(self.chooser.sides.stop_hiding(suite, fault) for fault in faults):
            return self.check_suite(suite, alpha, shard)
        self.discoveries.append(discovery)
        cases, ready = list(discovery.cases), self._prepare(discovery.cases, discovery.tried)
        alpha = _alpha_of_each_measured(cases, ready, alpha * chances_to_err(suite.rules))
        found = {each.name: each for each in self._check(cases, alpha, ready, discovery.tried)}
        return [found[case.name] for case in cases]

    def _note(self, result: CaseResult) -> CaseResult:
        if result.name not in self.decided:
            self._listener.decided(result)
        self.decided[result.name] = result
        return result

    def _prepare(self, cases: Sequence[Case], tried: Mapping[str, Tried]) -> Ready:
        """Lines cases up before any is run, to learn which are identical."""
        ready: Ready = {}
        for case in cases:
            if isinstance(lineup := _attempt(self.chooser.line_up, case, {}, tried.get(case.name, UNTRIED)), Lineup):
                ready[case.name] = lineup, self.chooser.sides.builds_run
        return ready

    def _check(self, cases: list[Case], alpha: float, ready: Ready, tried: Mapping[str, Tried]) -> Iterator[CaseResult]:
        """Lines up and runs a batch of cases. One whose base or anchor fails is lined up again without that side."""
        chooser, project, faults = self.chooser, self.project, {case.name: dict[Role, SideError]() for case in cases}

        def line_up(case: Case) -> Lineup | Exception:
            lineup, builds_run = ready.get(case.name, (None, 0))
            if lineup and builds_run == chooser.sides.builds_run:
                return lineup
            return _attempt(chooser.line_up, case, faults[case.name], tried.get(case.name, UNTRIED))

        while cases:
            lineups = [line_up(case) for case in cases]
            runnable = [each for each in lineups if isinstance(each, Lineup)]
            outcomes = run_trials(runnable, alpha, project.options, project.scratch, lambda t: self._note(t.result()))
            trials, again = iter(outcomes), []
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
                    if project.options.explain and result.verdict == "fail":
                        assert isinstance(lineup, Lineup) and isinstance(trial, Trial)
                        self.failures[case.name] = lineup, trial
                    yield self._note(replace(result, machine=machine_of(case)))
                elif not (case.branch and isinstance(result, RejectedInputsError)):  # The declared case reports that.
                    yield self._note(self._error(case, result))
            cases, ready = again, {}

    def _error(self, case: Case, error: Exception) -> CaseResult:
        message = explain(error) + self.chooser.sides.advice(case.benchmark, str(error))
        return replace(_failed(case, message), machine=machine_of(case))


def _alpha_of_each_measured(cases: Sequence[Case], ready: Ready, rate: float) -> float:
    rules = (r for case in cases for r in (ready[case.name][0].measured_rules if case.name in ready else case.rules))
    return rate / max(1, chances_to_err(rules))


def _patterns_of_nothing(
    project: Project, discoveries: Sequence[Discovery], found: Sequence[CaseResult]
) -> Iterator[str]:
    """Gives an error for each pattern of `-k` that could only have matched a discovered case, and did not."""
    known = [*project.config.cases, *(case for each in discoveries for case in each.listed)]
    listed = {each.summary.name for each in discoveries}
    for pattern in (each for each in project.options.select if not any(is_selected(case, [each]) for case in known)):
        unlisted = {case.name for case in project.config.select([pattern])} - listed
        # Such a suite is another shard's, or has its own error.
        if not (unlisted and (project.options.shard or unlisted & {each.name for each in found})):
            yield selects_nothing(pattern, (case.name for case in known))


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
    recorded = recorded_head(case.sizes, head.fingerprint if head else None, series.samples, series.live)
    return replace(result, recipe=project.recipe_of(case.benchmark_name), recorded=recorded)
