"""Checks on the whole model, such as its latency."""

import math
from dataclasses import replace
from functools import cache
from statistics import fmean

import numpy as np
from msgspec import structs

from perfgate import units
from perfgate.config.rules import MeasureRule, Rule
from perfgate.judge.decision import (
    SIZE_PRECISION,
    Judged,
    decide,
    describe,
    limit_with,
    measured,
    not_compared,
    size_to_approve,
    unmeasured,
    what_would_settle,
)
from perfgate.judge.evidence import Evidence, Reading, Series, fraction, level, ratio, uncertainty
from perfgate.measures import ABOUT_RUN_TIME, CPU_TIME, ERRORS, FIRST_ITEM, LATENCY, PER_ITEM, Measure
from perfgate.normalize.sample import CACHED
from perfgate.stats.intervals import MISS_RATE, Interval, Risk

# A change that is surely smaller than this counts as adding nothing to drift that is already there.
NEGLIGIBLE_STEP = 0.005
# Past this many times its limit, drift fails unless the change is shown to add nothing. Steps too small to
# measure one by one would otherwise add up for ever.
MAX_INHERITED_DRIFT = 2
SCREEN_SHARE = 0.5  # Of the budget. A screen that reads more leads to the full test.
UNAFFECTED = "unaffected: it ran no changed code, and a short screen showed no slowdown"


@cache
def reading_of(measure: Measure, floor: float = math.inf) -> Reading:
    """`floor` may lower the measure's own."""
    return lambda sample: np.maximum(sample.values[measure], min(measure.floor, floor))


def gives(series: Series, measure: Measure) -> bool:
    return all(measure in sample.values for sample in series.samples)


def change_in(measure: Measure, newer: Series, older: Series, evidence: Evidence, risk: Risk) -> Interval:
    """Estimates how much worse a measure got. If higher is better, that is the share by which it dropped."""
    read = reading_of(measure)
    if measure.is_exact:
        return Interval.point(_exact(newer, measure) / _exact(older, measure) - 1)
    noise = min(evidence.noise, measure.max_job_noise)
    if not measure.higher_is_better:
        waits = measure.name in ABOUT_RUN_TIME and measure is not CPU_TIME
        return ratio(newer, older, read, read, noise, risk, waits)
    longer = ratio(newer, older, _inverse(read), _inverse(read), noise, risk)
    return longer.through(lambda change: 1 - 1 / (1 + change))


def _gain_in(measure: Measure, newer: Series, older: Series, evidence: Evidence, risk: Risk) -> Interval:
    """Estimates the same change with the sides swapped, so that its upper bound has the false-alarm rate."""
    swapped = change_in(measure, older, newer, evidence, risk)
    sign = -1 if measure.higher_is_better else 1
    estimate, high, low = (-each / max(1 + sign * each, 1e-9) for each in (swapped.estimate, swapped.low, swapped.high))
    return Interval(estimate, low, high, swapped.can_narrow)


def _exact(series: Series, measure: Measure) -> float:
    return float(reading_of(measure)(series.samples[-1])[0])


@cache
def _inverse(read: Reading) -> Reading:
    """Inverts a rate into a time, as intervals are stricter at the lower end, where a time's false alarms lie."""
    return lambda sample: 1 / read(sample)


def incomparable(rule: Rule, evidence: Evidence) -> Judged | None:
    """Returns the outcome of a relative check that has no timings to compare, or None if it has them."""
    if evidence.identical:
        return unmeasured(rule, "pass", "identical: nothing that it depends on differs from the base", "same")
    if obstacle := evidence.obstacle:
        return not_compared(rule, obstacle)
    if evidence.base is None:
        return unmeasured(rule, "pass", "new: not compared, as the base does not have this case", "new")
    return _from_another_machine(rule, evidence.base)


def _from_another_machine(rule: Rule, stored: Series) -> Judged | None:
    if stored.machine is None:
        return None
    message = (
        f"the stored timings are from another kind of machine ({stored.machine}). "
        "Record on this kind of machine with `perfgate update`"
    )
    return unmeasured(rule, "inconclusive", message, "other_machine")


