"""Steps that add up: from the base's run to the head's, or from nothing to one run."""

from collections.abc import Sequence
from itertools import accumulate

from more_itertools import map_reduce

from perfgate.reports import explanation
from perfgate.reports.explanation import Row
from perfgate.reports.html.operators import Operators
from perfgate.reports.html.plot import Scale
from perfgate.reports.wording import op_name
from perfgate.result import CaseResult

MAX_OPS = 8


class Waterfall:
    """A chart of bars that add up to a total: the named ops, the other ops, and the time outside them."""

    def __init__(self, named: list[Row], in_ops_us: float, total_us: float, beside: Sequence[Row] = ()) -> None:
        """`beside` are kernels and provider calls, which overlap the ops and so are no step."""
        others_us = in_ops_us - sum(row.added_us for row in named)
        remainders = {"other operators": others_us, "outside operators": total_us - in_ops_us}
        # Rounding clears what float arithmetic leaves of nothing, which would print as -0.00 µs.
        self.rows = named + [Row(name, rest) for name, us in remainders.items() if (rest := round(us, 6))]
        self.edges = list(accumulate((row.added_us for row in self.rows), initial=0.0))
        self.scale = Scale(self.edges, margin=0.01)
        self.total_us = total_us
        self.beside = beside

    def has_shares(self) -> bool:
        return self.total_us > 0 and all(abs(row.added_us) <= explanation.MAX_PART * self.total_us for row in self.rows)


def of_change(case: CaseResult) -> Waterfall | None:
    """Charts the rows of the other reports."""
    if not (rows := explanation.rows(case)):
        return None
    # An operator may be called "other" too, but it has calls.
    end = next(position for position, row in enumerate(rows) if not row.calls)
    kind = explanation.summed_kind(case)
    in_ops_us = sum(op.added_us for op in case.ops if op.kind == kind)
    return Waterfall(rows[:end], in_ops_us, explanation.profiled_change_us(case) or 0, rows[end + 1 :])


def of_run(operators: Operators, kind: str) -> Waterfall | None:
    times: dict[str, float] = map_reduce(operators.of_kind(kind), lambda each: each.op, lambda each: each.head_us, sum)
    largest = sorted(times, key=lambda name: -times[name])[:MAX_OPS]
    rows = [Row(op_name(name) or "unnamed", times[name]) for name in largest]
    in_ops_us = sum(times.values())
    return Waterfall(rows, in_ops_us, operators.whole_us(kind) if kind == "op" else in_ops_us) if rows else None
