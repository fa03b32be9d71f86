"""Compares an interval with a limit, and describes the outcome."""

import math
from dataclasses import dataclass, replace
from typing import Any

from perfgate.config.rules import Rule
from perfgate.judge.checks import interval_text, limits_text
from perfgate.result import Check, Reason, Verdict
from perfgate.stats.intervals import MISS_RATE, Interval

# A failure is sampled until its size is known to within this share, since an approval is offered at that size.
SIZE_PRECISION = 0.1
APPROVAL_ROOM = 0.12  # Of the log of the approved ratio. A large ratio differs more between machines than a small one.
TIME_LIMIT = "`time_limit` (--time-limit)"
REASONS: dict[Verdict, Reason] = {"pass": "within_budget", "accepted": "approved", "inconclusive": "undecided"}


@dataclass(frozen=True)
class Judged:
    """A check's outcome, with what the stopping rule and the explanation need to know about it."""

    check: Check
    wants_more: bool = False
    size_is_vague: bool = False  # It has failed, but more samples would say better by how much.
    lacks_comparison: bool = False  # An error that an approval can waive.
    ops: tuple[str, ...] = ()  # Those that an op budget's verdict is about.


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


def _check_of(rule: Rule, verdict: Verdict, message: str, **more: Any) -> Check:
    return Check(
        name=rule.name, verdict=verdict, message=message, unit=rule.unit, budget=rule.value, line=rule.line, **more
    )


def unmeasured(
    rule: Rule, verdict: Verdict, message: str, reason: Reason | None = None, unmatched: bool = False
) -> Judged:
    return Judged(_check_of(rule, verdict, message, unmatched=unmatched, reason=reason if rule.is_relative else None))


def not_compared(rule: Rule, why: str) -> Judged:
    return replace(unmeasured(rule, "error", why), lacks_comparison=True)


def measured(
    rule: Rule,
    verdict: Verdict,
    interval: Interval,
    message: str,
    alpha: float,
    allowed: float | None = None,
    size_to_approve: float | None = None,
) -> Judged:
    low_error, high_error = (MISS_RATE, alpha) if rule.value < 0 else (alpha, MISS_RATE)
    check = _check_of(
        rule,
        verdict,
        message,
        allowed=allowed,
        value=interval.estimate,
        low=interval.low,
        high=interval.high,
        low_confidence=None if rule.is_exact else 1 - low_error,
        high_confidence=None if rule.is_exact else 1 - high_error,
        size_to_approve=size_to_approve,
        reason=REASONS.get(verdict) if rule.is_relative else None,
    )
    return Judged(check, wants_more=verdict == "inconclusive" and interval.can_narrow)


def describe(rule: Rule, interval: Interval, allowed: float | None = None) -> str:
    """Writes an interval and its limits as the reports do, before there is a verdict."""
    check = _check_of(
        rule, "inconclusive", "", value=interval.estimate, low=interval.low, high=interval.high, allowed=allowed
    )
    return f"{interval_text(check)}, {limits_text(check)}"


def what_would_settle(rule: Rule, interval: Interval, limit: float, samples: int) -> str:
    if not interval.can_narrow:
        return (
            "Jobs differ by too much to tell. Record with `perfgate update` in three or more separate jobs (for "
            "`compare`, give --separate-jobs), or set `noise` (--noise) lower if this machine is steadier"
        )
    margin = interval.high - interval.estimate if interval.estimate <= limit else interval.estimate - interval.low
    gap = max(abs(limit - interval.estimate), 1e-12)
    needed = max(samples + 1, math.ceil(samples * (margin / gap) ** 2))
    enough = f"About {needed} samples would settle it, and {samples} were taken; raise {TIME_LIMIT}"
    precise_margin = max(rule.value, 0.02) / 2 if rule.is_relative else rule.value / 20
    if (interval.high - interval.low) / 2 > precise_margin:
        advice = enough if needed <= 100 * samples else f"Raise {TIME_LIMIT}, or use a quieter machine"
        return f"The timings are too noisy to tell. {advice}"
    if needed > 100 * samples:
        return "This is too close to the limit to tell. Change the budget, or approve the change"
    return enough
