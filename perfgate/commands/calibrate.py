"""Tries the gate on this machine, where the right answer is known."""

import math
import time
from collections import Counter
from dataclasses import replace
from statistics import fmean, stdev

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.judge.case import alpha_of_each
from perfgate.judge.evidence import Series, log_ratios
from perfgate.judge.measure_checks import reading_of
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.runnable import probed_cases
from perfgate.lineup.sides import Sides
from perfgate.measures import LATENCY, Measure
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.result import Verdict
from perfgate.run.side import Side
from perfgate.stats.intervals import MISS_RATE, resolvable
from perfgate.trials import run_trial
from perfgate.units import percent

QUICK_PAIRS = 9
MIN_BUDGET = 0.02  # Rebuilding a model can move its weights in memory, and its time by about half this.


def calibrate(project: Project, trials: int, slowdown: float | None) -> list[str]:
    """Gives a paragraph of findings and advice for each case."""
    sides = Sides(project)
    selected = project.config.select(project.options.select)
    runnable = project.runnable_cases("Calibrate")
    listed = probed_cases(project, runnable, lambda case: {Role.HEAD: sides.of_the_head(case)})
    cases = [case for case, _ in listed if case.is_timed]
    if not cases:
        raise PerfgateError("only a case with a latency can be calibrated. Select another with -k")
    alpha = alpha_of_each([*cases, *(c for c in selected if c not in runnable)], project.config.false_alarm_rate)
    return [_calibrate_case(project, sides.of_the_head(case), case, alpha, trials, slowdown) for case in cases]


def _calibrate_case(project: Project, side: Side, case: Case, alpha: float, trials: int, slowdown: float | None) -> str:
    case = case.keeping(lambda rule: rule.limit == "max_regression" and not rule.is_exact)
    budget = case.latency_budget
    planted = slowdown or max(2 * budget, MIN_BUDGET)
    unchanged, slowed, pairs, seconds = Counter[Verdict](), Counter[Verdict](), [], 0.0
    for _ in range(trials):
        started = time.monotonic()
        verdict, head, base = _trial(project, case, alpha, side)
        seconds += time.monotonic() - started
        unchanged[verdict] += 1
        pairs.append((head, base))
        slowed[_trial(project, case, alpha, replace(side, slowdown=planted))[0]] += 1

    def pair_sd(measure: Measure) -> float:
        read = reading_of(measure)
        return stdev(value for head, base in pairs for value in log_ratios(head, base, read, read))

    limit_s = (project.options.time_limit_us or case.benchmark.time_limit) / 1e6
    pairs_in_limit = int(limit_s * sum(len(head.samples) for head, _ in pairs) / seconds)
    smallest = resolvable(pair_sd(LATENCY), pairs_in_limit, alpha)
    tightest = {each.name: _rounded_up(resolvable(pair_sd(each), QUICK_PAIRS, MISS_RATE)) for each in case.measures}
    budgets = ", ".join(f"{name}: {{max_regression: {percent(size)}}}" for name, size in tightest.items())
    noise = _rounded_up(math.sqrt(2) * stdev(fmean(head.logs(reading_of(LATENCY))) for head, _ in pairs))
    return f"""{case.name}
  unchanged          {unchanged["fail"]} false alarms and {unchanged["inconclusive"]} inconclusive in {trials} trials \
at a {percent(budget)} budget, {seconds / trials:.1f} s each
  planted +{percent(planted):9} caught {slowed["fail"]} of {trials} times
  one pair varies by {pair_sd(LATENCY):.2%} (sd), so within {limit_s:g} s it should see a slowdown of \
{smallest:.1%} beyond the budget
  tightest budgets that an unchanged model passes quickly:
    budgets: {{{budgets}}}
  for stored timings, if every job runs on this very machine:
    noise: {percent(noise)}
  On shared runners keep at least 15%: jobs differ by more than trials within one job."""


def _trial(project: Project, case: Case, alpha: float, side: Side) -> tuple[Verdict, Series, Series]:
    lineup = Lineup.of_pair(case, side, replace(side, role=Role.BASE, slowdown=0.0))
    trial = run_trial(lineup, alpha, project.options, project.scratch)
    result, series = trial.result(), trial.evidence.series
    if result.verdict == "error":
        raise PerfgateError(next(check.message for check in result.checks if check.verdict == "error"))
    return result.verdict, series[Role.HEAD], series[Role.BASE]


def _rounded_up(fraction: float) -> float:
    return max(MIN_BUDGET, math.ceil(fraction * 100) / 100)
