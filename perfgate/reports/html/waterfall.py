"""Steps that add up: from the base's run to the head's, or from nothing to one run."""

from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from perfgate.reports import explanation
from perfgate.reports.explanation import Row
from perfgate.reports.html.operators import Operators, provider_name
from perfgate.reports.html.scale import Scale, Span
from perfgate.reports.wording import op_name
from perfgate.result import CaseResult

MAX_OPS = 8
OTHER_OPS, OUTSIDE_OPS = "other operators", "outside operators"
MARGIN = 0.01


@dataclass(frozen=True)
class Step:
    row: Row
    bar: Span
    is_remainder: bool


@dataclass(frozen=True)
class Waterfall:
    """A chart of bars that add up to a total."""

    steps: list[Step]
    total_us: float
    total_bar: Span
    zero: float
    is_a_change: bool  # If not, the steps are parts of one run.
    beside: list[Row]  # Kernels and provider calls, which overlap the ops and so are no step.


def of_change(case: CaseResult) -> Waterfall | None:
    """Charts the rows of the other reports, with their "other" split into operators and the time outside them."""
    rows, total = explanation.rows(case), explanation.profiled_change_us(case)
    if not rows or total is None:
        return None
    # An operator may be called "other" too, but it has calls.
    end = next(position for position, row in enumerate(rows) if not row.calls)
    kind = explanation.summed_kind(case)
    in_ops = sum(op.added_us for op in case.ops if op.kind == kind)
    return _stack(rows[:end], in_ops, total, rows[end + 1 :], is_a_change=True)


def of_run(operators: Operators, kind: str) -> Waterfall | None:
    times = defaultdict[str, float](float)
    for group in operators.of_kind(kind):
        times[group.op or provider_name(group.provider)] += group.head_us
    if not times:
        return None
    largest = sorted(times, key=lambda name: -times[name])[:MAX_OPS]
    rows = [Row(op_name(name) or "unnamed", "", "", times[name], None) for name in largest]
    in_all_us = sum(times.values())
    return _stack(rows, in_all_us, operators.whole_us(kind) if kind == "op" else in_all_us, [], is_a_change=False)


def _stack(named: list[Row], in_ops_us: float, total_us: float, beside: list[Row], is_a_change: bool) -> Waterfall:
    remainders = {OTHER_OPS: in_ops_us - sum(row.added_us for row in named), OUTSIDE_OPS: total_us - in_ops_us}
    # Rounding clears what float arithmetic leaves of nothing, which would print as -0.00 µs.
    rows = named + [Row(name, "", "", rest, None) for name, us in remainders.items() if (rest := round(us, 6))]
    edges = list(accumulate((row.added_us for row in rows), initial=0.0))
    scale = Scale(edges, MARGIN)
    steps = [
        Step(
            replace(row, part=row.added_us / total_us if total_us > 0 else None), scale.between(*ends), at >= len(named)
        )
        for at, (row, ends) in enumerate(zip(rows, pairwise(edges), strict=True))
    ]
    return Waterfall(steps, total_us, scale.between(0.0, total_us), scale.at(0.0), is_a_change, beside)
