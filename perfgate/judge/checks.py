"""Which of a case's checks matters most, and how a check's figures read."""

from typing import get_args

from perfgate.measures import MEASURES, Measure
from perfgate.result import CaseResult, Check, Verdict
from perfgate.units import WRITERS, estimate, percent

BY_NAME = {measure.name: measure for measure in MEASURES}
LATENCY_LEADS = 2  # Unless another measure got this many times as much worse.


def measure_of(check: Check) -> Measure | None:
    """Gives the measure that a check limits, or None for one of ops or outputs."""
    return BY_NAME.get(check.name.partition(" ")[0])


def higher_is_better(check: Check) -> bool:
    return bool((measure := measure_of(check)) and measure.higher_is_better)


def severity(check: Check) -> float:
    """Says how much worse than the base or its limit a check is, as a slowdown. One without a size counts as 100%."""
    if check.value is None or (check.unit != "change" and not (check.budget and check.value)):
        return float(check.verdict in ("fail", "accepted"))
    if check.unit == "change":
        return check.value / max(1 - check.value, 1e-9) if higher_is_better(check) else check.value
    return (check.budget / check.value if higher_is_better(check) else check.value / check.budget) - 1


def worst_first(checks: list[Check]) -> list[Check]:
    """Puts what the change made worse before absolute limits, which the base may have broken too."""
    return sorted(checks, key=lambda c: (-get_args(Verdict).index(c.verdict), not c.is_relative, -severity(c)))


def deciding(case: CaseResult) -> Check | None:
    """Gives the check that a case owes its verdict to. A measure goes before an op, and a pass is about the first."""
    alike = [check for check in case.checks if check.verdict == case.verdict]
    if case.verdict == "pass" or not alike:
        return next(iter(case.checks), None)

    def weight(check: Check) -> tuple[bool, bool, float]:
        size = severity(check) * (LATENCY_LEADS if check.name == "latency" else 1)
        return bool(measure_of(check)), check.is_relative, size

    return max(alike, key=weight)


def as_shown(check: Check, value: float) -> float:
    """Turns a check's figure into the one that a reader expects. A drop in a rate is stored as a positive change."""
    return -value if check.unit == "change" and higher_is_better(check) else value


def value_text(check: Check) -> str:
    return "" if check.value is None else WRITERS[check.unit](as_shown(check, check.value))


def interval_text(check: Check) -> str:
    if check.value is None or check.low is None or check.high is None:
        return value_text(check)
    low, high = sorted(as_shown(check, each) for each in (check.low, check.high))
    return estimate(as_shown(check, check.value), low, high, WRITERS[check.unit])


def limits_text(check: Check) -> str:
    return ", ".join(filter(None, (budget_text(check), approval_text(check))))


def budget_text(check: Check) -> str:
    if check.unit == "change" and check.budget < 0:
        return f"needs {WRITERS['change'](as_shown(check, check.budget))}"
    if check.unit == "change":
        return f"budget {_sign(check)}{percent(check.budget)}"
    return f"{'at least' if higher_is_better(check) else 'limit'} {WRITERS[check.unit](check.budget)}"


def approval_text(check: Check) -> str:
    return "" if check.allowed is None else f"approved {_sign(check)}{percent(check.allowed)}"


def _sign(check: Check) -> str:
    return "-" if higher_is_better(check) else "+"
