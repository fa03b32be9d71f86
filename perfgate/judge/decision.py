"""Compares an interval with a limit, and describes the outcome."""

import math

from msgspec import Struct
from msgspec.structs import replace

from perfgate.config.rules import Rule
from perfgate.judge.checks import interval_text, limits_text
from perfgate.judge.evidence import Evidence
from perfgate.result import Check, Reason, Verdict
from perfgate.stats.intervals import MISS_RATE, Interval, Risk

# A failure is sampled until its size is known to within this share, since an approval is offered at that size.
SIZE_PRECISION = 0.1
APPROVAL_ROOM = 0.12  # Of the log of the approved ratio. A large ratio differs more between machines than a small one.
TIME_LIMIT = "`time_limit` (--time-limit)"
REASONS: dict[Verdict, Reason] = {"pass": "within_budget", "accepted": "approved", "inconclusive": "undecided"}


class Judged(Struct, frozen=True):
    """A check's outcome, with what the stopping rule and the explanation need to know about it."""

    rule: Rule
    check: Check
    wants_more: bool = False
    size_is_vague: bool = False  # It has failed, but more samples would say better by how much.
    lacks_comparison: bool = False  # An error that an approval can waive.
    ops: tuple[str, ...] = ()  # Those that an op budget's verdict is about.

    def amended(self, **fields: object) -> "Judged":
        """Replaces fields of the check."""
        return replace(self, check=replace(self.check, **fields))


def limit_with(budget: float, allowed: float | None, is_a_drop: bool = False) -> float:
    """Returns the budget on top of any approved size, with room in proportion to that size.

    A drop in a rate is worked out as the rise in its time, so that its limit stays below 100%.
    """
    if allowed is None:
        return budget
    if is_a_drop:
        return 1 - 1 / (1 + limit_with(budget / (1 - budget), allowed / (1 - allowed)))
    return math.pow(1 + allowed, 1 + APPROVAL_ROOM) * (1 + budget) - 1


def size_to_approve(interval: Interval, is_a_drop: bool = False) -> float:
    """Returns the upper end of the interval, as the estimate may be low by chance. A wide interval is cut short."""
    left = 1 - interval.estimate if is_a_drop else 1 + interval.estimate
    return max(0.0, min(interval.high, interval.estimate + SIZE_PRECISION * left)) if interval.estimate > 0 else 0.0


def decide(interval: Interval, budget: float, allowed: float | None = None, is_a_drop: bool = False) -> Verdict:
    if interval.high <= budget:
        return "pass"
    limit = limit_with(budget, allowed, is_a_drop)
    if interval.low > limit:
        return "fail"
    return "accepted" if interval.high <= limit else "inconclusive"


def unmeasured(rule: Rule, verdict: Verdict, message: str, reason: Reason | None = None) -> Judged:
    check = Check(name=rule.name, verdict=verdict, message=message, unit=rule.unit, budget=rule.value, line=rule.line)
    return Judged(rule, replace(check, reason=reason) if rule.is_relative else check)


def not_compared(rule: Rule, why: str) -> Judged:
    return replace(unmeasured(rule, "error", why), lacks_comparison=True)


class IntervalJudge(Struct, frozen=True):
    """Judges one rule by an interval. A subclass estimates that interval from the evidence."""

    rule: Rule
    evidence: Evidence
    risk: Risk
    allowed: float | None  # The size of an approval that applies.

    def against(self, interval: Interval, budget: float, lead: str = "", is_a_drop: bool = False) -> Judged:
        """Holds an interval to a budget, and to any approval."""
        verdict = decide(interval, budget, self.allowed, is_a_drop)
        advice = self.what_would_settle(verdict, interval, limit_with(budget, self.allowed, is_a_drop))
        size = size_to_approve(interval, is_a_drop) if self.rule.is_relative else None
        return self.measured(interval, verdict, lead, advice).amended(size_to_approve=size)

    def measured(self, interval: Interval, verdict: Verdict, lead: str = "", remark: str = "") -> Judged:
        """Builds an outcome whose message has `lead`, the interval with its limits, and `remark`."""
        low_error, high_error = (MISS_RATE, self.risk.alpha) if self.rule.value < 0 else (self.risk.alpha, MISS_RATE)
        check = unmeasured(self.rule, verdict, "", REASONS.get(verdict)).check
        check = replace(check, allowed=self.allowed, value=interval.estimate, low=interval.low, high=interval.high)
        if not self.rule.is_exact:
            check = replace(check, low_confidence=1 - low_error, high_confidence=1 - high_error)
        message = f"{lead}{interval_text(check)}, {limits_text(check)}"
        check = replace(check, message=f"{message}. {remark}" if remark else message)
        return Judged(self.rule, check, wants_more=verdict == "inconclusive" and interval.can_narrow)

    def what_would_settle(self, verdict: Verdict, interval: Interval, limit: float) -> str:
        if verdict != "inconclusive":
            return ""
        if not interval.can_narrow:
            return (
                "Jobs differ by too much to tell. Record with `perfgate update` in three or more separate jobs (for "
                "`compare`, give --separate-jobs), or set `noise` (--noise) lower if this machine is steadier"
            )
        samples = len(self.evidence.head.samples)
        margin = interval.high - interval.estimate if interval.estimate <= limit else interval.estimate - interval.low
        gap = max(abs(limit - interval.estimate), 1e-12)
        needed = max(samples + 1, math.ceil(samples * (margin / gap) ** 2))
        enough = f"About {needed} samples would settle it, and {samples} were taken; raise {TIME_LIMIT}"
        precise_margin = max(self.rule.value, 0.02) / 2 if self.rule.is_relative else limit / 20
        if (interval.high - interval.low) / 2 > precise_margin:
            advice = enough if needed <= 100 * samples else f"Raise {TIME_LIMIT}, or use a quieter machine"
            return f"The timings are too noisy to tell. {advice}"
        if needed > 100 * samples:
            return "This is too close to the limit to tell. Change the budget, or approve the change"
        return enough
