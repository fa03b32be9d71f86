"""The looser checks that every timed case has, for work that its median run does not show."""

import math
from dataclasses import replace
from functools import partial

from perfgate.config.case import Case
from perfgate.config.rules import MeasureRule, Rule
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.measure_checks import gives, typical, typical_change
from perfgate.measures import ERRORS, FIRST_CALL, FIRST_ITEM, LATENCY, MEAN, MEMORY, MEMORY_GROWTH, OWN_CALL, of_request
from perfgate.stats.intervals import Risk

MIN_BUDGET = 0.25
STATED_SHARE = 0.85  # Of a case's false-alarm rate. Its backstops divide the rest.
SKIPPING_RATIO = 10  # Of a first call to the later ones.
CACHED_SPEED_UP = 5
MIN_FIRST_CALL_US = 100  # Cold caches alone can cost this much.
SUSPECT_GAIN = 1.3  # By which a first call's ratio to the later ones may grow under `--faster`.
# The microseconds or bytes that a change must add for anyone to notice it.
NOTICEABLE = {
    MEAN.name: -math.inf,
    OWN_CALL.name: 10,
    FIRST_CALL.name: 10_000,
    FIRST_ITEM.name: 10_000,
    MEMORY_GROWTH.name: 1000,
}


def _later_calls_skip_the_work(head: Series, base: Series) -> bool:
    """Whether they do so at the base already, as when an input is used up, or whether the head has added a cache."""
    is_used_up = typical(base, FIRST_CALL) > SKIPPING_RATIO * typical(base, LATENCY)
    is_cached = typical(head, FIRST_CALL) > SKIPPING_RATIO * typical(head, LATENCY)
    is_cached &= CACHED_SPEED_UP * typical(head, LATENCY) < typical(base, LATENCY)
    least_us = MIN_FIRST_CALL_US * (10 if base.samples[0].is_forked else 1)  # A fork copies each page that it touches.
    return (is_used_up or is_cached) and typical(base, FIRST_CALL) > least_us


def _only_later_calls_gain(head: Series, base: Series) -> bool:
    """Whether a first call that was mostly the work itself now stands out more from the later ones."""
    was, now = (typical(side, FIRST_CALL) / typical(side, LATENCY) for side in (base, head))
    return was < CACHED_SPEED_UP and now > SUSPECT_GAIN * was and typical(base, FIRST_CALL) > MIN_FIRST_CALL_US


def _applies(rule: MeasureRule, head: Series, base: Series) -> bool:
    measure = rule.measure
    if rule.value < 0:
        return _only_later_calls_gain(head, base) or _later_calls_skip_the_work(head, base)
    # Any part of a server's work may be cached, so its first requests always count.
    if measure is FIRST_CALL and not gives(head, ERRORS):
        return _later_calls_skip_the_work(head, base)
    return typical(head, measure) - typical(base, measure) > NOTICEABLE[measure.name]


def with_backstops(case: Case) -> Case:
    """Adds the rules. A budget in the config for the same measure replaces one."""
    budget = max(MIN_BUDGET, 2 * case.latency_budget)
    stated = {rule.name for rule in case.rules}
    first_items = dict.fromkeys(of_request(FIRST_ITEM, measure.request) for measure in case.measures)
    leaks = [MEMORY_GROWTH] if MEMORY in case.measures and MEMORY_GROWTH not in case.measures else []
    # A gain must not come from a cache that only repeats can use.
    own = {MEMORY_GROWTH: MIN_BUDGET, FIRST_CALL: case.latency_budget if case.needs_a_gain else budget}
    backstop = partial(MeasureRule, limit="max_regression", line=case.rules[0].line, is_backstop=True)
    unstated = [each for each in (MEAN, FIRST_CALL, OWN_CALL, *first_items, *leaks) if each.label not in stated]
    rules = (backstop(measure=measure, value=own.get(measure, budget)) for measure in unstated)
    return replace(case, rules=(*case.rules, *rules))


def risk_of(rule: Rule, case: Case, stated: Risk) -> Risk:
    if not rule.is_backstop or stated.is_only_look:
        return stated
    backstops = sum(other.is_backstop for other in case.rules)
    return stated.split(backstops * STATED_SHARE / (1 - STATED_SHARE))


def is_raised(rule: Rule, evidence: Evidence) -> bool:
    """Whether a backstop applies, and most pairs read over its budget. One stall of the machine would move a mean."""
    head = evidence.head
    base = evidence.timed_base
    if not (rule.is_backstop and isinstance(rule, MeasureRule) and base and head.samples):
        return False
    if not (gives(head, rule.measure) and gives(base, rule.measure) and _applies(rule, head, base)):
        return False
    return typical_change(head, base, rule.measure) > rule.value
