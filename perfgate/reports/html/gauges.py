"""A check's interval, drawn against its budget."""

from perfgate.judge import checks
from perfgate.reports.html.plot import Label, Scale, Span, spaced
from perfgate.result import Check

MARGIN = 0.08
ABOVE, BELOW = 12, 87  # The heights of labels, in percent.


class Gauge:
    """Places the figures of a check on one axis, as they are shown."""

    def __init__(self, check: Check) -> None:
        self._check = check
        figures = (0.0, check.budget, check.allowed, check.value, check.low, check.high)
        self._scale = Scale((checks.as_shown(check, figure) for figure in figures if figure is not None), MARGIN)
        bounds = (check.value if bound is None else bound for bound in (check.low, check.high))
        self.interval = self._scale.between(*(checks.as_shown(check, bound or 0.0) for bound in bounds))
        limit = self.at(check.budget)
        # The part of the axis in which the check fails.
        self.beyond = Span(0.0, limit) if checks.higher_is_better(check) else Span(limit, round(100 - limit, 2))

    def at(self, figure: float) -> float:
        return self._scale.at(checks.as_shown(self._check, figure))

    def labels(self) -> list[Label | None]:
        budget = Label(self.at(self._check.budget), ABOVE, checks.budget_text(self._check))
        approval = Label(self.at(self._check.allowed or 0), BELOW, checks.approval_text(self._check))
        return spaced([label] for label in (budget, approval, Label(self.at(0), BELOW, "0")) if label.text)


def confidences(check: Check) -> tuple[float | None, float | None]:
    """Gives those of the lower and the upper bound as they are shown. The stricter is on the side of a pass."""
    stored = check.low_confidence, check.high_confidence
    return stored[::-1] if checks.higher_is_better(check) else stored
