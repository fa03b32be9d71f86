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
from perfgate.kinds.installation import are_identical
from perfgate.lineup.checkouts import Checkouts
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.runnable import probed_cases
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import CaseResult
from perfgate.run.side import AbsentError, Side, reason_of
from perfgate.trials import run_trials

State = Literal["good", "bad", "skip"]
STATE_OF: dict[str, State] = {"pass": "good", "fail": "bad"}  # By verdict.
MORE_TIME_WHEN_CLOSE = 4


@dataclass(frozen=True)
class Bisection:
    """The outcome of a search."""

    candidates: list[str]  # One commit, several if the answer is a range, or none if nothing regressed.
    results: list[CaseResult]  # Across the step that was found, or else from end to end.


def bisect(project: Project, good_ref: str, bad_ref: str, report_step: Callable[[str], None]) -> Bisection:
    commits = [commit.id for commit in line_between(project.repository, good_ref, bad_ref)]
    if len(commits) < 2:
        raise PerfgateError(f"'{good_ref}' is not an ancestor of '{bad_ref}'. Give the older, good commit first")
    good, bad = commits[0], commits[-1]
    checkouts = Checkouts(project, bad)
    listed = probed_cases(project, project.runnable_cases("Bisect"), lambda case: checkouts.ends(case, good))
    listed.sort(key=lambda probed: probed.ran_the_same)  # One failure is enough, so the likely ones go first.
    unlikely = {case.name for case, ran_the_same in listed if ran_the_same}
    cases = [case.keeping(lambda rule: rule.limit == "max_regression") for case, _ in listed]
    # The error rate is for the whole search.
    alpha = alpha_of_each(cases, project.config.false_alarm_rate) / (math.log2(len(commits) - 1) + 2)
    passed = []
    for _, batch in groupby(cases, lambda case: (case.suite or case.name, case.name in unlikely)):
        for case, whole in _compare(checkouts, list(batch), good, bad, alpha):
            if isinstance(whole, AbsentError):
                report_step(f"{case.name} is left out, as {good[:7]} does not run it")
            elif isinstance(whole, Exception):
                raise whole
            elif whole.result().verdict == "fail":
                return _narrow(checkouts, case, alpha, commits, whole.result(), report_step)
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


def _narrow(
    checkouts: Checkouts, case: Case, alpha: float, line: list[str], whole: CaseResult, report: Callable[[str], None]
) -> Bisection:
    """Searches a line of commits, over the `whole` of which a case has failed."""
    failed = {check.name for check in whole.checks if check.verdict == "fail"} | {"latency"}
    case = case.keeping(lambda rule: rule.name in failed)
    states: dict[str, State] = {line[0]: "good", line[-1]: "bad"}

    def compare(older: str, newer: str) -> CaseResult:
        ((_, trial),) = _compare(checkouts, [case], older, newer, alpha)
        if isinstance(trial, Exception):
            raise trial
        return trial.result()

    def judge(commit: str) -> tuple[State, str]:
        try:
            identity = checkouts.identity(case, commit)
            for known, state in states.items():
                if state != "skip" and identity == checkouts.identity(case, known):
                    return state, f"identical to {known[:7]}"
            result = compare(line[0], commit)
        except PerfgateError as error:
            return "skip", first_line(reason_of(error))
        worst = next(check for check in result.checks if check.verdict == result.verdict)
        return STATE_OF.get(result.verdict, "skip"), worst.message

    left = line  # From the last good commit to the first bad one.
    while untried := [commit for commit in left if commit not in states]:
        commit = untried[len(untried) // 2]
        states[commit], why = judge(commit)
        title = checkouts.project.repository.text("log", "-1", "--format=%h %s", commit)
        report(f"{states[commit]:4}  {title}  ({why})")
        if states[commit] == "good":
            left = left[left.index(commit) :]
        elif states[commit] == "bad":
            left = left[: left.index(commit) + 1]
    return Bisection(left[1:], [whole if left == line else compare(left[0], left[-1])])