def judge_measure(rule: MeasureRule, evidence: Evidence, risk: Risk, allowed: float | None) -> Judged:
    head, base, measure = evidence.head, evidence.base, rule.measure
    if not gives(head, measure) and base and base.live and base.samples and gives(base, measure):
        lost = f"the base gives {measure.name}, and the head no longer does"
        return unmeasured(rule, "error", f"{lost}. If that is intended, remove the budget")
    if not gives(head, measure) and measure.request and measure.name in (FIRST_ITEM.name, PER_ITEM.name):
        return unmeasured(rule, "pass", "this request's reply is no stream", "same")
    if not gives(head, measure):
        return unmeasured(rule, "error", f"this benchmark gives no {measure.name}. {measure.lacking}")
    if not rule.is_relative:
        return _absolute(rule, evidence, risk)
    if outcome := incomparable(rule, evidence):
        return outcome
    assert base
    if not gives(base, measure):
        return not_compared(
            rule, f"the base's timings hold no {measure.name}. Record them again with `perfgate update`"
        )
    outcome = _relative(rule, evidence, base, risk, allowed)
    # A head that is slower in spite of a blind spot has failed.
    blind_spot = CACHED if head.blind_spot == CACHED else (base if base.live else head).blind_spot
    is_hidden = blind_spot and measure.name in ABOUT_RUN_TIME - {CPU_TIME.name}
    return not_compared(rule, blind_spot) if is_hidden and outcome.check.verdict != "fail" else outcome


def judge_screen(rule: Rule, evidence: Evidence) -> Judged:
    """Passes a case that ran no changed code if its first pair shows nothing, or else if the next two do."""
    older = evidence.anchor if rule.limit == "max_drift" and (evidence.anchor or evidence.no_anchor) else evidence.base
    assert isinstance(rule, MeasureRule)
    pairs = list(zip(evidence.head.samples, older.samples, strict=True)) if older and older.live else []

    def shows_nothing(head: Series, base: Series) -> bool:
        if not (gives(head, rule.measure) and gives(base, rule.measure)):
            return False
        change = change_in(rule.measure, head, base, evidence, Risk(MISS_RATE)).estimate
        # Reading far faster than the same code is a sign of noise, which could hide anything.
        return -rule.value <= change <= SCREEN_SHARE * rule.value - uncertainty(head, base)[1]

    if len(pairs) in (1, 3) and all(shows_nothing(Series([head]), Series([base])) for head, base in pairs[-2:]):
        return unmeasured(rule, "pass", UNAFFECTED, "unaffected")
    return replace(unmeasured(rule, "inconclusive", "the screen was not enough", "undecided"), wants_more=True)


def _relative(rule: MeasureRule, evidence: Evidence, base: Series, risk: Risk, allowed: float | None) -> Judged:
    head, measure, read = evidence.head, rule.measure, reading_of(rule.measure)
    step = (_gain_in if rule.value < 0 else change_in)(measure, head, base, evidence, risk)
    if rule.limit == "max_drift":
        return _drift(rule, evidence, base, step, risk, approved=allowed is not None)
    write = units.WRITERS[measure.unit]
    signed = Interval.point(-step.estimate) if measure.higher_is_better else step
    was, now = centred(base.typical(read), head.typical(read), signed)
    outcome = _against_budget(rule, step, f"{write(was)} → {write(now)}, ", risk, allowed, head)
    is_vague = step.can_narrow and step.high - step.estimate > max(rule.value, SIZE_PRECISION * (1 + step.estimate))
    return replace(outcome, size_is_vague=is_vague and measure is LATENCY and outcome.check.verdict == "fail")


def _absolute(rule: MeasureRule, evidence: Evidence, risk: Risk) -> Judged:
    head, measure, history = evidence.head, rule.measure, evidence.history
    if measure.is_exact:
        return _against_budget(rule, Interval.point(round(_exact(head, measure))), "", risk, None, head)
    if measure is ERRORS:
        shares = [sample.value(measure) or 0.0 for sample in head.samples]
        # Failures come in bursts, which widen the interval. So the share that did fail decides in the end.
        may_wait = rule.value and not risk.is_last_look
        found = fraction(head, shares, risk) if may_wait else Interval.point(fmean(shares))
        return _against_budget(rule, found, "", risk, None, head)
    read = _inverse(reading_of(measure)) if measure.higher_is_better else reading_of(measure, rule.value / 2 or 1e-6)
    earlier = history.logs(read) if history and gives(history, measure) else []
    own = level(head, read, earlier, min(evidence.noise, measure.max_job_noise), risk)
    if not measure.higher_is_better:
        values = [sample.value(measure) or 0 for sample in head.samples]
        own = Interval.point(fmean(values)) if max(values) <= min(measure.floor, rule.value / 2) else own
        return _against_budget(rule, own, "", risk, None, head)
    limit, rate = 1 / max(rule.value, 1e-12), Interval(1 / own.estimate, 1 / own.high, 1 / own.low, own.can_narrow)
    verdict, message, taken = decide(own, limit), describe(rule, rate), len(head.samples)
    if verdict == "inconclusive":
        message += f". {what_would_settle(replace(rule, value=limit), own, limit, taken)}"
    return measured(rule, verdict, rate, message, risk.alpha)


