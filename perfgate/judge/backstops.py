"""The looser checks that every timed case has, for work that its median run does not show."""

from collections.abc import Callable
from dataclasses import replace

from perfgate.config.case import Case
from perfgate.config.rules import MeasureRule, Rule
from perfgate.judge.evidence import Evidence, Series, typical_change
from perfgate.judge.measure_checks import gives, reading_of
from perfgate.measures import FIRST_CALL, LATENCY, MEAN, OWN_CALL, Measure
from perfgate.stats.intervals import Risk

MIN_BUDGET = 0.25
SHARE_OF_THE_RISK = 0.05  # For each of the three.
STATED_SHARE = 1 - 3 * SHARE_OF_THE_RISK
SKIPPING_RATIO = 10  # Of a first call to the later ones.
CACHED_SPEED_UP = 5
MIN_FIRST_CALL_US = 100  # Cold caches alone can cost this much.
MIN_OWN_CALL_US = 10


def _typical(series: Series, measure: Measure) -> float:
    return series.typical(reading_of(measure))


def _later_calls_skip_the_work(head: Series, base: Series) -> bool:
    """Whether they do so at the base already, as when an input is used up, or whether the head has added a cache."""
    is_used_up = _typical(base, FIRST_CALL) > SKIPPING_RATIO * _typical(base, LATENCY)
    is_cached = _typical(head, FIRST_CALL) > SKIPPING_RATIO * _typical(head, LATENCY)
    is_cached &= CACHED_SPEED_UP * _typical(head, LATENCY) < _typical(base, LATENCY)
    least_us = MIN_FIRST_CALL_US * (10 if base.samples[0].is_forked else 1)  # A fork copies each page that it touches.
    return (is_used_up or is_cached) and _typical(base, FIRST_CALL) > least_us


# When each applies, given the head and the base.
BACKSTOPS: dict[Measure, Callable[[Series, Series], bool]] = {
    MEAN: lambda head, base: True,
    FIRST_CALL: _later_calls_skip_the_work,
    OWN_CALL: lambda head, base: _typical(head, OWN_CALL) > MIN_OWN_CALL_US,
}


def with_backstops(case: Case) -> Case:
    """Adds the rules. A `mean` budget in the config replaces that one."""
    budget = max(MIN_BUDGET, 2 * case.latency_budget)
    stated = {rule.name for rule in case.rules}
    rules = (
        MeasureRule(measure=measure, limit="max_regression", value=budget, line=case.rules[0].line, is_backstop=True)
        for measure in BACKSTOPS
        if measure.name not in stated
    )
    return replace(case, rules=(*case.rules, *rules))


def risk_of(rule: Rule, stated: Risk) -> Risk:
    return stated.split(STATED_SHARE / SHARE_OF_THE_RISK) if rule.is_backstop and not stated.is_only_look else stated


def is_raised(rule: Rule, evidence: Evidence) -> bool:
    """Whether a backstop applies, and most pairs read over its budget. One stall of the machine would move a mean."""
    head = evidence.head
    base = evidence.timed_base
    if not (rule.is_backstop and isinstance(rule, MeasureRule) and base and head.samples):
        return False
    if not (gives(head, rule.measure) and gives(base, rule.measure) and BACKSTOPS[rule.measure](head, base)):
        return False
    read = reading_of(rule.measure)
    return typical_change(head, base, read) > rule.value
