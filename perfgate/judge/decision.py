"""Holds an interval against a limit, and says the outcome in words."""

import math
from dataclasses import dataclass

from perfgate import units
from perfgate.config.rules import Rule
from perfgate.result import Check, Verdict
from perfgate.stats.intervals import MISS_RATE, Interval
from perfgate.units import WRITERS


@dataclass(frozen=True)
class Judged:
    check: Check
    wants_more: bool = False


def decide(interval: Interval, budget: float, allowed: float | None = None) -> Verdict:
    """`allowed` is the size of an approved change."""
    if interval.high <= budget:
        return "pass"
    # Past a doubling the margin grows with the size, as the noise does.
    limit = budget if allowed is None else allowed + budget * max(1.0, allowed)
    if interval.low > limit:
        return "fail"
    return "accepted" if interval.high <= limit else "inconclusive"


def unmeasured(rule: Rule, verdict: Verdict, message: str, unmatched: bool = False) -> Judged:
    return Judged(
        Check(
            name=rule.name,
            verdict=verdict,
            message=message,
            unit=rule.unit,
            budget=rule.value,
            line=rule.line,
            unmatched=unmatched,
        )
    )


def measured(
    rule: Rule,
    verdict: Verdict,
    interval: Interval,
    message: str,
    alpha: float,
    allowed: float | None = None,
    size_to_approve: float | None = None,
) -> Judged:
    check = Check(
        name=rule.name,
        verdict=verdict,
        message=message,
        unit=rule.unit,
        budget=rule.value,
        allowed=allowed,
        value=interval.estimate,
        low=interval.low,
        high=interval.high,
        low_confidence=None if rule.is_exact else 1 - alpha,
        high_confidence=None if rule.is_exact else 1 - MISS_RATE,
        size_to_approve=size_to_approve,
        line=rule.line,
    )
    return Judged(check, verdict == "inconclusive" and interval.can_narrow)


def describe(rule: Rule, interval: Interval, allowed: float | None = None) -> str:
    write = WRITERS[rule.unit]
    bounds = "" if interval.low == interval.high else f" ({write(interval.low)} … {write(interval.high)})"
    budget = f"budget +{units.percent(rule.value)}" if rule.is_relative else f"limit {write(rule.value)}"
    approval = "" if allowed is None else f", approved +{units.percent(allowed)}"
    return f"{write(interval.estimate)}{bounds}, {budget}{approval}"


def what_would_settle(interval: Interval, limit: float, samples: int) -> str:
    if not interval.can_narrow:
        return (
            "Jobs differ by too much to tell. Record with `perfgate update` in three or more separate jobs, "
            "or set `noise` lower if this machine is steadier"
        )
    gap = abs(limit - interval.estimate)
    reach = interval.high - interval.estimate if interval.estimate <= limit else interval.estimate - interval.low
    if reach > 10 * gap:
        return "This is too close to the limit to tell; move the budget, or the model, away from it"
    needed = max(samples + 1, math.ceil(samples * (reach / max(gap, 1e-12)) ** 2))
    return f"About {needed} samples would settle it, and {samples} were taken; raise `time_limit`"
