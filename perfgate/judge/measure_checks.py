"""Checks on the whole model, such as its latency."""

import math
from functools import cache, partial
from statistics import fmean, median

import numpy as np
from msgspec.structs import replace

from perfgate import units
from perfgate.config.rules import MeasureRule, Rule
from perfgate.judge.decision import SIZE_PRECISION, IntervalJudge, Judged, decide, not_compared, unmeasured
from perfgate.judge.evidence import Evidence, Reading, Series, fraction, level, log_ratios, ratio, uncertainty
from perfgate.measures import ABOUT_RUN_TIME, CPU_TIME, ERRORS, FIRST_ITEM, LATENCY, PER_ITEM, Measure
from perfgate.normalize.sample import CACHED
from perfgate.stats.intervals import Interval

# A change that is surely smaller than this counts as adding nothing to drift that is already there.
NEGLIGIBLE_STEP = 0.005
# Past this many times its limit, drift fails unless the change is shown to add nothing. Steps too small to
# measure one by one would otherwise add up for ever.
MAX_INHERITED_DRIFT = 2
SCREEN_SHARE = 0.5  # Of the budget. A screen that reads more leads to the full test.
UNAFFECTED = "unaffected: it ran no changed code, and a short screen showed no slowdown"
IN_WALL_TIME = ABOUT_RUN_TIME - {CPU_TIME.name}


@cache
def reading_of(measure: Measure, floor: float = math.inf) -> Reading:
    """`floor` may lower the measure's own."""
    return lambda sample: np.maximum(sample.values[measure], min(measure.floor, floor))


def gives(series: Series, measure: Measure) -> bool:
    return all(measure in sample.values for sample in series.samples)


def typical(series: Series, measure: Measure) -> float:
    return series.typical(reading_of(measure))


def typical_change(head: Series, base: Series, measure: Measure) -> float:
    read = reading_of(measure)
    logs = log_ratios(head, base, read, read) if base.live else [fmean(head.logs(read)) - fmean(base.logs(read))]
    return math.expm1(median(logs))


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


def centred(base: float, head: float, change: float) -> tuple[float, float]:
    """Rescales two values around their geometric mean, so that their ratio is the estimate from the pairs."""
    return math.sqrt(base * head / (1 + change)), math.sqrt(base * head * (1 + change))


