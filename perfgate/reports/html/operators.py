"""The operators of a case or of a trace in one form, so that both get the same views."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from perfgate.normalize.source import Where
from perfgate.normalize.summary import OpSummary, Subtotal, TraceSummary
from perfgate.reports.explanation import profiled_change_us
from perfgate.reports.wording import line_name, module_name
from perfgate.result import CaseResult, OpChange


@dataclass(frozen=True)
class Operators:
    """The op groups of a case or a trace."""

    groups: list[OpChange]
    compared: bool  # If not, only the head's side of each group means anything.
    run_us: float  # The head's mean profiled run.
    where: Sequence[Where]
    statistics: Mapping[tuple[str, str, str, str, str], OpSummary | Subtotal]  # By kind, op, provider, shape and node.
    has_spread: bool = True  # One run has none.

    def of_kind(self, kind: str) -> list[OpChange]:
        return [group for group in self.groups if group.kind == kind]

    def whole_us(self, kind: str) -> float:
        """Returns the denominator of shares: the run, or the summed work if concurrency makes that more."""
        return max(self.run_us, sum(group.head_us for group in self.of_kind(kind)))


def of_case(case: CaseResult) -> Operators:
    run_us = case.profiled.head_us if case.profiled else 0.0
    return Operators(case.ops, profiled_change_us(case) is not None, run_us, case.where, {})


def of_trace(summary: TraceSummary) -> Operators:
    groups = [
        OpChange(
            kind=op.kind,
            op=_name(op),
            provider=op.provider,
            shape=op.shape,
            base_us=0.0,
            head_us=op.total_us / summary.runs,
            base_count=0,
            head_count=op.calls / summary.runs,
            head_pool=op.pool,
            head_nodes=op.nodes,
        )
        for op in summary.ops
    ]
    subtotals = {(total.kind, total.op, total.provider, total.shape, ""): total for total in summary.subtotals}
    statistics = subtotals | {(op.kind, _name(op), op.provider, op.shape, op.node): op for op in summary.ops}
    # The summary's own `run_us` is a median, which means do not add up to. Its shares give the mean back.
    run_us = min((op.total_us / op.share / summary.runs for op in summary.ops if op.share), default=summary.run_us)
    return Operators(groups, False, run_us, summary.where, statistics, summary.runs > 1)


def _name(op: OpSummary) -> str:
    """Names a row by its op or, however else the trace was grouped, by its provider, line or module."""
    module = "" if op.module is None else module_name(op.module)
    return op.op or op.provider or " in ".join(filter(None, (line_name(op.file, op.line), module))) or "unknown"
