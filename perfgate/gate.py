"""One check of the working tree: makes each case's sides, probes them, plans, measures and judges."""

import dataclasses
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from more_itertools import map_reduce
from msgspec.structs import replace

from perfgate.baselines.revise import recorded_head
from perfgate.config.case import Case
from perfgate.config.rules import Rule
from perfgate.config.selection import is_selected, selects_nothing
from perfgate.errors import FAILURES, PerfgateError, attempt, explain
from perfgate.git.base import default_ref, find_base
from perfgate.git.repository import Repository
from perfgate.git.trees import Tree
from perfgate.judge.case import alpha_of_each, chances_to_err, failed, with_absolute_checks_of
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.kinds import kind_of
from perfgate.lineup.discovery import discover
from perfgate.lineup.heading import about_the_base, heading, loosened_since
from perfgate.lineup.lineup import Facts, Lineup
from perfgate.lineup.plan import Planner
from perfgate.lineup.stored import machine_of
from perfgate.lineup.suites import Discovery, Shard
from perfgate.lineup.version import Version
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import CaseResult, Result, worst
from perfgate.run.side import AbsentError, RejectedInputsError, SideError
from perfgate.trials import run_trial, run_trials

WHOLE = (1, 1)
SCREENED_TO_AFFECTED = 0.25  # The ratio of their shares of a suite's false-alarm rate.


def run_gate(
    project: Project,
    on_verdict: Callable[[CaseResult], None] = lambda _: None,
    on_stop: Callable[[Result], None] = lambda _: None,
) -> Result:
    """Runs a check. If it ends early, `on_stop` gets all that it had decided."""
    started = time.monotonic()
    options = project.options
    selected = project.config.select(options.select)
    shard = options.shard or WHOLE
    divided = [case for case in selected if kind_of(case.benchmark).divides_among_shards(case.benchmark)]
    whole = [case for case in selected if case.name not in {suite.name for suite in divided}][shard[0] - 1 :: shard[1]]
    result = heading(project, selected)
    try:
        ref = options.baseline or default_ref(project.repository)
        commit = find_base(project.repository, ref, project.has_uncommitted_changes) if options.compares else None
        base = Version(project, commit) if commit else None
        _refuse_stale_submodules(project.tree, base.tree if base else project.tree)
    except (PerfgateError, OSError) as error:
        not_run = [_failed(case, "not run, as the base could not be prepared") for case in (*whole, *divided)]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)
    project.tree.listed()  # Before a build can add files, which would pass for edits.
    warnings = [*result.warnings, *(about_the_base(base, result.head_commit) if options.compares else ())]
    result = replace(result, baseline=ref, base_commit=commit, warnings=warnings)
    gate = _Gate(Planner(project, base), on_verdict)
    usual = alpha_of_each(selected, project.config.false_alarm_rate)
    try:
        # Each shard has the share of the rate that its checks declare, and splits it among those that it measures.
        gate.check_declared(whole, usual * chances_to_err(rule for case in whole for rule in case.rules))
        for case in divided:
            gate.check_batch([case], usual / shard[1], shard)
        if options.explain and gate.failures:
            gate.explain(base, time.monotonic() - started)
    except BaseException as stop:
        partial = gate.added_to(result, selected)
        on_stop(replace(partial, errors=[explain(stop)], seconds=time.monotonic() - started))
        raise
    result = gate.added_to(result, selected)
    loosened = [*(loosened_since(base) if base else ()), *result.loosened]
    errors = list(gate.patterns_of_nothing())
    return finish(replace(result, errors=errors, loosened=loosened, seconds=time.monotonic() - started))