def centred(base: float, head: float, change: Interval) -> tuple[float, float]:
    """Rescales two values around their geometric mean, so that their ratio is the estimate from the pairs."""
    return math.sqrt(base * head / (1 + change.estimate)), math.sqrt(base * head * (1 + change.estimate))


def _against_budget(
    rule: Rule, interval: Interval, lead: str, risk: Risk, allowed: float | None, head: Series
) -> Judged:
    is_a_drop, taken = isinstance(rule, MeasureRule) and rule.measure.higher_is_better, len(head.samples)
    verdict, limit = decide(interval, rule.value, allowed, is_a_drop), limit_with(rule.value, allowed, is_a_drop)
    message = lead + describe(rule, interval, allowed)
    if verdict == "inconclusive":
        message += f". {what_would_settle(rule, interval, limit, taken)}"
    size = size_to_approve(interval, is_a_drop) if rule.is_relative else None
    return measured(rule, verdict, interval, message, risk.alpha, allowed, size)


def _drift(rule: MeasureRule, evidence: Evidence, base: Series, step: Interval, risk: Risk, approved: bool) -> Judged:
    anchor, measure, taken = evidence.anchor, rule.measure, len(evidence.head.samples)
    if anchor is None or anchor.machine or not (gives(anchor, measure) and evidence.fed_like_the_head(anchor)):
        return _without_an_anchor(rule, evidence, approved)
    drift = change_in(measure, evidence.head, anchor, evidence, risk)
    verdict, message = decide(drift, rule.value), f"since the last approved state, {describe(rule, drift)}"
    if verdict == "pass":
        return measured(rule, verdict, drift, message, risk.alpha)
    if approved:
        return measured(rule, "accepted", drift, f"{message}. This change's approval becomes the anchor", risk.alpha)
    if verdict == "fail" and step.low > 0:
        return measured(rule, verdict, drift, f"{message}. This change adds {units.change(step.estimate)}", risk.alpha)
    if step.high <= NEGLIGIBLE_STEP and change_in(measure, base, anchor, evidence, risk).low > rule.value:
        outcome = measured(
            rule,
            "pass",
            drift,
            f"{message}. That is already at the base; this change adds nothing measurable",
            risk.alpha,
        )
        return Judged(structs.replace(outcome.check, reason="same"))
    if drift.low > MAX_INHERITED_DRIFT * rule.value and (risk.is_last_look or not step.can_narrow):
        message += ". That is over twice the limit, and this change may have added to it"
        return measured(rule, "fail", drift, message, risk.alpha)
    question, limit = (step, 0.0) if verdict == "fail" else (drift, rule.value)
    message += f". {what_would_settle(rule, question, limit, taken)}"
    return measured(rule, "inconclusive", replace(drift, can_narrow=question.can_narrow), message, risk.alpha)


def _without_an_anchor(rule: MeasureRule, evidence: Evidence, approved: bool) -> Judged:
    if approved:
        return unmeasured(rule, "pass", "this change's approval becomes the anchor", "approved")
    if evidence.anchor is None and evidence.no_anchor is None:
        return unmeasured(rule, "pass", "new: the last approved state does not have this case", "new")
    if evidence.anchor and (outcome := _from_another_machine(rule, evidence.anchor)):
        return outcome
    why = evidence.no_anchor or f"the anchor's timings hold no {rule.measure.name} on these inputs"
    return not_compared(
        rule, f"{why}. To measure drift from this change on, approve it with `perfgate update -k NAME --reason ...`"
    )
