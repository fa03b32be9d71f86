"""Tries the gate on this machine, where the right answer is known."""

import math
import time
from collections import Counter
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from perfgate.config.load import Case
from perfgate.errors import PerfgateError
from perfgate.judge.case import Terms, alpha_of_each
from perfgate.judge.evidence import Evidence, Series, log_ratios
from perfgate.judge.metric_checks import reading_of
from perfgate.pipeline.measure import measure
from perfgate.prepare.project import Project
from perfgate.prepare.sides import requirements_in
from perfgate.result import Verdict
from perfgate.run.side import Side
from perfgate.stats.intervals import MISS_RATE
from perfgate.stats.sensitivity import resolvable

QUICK_PAIRS = 10
LEAST_BUDGET = 0.02  # Rebuilding a model can move its weights in memory, and its time by about half this.


@dataclass(frozen=True)
class Calibration:
    case: str
    trials: int
    false_alarms: int
    inconclusive: int
    planted: float
    caught: int
    budget: float
    seconds_to_verdict: float
    pair_sd: float
    time_limit_s: float
    smallest_slowdown: float  # Beyond the budget.
    recommended_budgets: dict[str, float]
    recommended_noise: float


def calibrate(project: Project, trials: int, slowdown: float | None) -> list[Calibration]:
    selected = project.config.select(project.options.select)
    alpha = alpha_of_each(selected, project.config.false_alarm_rate)
    runnable = [case for case in selected if not case.benchmark.traces]
    if not runnable:
        raise PerfgateError("recorded traces cannot be run again. Calibrate a benchmark with `model` or `command`")
    return [_calibrate_case(project, case, alpha, trials, slowdown) for case in runnable]


def _calibrate_case(project: Project, case: Case, alpha: float, trials: int, slowdown: float | None) -> Calibration:
    rules = tuple(rule for rule in case.rules if rule.limit == "max_regression")
    terms, budget = Terms(replace(case, rules=rules), alpha), rules[0].value
    planted = slowdown or max(2 * budget, LEAST_BUDGET)
    wanted = requirements_in(project.tree, case.benchmark, case.benchmark.requirements)
    side = project.workshop.side(
        "head", project.tree, case, project.options.python, None if wanted and wanted.met_here() else wanted
    )
    unchanged, slowed, pairs, seconds = Counter[Verdict](), Counter[Verdict](), [], 0.0
    for _ in range(trials):
        started = time.monotonic()
        verdict, head, base = _trial(project, terms, side)
        seconds += time.monotonic() - started
        unchanged[verdict] += 1
        pairs.append((head, base))
        slowed[_trial(project, terms, replace(side, stretch=planted))[0]] += 1

    def pair_sd(metric: str) -> float:
        read = reading_of(metric)
        return stdev(value for head, base in pairs for value in log_ratios(head, base, read, read))

    limit_s = (project.options.time_limit_us or case.benchmark.time_limit) / 1e6
    pairs_in_limit = int(limit_s * sum(len(head.samples) for head, _ in pairs) / seconds)
    metrics = [rule.subject for rule in rules if isinstance(rule.subject, str)]
    return Calibration(
        case=case.name,
        trials=trials,
        false_alarms=unchanged["fail"],
        inconclusive=unchanged["inconclusive"],
        planted=planted,
        caught=slowed["fail"],
        budget=budget,
        seconds_to_verdict=seconds / trials,
        pair_sd=pair_sd("latency"),
        time_limit_s=limit_s,
        smallest_slowdown=resolvable(pair_sd("latency"), pairs_in_limit, alpha),
        recommended_budgets={name: _rounded_up(resolvable(pair_sd(name), QUICK_PAIRS, MISS_RATE)) for name in metrics},
        recommended_noise=_rounded_up(
            math.sqrt(2) * stdev(fmean(head.logs(reading_of("latency"))) for head, _ in pairs)
        ),
    )


def _trial(project: Project, terms: Terms, side: Side) -> tuple[Verdict, Series, Series]:
    head, base = Series(), Series()
    live = [(side, head), (replace(side, label="base", stretch=0.0), base)]
    result = measure(terms, Evidence(head, base), live, project.bench, project.options)
    if result.verdict == "error":
        raise PerfgateError(next(check.message for check in result.checks if check.verdict == "error"))
    return result.verdict, head, base


def _rounded_up(fraction: float) -> float:
    return max(LEAST_BUDGET, math.ceil(fraction * 100) / 100)
