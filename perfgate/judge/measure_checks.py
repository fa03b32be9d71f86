"""Checks on the whole model, such as its latency."""

import math
from dataclasses import replace

import numpy as np

from perfgate import units
from perfgate.config.rules import MeasureRule, Rule
from perfgate.judge.decision import Judged, decide, describe, measured, unmeasured, what_would_settle
from perfgate.judge.evidence import Evidence, Reading, Series, level, ratio
from perfgate.measures import Measure
from perfgate.stats.intervals import Interval

# A change that is surely smaller than this counts as adding nothing to drift that is already there.
NEGLIGIBLE_STEP = 0.02


def reading_of(measure: Measure) -> Reading:
    return lambda sample: np.maximum(sample.values[measure], 1e-3)


def gives(series: Series, measure: Measure) -> bool:
    return all(measure in sample.values for sample in series.samples)


def incomparable(rule: Rule, evidence: Evidence) -> Judged | None:
    """The outcome of a relative check that has no timings to compare."""
    if evidence.identical:
        return unmeasured(rule, "pass", "identical: the model, options and runtime are the base's")
    if evidence.base is None:
        return unmeasured(rule, "pass", "new: not compared, as the base has no counterpart")
    if evidence.base.machine:
        return unmeasured(
            rule,
            "inconclusive",
            f"the stored timings are from another kind of machine ({evidence.base.machine}). "
            "Record on this kind with `perfgate update`",
        )
    return None


def judge_measure(rule: MeasureRule, evidence: Evidence, alpha: float, allowed: float | None) -> Judged:
    measure = rule.measure
    head, base, read = evidence.head, evidence.base, reading_of(measure)
    noise = min(evidence.noise, measure.most_job_noise)
    if not gives(head, measure):
        return unmeasured(
            rule, "error", f"this source gives no {measure.name}. Remove the budget, or use one that does"
        )
    if rule.limit == "max":
        history = evidence.history.logs(read) if evidence.history and gives(evidence.history, measure) else []
        return _against_budget(rule, level(head, read, history, noise, alpha), "", alpha, None, head)
    if outcome := incomparable(rule, evidence):
        return outcome
    assert base
    if not gives(base, measure):
        return unmeasured(
            rule, "inconclusive", f"the baseline holds no {measure.name}. Record it with `perfgate update`"
        )
    step = ratio(head, base, read, read, noise, alpha)
    if rule.limit == "max_drift":
        return _drift(rule, measure, evidence, step, noise, alpha, approved=allowed is not None)
    write = units.WRITERS[measure.unit]
    was, now = centred(base.typical(read), head.typical(read), step)
    return _against_budget(rule, step, f"{write(was)} → {write(now)}, ", alpha, allowed, head)


def centred(base: float, head: float, change: Interval) -> tuple[float, float]:
    """Two values about as large as those measured, whose ratio is the better estimate from the pairs."""
    return math.sqrt(base * head / (1 + change.estimate)), math.sqrt(base * head * (1 + change.estimate))


def _against_budget(
    rule: Rule, interval: Interval, lead: str, alpha: float, allowed: float | None, head: Series
) -> Judged:
    verdict = decide(interval, rule.value, allowed)
    message = lead + describe(rule, interval, allowed)
    if verdict == "inconclusive":
        message += f". {what_would_settle(interval, rule.value + (allowed or 0), len(head.samples))}"
    size = max(0.0, interval.high) if rule.is_relative else None
    return measured(rule, verdict, interval, message, alpha, allowed, size)


def _drift(
    rule: Rule, measure: Measure, evidence: Evidence, step: Interval, noise: float, alpha: float, approved: bool
) -> Judged:
    anchor, read = evidence.anchor, reading_of(measure)
    if anchor is None or anchor.machine or not gives(anchor, measure):
        if approved:
            return unmeasured(rule, "pass", "this change's approval becomes the anchor")
        why = evidence.no_anchor or f"the anchor has no recording of {measure.name} from this kind of machine"
        return unmeasured(rule, "inconclusive", why)
    drift = ratio(evidence.head, anchor, read, read, noise, alpha)
    verdict, message = decide(drift, rule.value), f"since the last approved state, {describe(rule, drift)}"
    if verdict == "pass":
        pass
    elif approved:
        verdict, message = "accepted", f"{message}. This change's approval becomes the anchor"
    elif verdict == "fail" and step.low > 0:
        message += f". This change adds {units.change(step.estimate)}"
    elif step.high <= NEGLIGIBLE_STEP and step.low <= 0:
        verdict, message = ("pass", f"{message}. That is already at the base; this change adds nothing measurable")
    else:
        open_question = (step, 0.0) if verdict == "fail" else (drift, rule.value)
        message += f". {what_would_settle(*open_question, len(evidence.head.samples))}"
        verdict, drift = "inconclusive", replace(drift, can_narrow=open_question[0].can_narrow)
    return measured(rule, verdict, drift, message, alpha)
