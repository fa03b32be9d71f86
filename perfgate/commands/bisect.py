"""Finds the first commit that is over budget against a good one, by paired runs."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from perfgate.config.case import Case
from perfgate.errors import PerfgateError, first_line
from perfgate.git.line import line_between
from perfgate.judge.case import alpha_of_each
from perfgate.judge.trial import Trial
from perfgate.kinds.dependencies import are_identical
from perfgate.lineup.checkouts import Checkouts
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.runnable import probed_cases
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import CaseResult
from perfgate.run.side import AbsentError, Side, reason_of
from perfgate.trials import run_trials

State = Literal["good", "bad", "skip"]
MORE_TIME_WHEN_CLOSE = 4


@dataclass(frozen=True)
class Bisection:
    """The outcome of a search."""

    candidates: list[str]  # One commit, several if the answer is a range, or none if nothing regressed.
    results: list[CaseResult]  # Across the step that was found, or else from end to end.


def bisect(project: Project, good_ref: str, bad_ref: str, report_step: Callable[[str], None]) -> Bisection:
    line = line_between(project.repository, good_ref, bad_ref)
    good, *commits = (commit.id for commit in line)
    if not commits:
        raise PerfgateError(f"'{good_ref}' is not an ancestor of '{bad_ref}'. Give the older, good commit first")
    checkouts = Checkouts(project, commits[-1])
    listed = probed_cases(project, project.runnable_cases("Bisect"), lambda case: checkouts.ends(case, good))
    listed.sort(key=lambda probed: probed.ran_the_same)  # One failure is enough, so the likely ones go first.
    unlikely = {case.name for case, ran_the_same in listed if ran_the_same}
    cases = [case.keeping(lambda rule: rule.limit == "max_regression") for case, _ in listed]
    # The error rate is for the whole search.
    alpha = alpha_of_each(cases, project.config.false_alarm_rate) / (math.log2(len(commits)) + 2)
    passed = []
    for _, batch in groupby(cases, lambda case: (case.suite or case.name, case.name in unlikely)):
        for case, whole in _compare(checkouts, list(batch), good, commits[-1], alpha):
            if isinstance(whole, AbsentError):
                report_step(f"{case.name} is left out, as {good[:7]} does not run it")
            elif isinstance(whole, Exception):
                raise whole
            elif whole.result().verdict == "fail":
                return _Search(checkouts, case, alpha, report_step).narrow(good, commits, whole.result())
            else:
                passed.append(whole.result())
    if not passed:
        raise PerfgateError(f"'{good_ref}' runs none of these cases. Give a later commit that does")
    return Bisection([], passed)


def _compare(
    checkouts: Checkouts, cases: list[Case], older: str, newer: str, alpha: float
) -> Iterator[tuple[Case, Trial | Exception]]:
    """Runs two commits in pairs. The time limit is raised, which costs time only where the answer is close."""
    project = checkouts.project
    limit_us = MORE_TIME_WHEN_CLOSE * (project.options.time_limit_us or cases[0].benchmark.time_limit)
    options = replace(project.options, time_limit_us=limit_us)
    ways = {case.name: checkouts.pairings(case, older, newer) for case in cases}
    outcomes: dict[str, Trial | Exception] = {}
    left = cases
    while lineups := [_lineup(case, sides) for case in left if (sides := next(ways[case.name], None))]:
        trials = run_trials(lineups, alpha, options, project.scratch)
        outcomes |= {lineup.case.name: trial for lineup, trial in zip(lineups, trials, strict=True)}
        left = [case for case in cases if isinstance(outcomes[case.name], Exception)]
    return ((case, outcomes[case.name]) for case in cases)


def _lineup(case: Case, sides: dict[Role, Side]) -> Lineup:
    return Lineup(case, "identical") if are_identical(*sides.values()) else Lineup(case, "paired", sides)


class _Search:
    """A binary search of the commits for one case."""

    def __init__(self, checkouts: Checkouts, case: Case, alpha: float, report_step: Callable[[str], None]) -> None:
        self.checkouts = checkouts
        self.case, self.alpha, self.report_step = case, alpha, report_step
        self.states: dict[str, State] = {}

    def narrow(self, good: str, commits: list[str], whole: CaseResult) -> Bisection:
        failed = {check.name for check in whole.checks if check.verdict == "fail"} | {"latency"}
        self.case = self.case.keeping(lambda rule: rule.name in failed)
        self.states = {good: "good", commits[-1]: "bad"}
        line, low, high = [good, *commits], 0, len(commits)
        while untried := [i for i in range(low + 1, high) if line[i] not in self.states]:
            index = untried[len(untried) // 2]
            state, why = self._judge(good, line[index])
            self.states[line[index]] = state
            title = self.checkouts.project.repository.text("log", "-1", "--format=%h %s", line[index])
            self.report_step(f"{state:4}  {title}  ({why})")
            low, high = (index, high) if state == "good" else (low, index) if state == "bad" else (low, high)
        step = whole if (low, high) == (0, len(commits)) else self.compare(line[low], line[high])
        return Bisection(line[low + 1 : high + 1], [step])

    def _judge(self, good: str, commit: str) -> tuple[State, str]:
        try:
            identity = self.checkouts.identity(self.case, commit)
            for known, state in self.states.items():
                if state != "skip" and identity == self.checkouts.identity(self.case, known):
                    return state, f"identical to {known[:7]}"
            result = self.compare(good, commit)
        except PerfgateError as error:
            return "skip", first_line(reason_of(error))
        worst = next(check for check in result.checks if check.verdict == result.verdict)
        return ("good" if result.verdict == "pass" else "bad" if result.verdict == "fail" else "skip", worst.message)

    def compare(self, older: str, newer: str) -> CaseResult:
        ((_, trial),) = _compare(self.checkouts, [self.case], older, newer, self.alpha)
        if isinstance(trial, Exception):
            raise trial
        return trial.result()