class _Gate:
    """Checks batches of cases, and keeps their results, what it has found in suites, and the evidence of failures."""

    def __init__(self, planner: Planner, on_verdict: Callable[[CaseResult], None]) -> None:
        self._planner = planner
        self._project = planner.project
        self._on_verdict = on_verdict
        self._results: dict[str, CaseResult] = {}
        self._first_results: dict[str, CaseResult] = {}  # Of the cases that are compared twice.
        self._order: dict[str, int] = {}  # Of the cases that were found, by name.
        self._suites: list[Discovery] = []
        self.failures: dict[str, tuple[Lineup, Trial]] = {}  # By case, if they are to be explained.

    def check_declared(self, declared: list[Case], rate: float) -> None:
        cases = [variant for case in declared for variant in self._planner.variants(case)]
        alpha = rate / max(1, chances_to_err(rule for case in cases for rule in self._rules_to_measure(case)))
        for batch in map_reduce(cases, lambda case: kind_of(case.benchmark).batch(case)).values():
            self.check_batch(batch, alpha, WHOLE)

    def check_batch(self, batch: list[Case], alpha: float, shard: Shard) -> None:
        """Checks cases that are prepared together. If they are a suite, its cases split its share of the rate."""
        found = discover(self._planner, batch, shard)
        if self._planner.sides.maker.stop_hiding(batch[0].benchmark_name):
            found = discover(self._planner, batch, shard)
        if found.summary:
            self._suites.append(found)
            alpha = _weigh(found, alpha * chances_to_err(batch[0].rules))
        self._order |= {case.name: len(self._order) + number for number, case in enumerate(found.cases)}
        cases = found.cases
        while cases:
            cases = self._measure(cases, found.facts, alpha)

    def _rules_to_measure(self, case: Case) -> Sequence[Rule]:
        """Lists the rules that need a share of the false-alarm rate, as far as that is known before any case runs."""
        if kind_of(case.benchmark).prepares_early(case.benchmark):
            with suppress(*FAILURES):
                lineup = self._planner.line_up(case, Facts())
                return [rule for rule in lineup.case.rules if lineup.compares or not rule.is_relative]
        return case.rules

    def _measure(self, cases: list[Case], facts: dict[str, Facts], alpha: float) -> list[Case]:
        """Plans and measures cases. Returns those that need a second comparison, or whose base died after its probe."""
        lineups: dict[str, Lineup] = {}
        for case in cases:
            try:
                lineups[case.name] = self._planner.line_up(case, facts[case.name])
            except FAILURES as error:
                self._note_error(case, error)

        def note_verdict(trial: Trial) -> None:
            lineup = lineups[trial.criteria.case.name]
            if trial.verdict == "fail" or not (lineup.facts.also or lineup.case.name in self._first_results):
                self._note(lineup.described(trial.result()))

        again = []
        trials = run_trials(list(lineups.values()), alpha, self._project.options, self._project.scratch, note_verdict)
        for (name, lineup), trial in zip(lineups.items(), trials, strict=True):
            if isinstance(trial, SideError) and trial.role not in (Role.HEAD, *facts[name].faults):
                facts[name] = facts[name].with_fault(trial)
                again.append(lineup.case)
            elif isinstance(trial, Exception):
                self._note_error(lineup.case, trial)
            elif fault := attempt(FAILURES, self._note_trial, lineup, trial, alpha):
                self._note_error(lineup.case, fault)
            elif name not in self._results and (also := lineup.facts.also):
                facts[name] = also
                again.append(lineup.case)
        return again

    def _note_trial(self, lineup: Lineup, trial: Trial, alpha: float) -> None:
        case = lineup.case
        result = self._with_the_heads_own(lineup.described(trial.result()), lineup, trial, alpha)
        result = replace(result, recipe=self._project.recipe_of(case.benchmark_name), machine=machine_of(case))
        if lineup.facts.also and result.verdict != "fail":
            self._first_results[case.name] = result
            return
        first = self._first_results.get(case.name, result)
        self._note(first if worst([first.verdict, result.verdict]) == first.verdict else result)
        if self._project.options.explain and result.verdict == "fail":
            self.failures[case.name] = lineup, trial

    def _with_the_heads_own(self, result: CaseResult, lineup: Lineup, trial: Trial, alpha: float) -> CaseResult:
        """Adds the absolute checks and the recording, which are of the head as it is declared, on its own inputs."""
        options = self._project.options
        case = dataclasses.replace(lineup.case, has_all_cores=False)
        head = lineup.live.get(Role.HEAD)
        is_altered = lineup.case.has_all_cores or Role.HEAD in lineup.facts.versions
        if is_altered and not options.records and all(rule.is_relative for rule in case.rules):
            return result
        if head and (is_altered or trial.findings.inputs_from is not Role.HEAD):
            head = self._planner.sides.of_the_head(case)
            alone = Lineup(case, "new", {Role.HEAD: head}, history=lineup.history)
            trial = run_trial(alone, alpha, options, self._project.scratch)
            result = with_absolute_checks_of(trial.result(), result)
        series = trial.evidence.head
        recorded = recorded_head(case.sizes, head.fingerprint if head else None, series.samples, series.live)
        return replace(result, recorded=recorded)

    def _note_error(self, case: Case, error: Exception) -> None:
        if not (case.branch and isinstance(error, RejectedInputsError)):  # The declared case reports that.
            message = explain(error) + self._planner.sides.maker.advice(case)
            self._note(replace(_failed(case, message), machine=machine_of(case)))

    def _note(self, result: CaseResult) -> None:
        earlier = self._results.get(result.name)
        self._results[result.name] = result
        if earlier is None or earlier.verdict != result.verdict:
            self._on_verdict(result)

    def explain(self, base: Version | None, check_s: float) -> None:
        from perfgate.cause.explain import with_causes

        for result in with_causes(base, self._planner.sides, list(self._results.values()), self.failures, check_s):
            self._note(result)

    def added_to(self, result: Result, selected: Sequence[Case]) -> Result:
        """Adds what it has decided so far to a result, in the order of the config and of each suite."""
        position = {case.name: place for place, case in enumerate(selected)}

        def place_of(case: CaseResult) -> tuple[int, int]:
            return position[case.suite or case.variant_of or case.name], self._order[case.name]

        return replace(
            result,
            cases=sorted(self._results.values(), key=place_of),
            suites=[suite.summary for suite in self._suites if suite.summary],
            warnings=[*result.warnings, *(warning for suite in self._suites for warning in suite.warnings)],
            loosened=[text for suite in self._suites for text in suite.loosened],
        )

    def patterns_of_nothing(self) -> Iterator[str]:
        """Gives an error for each pattern of `-k` that could only have matched a discovered case, and did not."""
        config = self._project.config
        options = self._project.options
        known = [*config.cases, *(case for suite in self._suites for case in suite.listed)]
        listed = {suite.summary.name for suite in self._suites if suite.summary}
        for pattern in options.select:
            unlisted = {case.name for case in config.select([pattern])} - listed
            # Such a suite is another shard's, or has its own error.
            may_be_elsewhere = unlisted and (options.shard or not unlisted.isdisjoint(self._results))
            if not (may_be_elsewhere or any(is_selected(case, [pattern]) for case in known)):
                yield selects_nothing(pattern, (case.name for case in known))


