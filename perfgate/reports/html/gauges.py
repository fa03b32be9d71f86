"""A check's interval, drawn against its budget."""

from dataclasses import dataclass

from perfgate.reports.html.scale import Scale, Span
from perfgate.result import Check
from perfgate.units import WRITERS, percent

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
    budget: Mark
    approved: Mark | None


def of(check: Check) -> Gauge | None:
    """Lays out a check's gauge, or returns None if it measured nothing."""
    if check.value is None:
        return None
    low, high = (check.value if bound is None else bound for bound in (check.low, check.high))
    scale = Scale([0.0, check.budget, check.allowed, check.value, low, high], MARGIN)
    relative = check.unit == "change"
    budget = f"budget +{percent(check.budget)}" if relative else f"limit {WRITERS[check.unit](check.budget)}"
    return Gauge(
        zero=scale.at(0.0),
        estimate=scale.at(check.value),
        interval=scale.between(low, high),
        budget=Mark(scale.at(check.budget), budget),
        approved=None
        if check.allowed is None
        else Mark(scale.at(check.allowed), f"approved +{percent(check.allowed)}"),
    )