class MeasureJudge(IntervalJudge, frozen=True):
    """Judges a limit on a measure: against the base, against the anchor, or on the head alone."""

    rule: MeasureRule

    def judge(self) -> Judged:
        rule, measure = self.rule, self.rule.measure
        head, base = self.evidence.head, self.evidence.base
        if not gives(head, measure):
            if base and base.live and base.samples and gives(base, measure):
                lost = f"the base gives {measure.name}, and the head no longer does"
                return unmeasured(rule, "error", f"{lost}. If that is intended, remove the budget")
            if measure.request and measure.name in (FIRST_ITEM.name, PER_ITEM.name):
                return unmeasured(rule, "pass", "this request's reply is no stream", "same")
            return unmeasured(rule, "error", f"this benchmark gives no {measure.name}. {measure.lacking}")
        if not rule.is_relative:
            return self._at_least() if measure.higher_is_better else self.against(self._own_value(), rule.value)
        if outcome := incomparable(rule, self.evidence):
            return outcome
        assert base
        if not gives(base, measure):
            lacking = f"the base's timings hold no {measure.name}"
            return not_compared(rule, f"{lacking}. Record them again with `perfgate update`")
        outcome = self._drift(base) if rule.limit == "max_drift" else self._regression(base)
        # A head that is slower in spite of a blind spot has failed.
        blind_spot = CACHED if head.blind_spot == CACHED else (base if base.live else head).blind_spot
        is_hidden = blind_spot and measure.name in IN_WALL_TIME
        return not_compared(rule, blind_spot) if is_hidden and outcome.check.verdict != "fail" else outcome

    def screen(self) -> Judged:
        """Passes a case that ran no changed code if its first pair shows nothing, or else if the next two do."""
        rule = self.rule
        has_an_anchor = self.evidence.anchor or self.evidence.no_anchor
        older = self.evidence.anchor if rule.limit == "max_drift" and has_an_anchor else self.evidence.base
        pairs = list(zip(self.evidence.head.samples, older.samples, strict=True)) if older and older.live else []

        def shows_nothing(head: Series, base: Series) -> bool:
            if not (gives(head, rule.measure) and gives(base, rule.measure)):
                return False
            change = self._change(head, base).estimate
            # Reading far faster than the same code is a sign of noise, which could hide anything.
            return -rule.value <= change <= SCREEN_SHARE * rule.value - uncertainty(head, base)[1]

        if len(pairs) in (1, 3) and all(shows_nothing(Series([head]), Series([base])) for head, base in pairs[-2:]):
            return unmeasured(rule, "pass", UNAFFECTED, "unaffected")
        return replace(unmeasured(rule, "inconclusive", "the screen was not enough", "undecided"), wants_more=True)

    @property
    def _noise(self) -> float:
        return min(self.evidence.noise, self.rule.measure.max_job_noise)

    def _change(self, newer: Series, older: Series) -> Interval:
        """Estimates how much worse the measure got. If higher is better, that is the share by which it dropped."""
        measure = self.rule.measure
        read = reading_of(measure)
        if measure.is_exact:
            return Interval.point(_exact(newer, measure) / _exact(older, measure) - 1)
        if not measure.higher_is_better:
            return ratio(newer, older, read, read, self._noise, self.risk, waits=measure.name in IN_WALL_TIME)
        longer = ratio(newer, older, _inverse(read), _inverse(read), self._noise, self.risk)
        return longer.through(lambda change: 1 - 1 / max(1 + change, 1e-9))

    def _step(self, base: Series) -> Interval:
        """Estimates the change from the base. A gain swaps the sides, to give `high` the false-alarm rate."""
        if self.rule.value >= 0:
            return self._change(self.evidence.head, base)
        swapped = self._change(base, self.evidence.head)
        sign = -1 if self.rule.measure.higher_is_better else 1
        return swapped.through(lambda change: -change / max(1 + sign * change, 1e-9))

    def _regression(self, base: Series) -> Judged:
        measure = self.rule.measure
        write = units.WRITERS[measure.unit]
        step = self._step(base)
        rise = -step.estimate if measure.higher_is_better else step.estimate
        was, now = centred(typical(base, measure), typical(self.evidence.head, measure), rise)
        outcome = self.against(step, self.rule.value, f"{write(was)} → {write(now)}, ", measure.higher_is_better)
        precision = max(self.rule.value, SIZE_PRECISION * (1 + step.estimate))
        is_vague = step.can_narrow and step.high - step.estimate > precision
        return replace(outcome, size_is_vague=is_vague and measure is LATENCY and outcome.check.verdict == "fail")

    def _own_value(self) -> Interval:
        """Estimates what a `max` limits."""
        head = self.evidence.head
        measure = self.rule.measure
        if measure.is_exact:
            return Interval.point(round(_exact(head, measure)))
        values = [sample.value(measure) or 0.0 for sample in head.samples]
        if measure is ERRORS:
            # Failures come in bursts, which widen the interval. So the share that did fail decides in the end.
            may_wait = self.rule.value and not self.risk.is_last_look
            return fraction(head, values, self.risk) if may_wait else Interval.point(fmean(values))
        if max(values) <= min(measure.floor, self.rule.value / 2):
            return Interval.point(fmean(values))
        return self._level(reading_of(measure, self.rule.value / 2 or 1e-6))

    def _at_least(self) -> Judged:
        """Judges the `min` of a rate as the `max` of its time."""
        time = self._level(_inverse(reading_of(self.rule.measure)))
        rate = time.through(lambda value: 1 / value)
        limit = 1 / max(self.rule.value, 1e-12)
        verdict = decide(time, limit)
        return self.measured(rate, verdict, remark=self.what_would_settle(verdict, time, limit))

    def _level(self, read: Reading) -> Interval:
        history = self.evidence.history
        earlier = history.logs(read) if history and gives(history, self.rule.measure) else []
        return level(self.evidence.head, read, earlier, self._noise, self.risk)

    def _drift(self, base: Series) -> Judged:
        anchor = self.evidence.anchor
        budget = self.rule.value
        has_timings = anchor and not anchor.machine and gives(anchor, self.rule.measure)
        if not (anchor and has_timings and self.evidence.fed_like_the_head(anchor)):
            return self._without_an_anchor()
        step = self._step(base)
        drift = self._change(self.evidence.head, anchor)
        verdict = decide(drift, budget)
        # An approval moves the anchor, so its size plays no part.
        outcome = partial(replace(self, allowed=None).measured, drift, lead="since the last approved state, ")
        if verdict == "pass":
            return outcome("pass")
        if self.allowed is not None:
            return outcome("accepted", remark="This change's approval becomes the anchor")
        if verdict == "fail" and step.low > 0:
            return outcome("fail", remark=f"This change adds {units.change(step.estimate)}")
        if step.high <= NEGLIGIBLE_STEP and self._change(base, anchor).low > budget:
            inherited = "That is already at the base; this change adds nothing measurable"
            return outcome("pass", remark=inherited).amended(reason="same")
        if drift.low > MAX_INHERITED_DRIFT * budget and (self.risk.is_last_look or not step.can_narrow):
            return outcome("fail", remark="That is over twice the limit, and this change may have added to it")
        question, limit = (step, 0.0) if verdict == "fail" else (drift, budget)
        undecided = outcome("inconclusive", remark=self.what_would_settle("inconclusive", question, limit))
        return replace(undecided, wants_more=question.can_narrow)

    def _without_an_anchor(self) -> Judged:
        rule = self.rule
        anchor = self.evidence.anchor
        if self.allowed is not None:
            return unmeasured(rule, "pass", "this change's approval becomes the anchor", "approved")
        if anchor is None and self.evidence.no_anchor is None:
            return unmeasured(rule, "pass", "new: the last approved state does not have this case", "new")
        if anchor and (outcome := _from_another_machine(rule, anchor)):
            return outcome
        why = self.evidence.no_anchor or f"the anchor's timings hold no {rule.measure.name} on these inputs"
        advice = "To measure drift from this change on, approve it with `perfgate update -k NAME --reason ...`"
        return not_compared(rule, f"{why}. {advice}")