def _refuse_stale_submodules(head: Tree, base: Tree) -> None:
    """Raises if a submodule that the change moves is still at the base's commit, as after switching branches."""
    for path in head.submodules if (head.root / ".gitmodules").exists() else ():
        before = base.tracked().get(path) if (head.root / path / ".git").exists() else None
        if before and before != head.tracked()[path] and Repository(head.root / path).commit("HEAD") == before.id:
            problem = f"this change moves the submodule {path}, but it is still checked out at the base's commit"
            raise PerfgateError(f"{problem}. Run `git submodule update`")


def _weigh(suite: Discovery, rate: float) -> float:
    """Splits a suite's false-alarm rate, mostly among the affected cases. Returns the share of each of their checks."""
    checks = Counter[bool]()
    for case in suite.cases:
        facts = suite.facts[case.name]
        is_new = isinstance(facts.faults.get(Role.BASE), AbsentError)
        checks[facts.is_affected] += chances_to_err(rule for rule in case.rules if not (is_new and rule.is_relative))
    weight = min(1, SCREENED_TO_AFFECTED * checks[True] / checks[False]) if checks[True] and checks[False] else 1
    for name, facts in suite.facts.items():
        suite.facts[name] = facts if facts.is_affected else dataclasses.replace(facts, weight=weight)
    return rate / max(1, checks[True] + weight * checks[False])


def _failed(case: Case, message: str) -> CaseResult:
    return failed(case, message, "paired" if kind_of(case.benchmark).can_run else "stored")
