"""A check's interval, drawn against its budget."""

from dataclasses import dataclass

from perfgate.judge import checks
from perfgate.reports.html.scale import Scale, Span
from perfgate.result import Check

MARGIN = 0.08


@dataclass(frozen=True)
class Mark:
    at: float
    label: str

    @property
    def anchor(self) -> str:
        """The SVG text anchor that keeps the label inside the drawing."""
        return "start" if self.at < 25 else "end" if self.at > 75 else "middle"


@dataclass(frozen=True)
class Gauge:
    """The positions of a check's estimate, interval and budget on one axis."""

    zero: float
    estimate: float
    interval: Span
    beyond: Span  # Where the check fails.
    budget: Mark
    approved: Mark | None


def of(check: Check) -> Gauge | None:
    """Lays out a check's gauge, or returns None if it measured nothing."""
    if check.value is None:
        return None
    low, high = (check.value if bound is None else bound for bound in (check.low, check.high))
    budget, allowed, value, low, high = (
        checks.as_shown(check, each or 0.0) for each in (check.budget, check.allowed, check.value, low, high)
    )
    scale = Scale([0.0, budget, allowed, value, low, high], MARGIN)
    limit = scale.at(budget)
    return Gauge(
        zero=scale.at(0.0),
        estimate=scale.at(value),
        interval=scale.between(low, high),
        beyond=Span(0.0, limit) if checks.higher_is_better(check) else Span(limit, round(100 - limit, 2)),
        budget=Mark(limit, checks.budget_text(check)),
        approved=None if check.allowed is None else Mark(scale.at(allowed), checks.approval_text(check)),
    )


def confidences(check: Check) -> tuple[float | None, float | None]:
    """Gives those of the lower and the upper bound as they are shown. The stricter is on the side of a pass."""
    stored = check.low_confidence, check.high_confidence
    return stored[::-1] if checks.higher_is_better(check) else stored
