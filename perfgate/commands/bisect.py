"""Finds the first commit that is over budget against a good one, by paired runs."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from perfgate.errors import PerfgateError
from perfgate.judge.case import Terms, alpha_of_each
from perfgate.judge.evidence import Evidence, Series
from perfgate.pipeline.measure import measure
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.result import CaseResult
from perfgate.run.side import Side

State = Literal["good", "bad", "skip"]
MORE_TIME_WHEN_CLOSE = 4


@dataclass(frozen=True)
class Bisection:
    candidates: list[str]  # One commit, several if the answer is a range, or none if nothing regressed.
    results: list[CaseResult]  # Across the step that was found, or else from end to end.


def bisect(project: Project, good_ref: str, bad_ref: str, say: Callable[[str], None]) -> Bisection:
    good, commits = _history(project, good_ref, bad_ref)
    cases = [
        replace(case, rules=tuple(rule for rule in case.rules if rule.limit == "max_regression"))
        for case in project.config.select(project.options.select)
        if not case.benchmark.traces
    ]
    if not cases:
        raise PerfgateError("recorded traces cannot be run again. Bisect a benchmark with `model` or `command`")
    # The error rate is for the whole search.
    alpha = alpha_of_each(cases, project.config.false_alarm_rate) / (math.log2(len(commits)) + 2)
    passed = []
    for case in cases:
        search = _Search(project, Terms(case, alpha), say)
        whole = search.compare(good, commits[-1])
        if whole.verdict == "fail":
            return search.narrow(good, commits, whole)
        passed.append(whole)
    return Bisection([], passed)


def _history(project: Project, good_ref: str, bad_ref: str) -> tuple[str, list[str]]:
    repository = project.repository
    good, bad = repository.commit(good_ref), repository.commit(bad_ref)
    if good is None or bad is None:
        missing = bad_ref if good else good_ref
        raise PerfgateError(f"there is no commit '{missing}' here. In a shallow clone, run `git fetch --unshallow`")
    if good == bad or repository.maybe("merge-base", "--is-ancestor", good, bad) is None:
        raise PerfgateError(f"'{good_ref}' is not an ancestor of '{bad_ref}'. Give the older, good commit first")
    after_good = set(repository.text("rev-list", "--ancestry-path", f"{good}..{bad}").split())
    line = repository.text("rev-list", "--first-parent", "--reverse", f"{good}..{bad}").split()
    return good, [commit for commit in line if commit in after_good]


class _Search:
    def __init__(self, project: Project, terms: Terms, say: Callable[[str], None]) -> None:
        self.project, self.terms, self.say = project, terms, say
        self.sides: dict[str, Side] = {}
        self.states: dict[str, State] = {}

    def narrow(self, good: str, commits: list[str], whole: CaseResult) -> Bisection:
        failed = {check.name for check in whole.checks if check.verdict == "fail"} | {"latency"}
        rules = tuple(rule for rule in self.terms.case.rules if rule.name in failed)
        self.terms = replace(self.terms, case=replace(self.terms.case, rules=rules))
        self.states = {good: "good", commits[-1]: "bad"}
        line, low, high = [good, *commits], 0, len(commits)
        while untried := [i for i in range(low + 1, high) if line[i] not in self.states]:
            index = untried[len(untried) // 2]
            state, why = self._judge(good, line[index])
            self.states[line[index]] = state
            self.say(f"{state:4}  {self.project.repository.text('log', '-1', '--format=%h %s', line[index])}  ({why})")
            low, high = (index, high) if state == "good" else (low, index) if state == "bad" else (low, high)
        step = whole if (low, high) == (0, len(commits)) else self.compare(line[low], line[high])
        return Bisection(line[low + 1 : high + 1], [step])

    def _judge(self, good: str, commit: str) -> tuple[State, str]:
        try:
            side = self._side(commit)
            for known, state in self.states.items():
                if known in self.sides and side.cannot_differ_from(self.sides[known]):
                    return state, f"identical to {known[:7]}"
            result = self.compare(good, commit)
        except PerfgateError as error:
            return "skip", str(error).splitlines()[0].removeprefix("at the head, ")
        worst = next(check for check in result.checks if check.verdict == result.verdict)
        return ("good" if result.verdict == "pass" else "bad" if result.verdict == "fail" else "skip", worst.message)

    def compare(self, older: str, newer: str) -> CaseResult:
        """Sampling stops as soon as the answer is clear, so the longer limit costs only where it is close."""
        head, base = self._side(newer), replace(self._side(older), label="base")
        evidence, options = (
            Evidence(Series(), Series(), identical=head.cannot_differ_from(base)),
            self.project.options,
        )
        assert evidence.base
        limit_us = MORE_TIME_WHEN_CLOSE * (options.time_limit_us or self.terms.case.benchmark.time_limit)
        live = [] if evidence.identical else [(head, evidence.head), (base, evidence.base)]
        return measure(self.terms, evidence, live, self.project.bench, replace(options, time_limit_us=limit_us))

    def _side(self, commit: str) -> Side:
        if commit not in self.sides:
            case, reference = self.terms.case, Reference(self.project, commit)
            own = reference.counterpart(case) or case
            wanted = reference.requirements(own, case)
            wanted = None if wanted and wanted.met_here() else wanted
            self.sides[commit] = self.project.workshop.side(
                "head", reference.tree, own, self.project.options.python, wanted
            )
        return self.sides[commit]
