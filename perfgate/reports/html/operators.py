"""The operators of a case or of a trace in one form, so that both get the same views."""

from collections.abc import Sequence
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
    summaries: list[OpSummary] | None = None  # For a trace, one for each of `groups`.
    subtotals: Sequence[Subtotal] = ()
    where: Sequence[Where] = ()
    has_spread: bool = True  # One run has none.

    def of_kind(self, kind: str) -> list[OpChange]:
        return [group for group in self.groups if group.kind == kind]

    def whole_us(self, kind: str) -> float:
        """Returns the denominator of shares: the run, or the summed work if concurrency makes that more."""
        return max(self.run_us, sum(group.head_us for group in self.of_kind(kind)))


def of_case(case: CaseResult) -> Operators:
    run_us = case.profiled.head_us if case.profiled else 0.0
    return Operators(case.ops, profiled_change_us(case) is not None, run_us, where=case.where)


def of_trace(summary: TraceSummary) -> Operators:
    groups = [
        OpChange(
            kind=op.kind,
            op=op.op or ("" if op.provider else _place_name(op)),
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
    # The summary's own `run_us` is a median, which means do not add up to. Its shares give the mean back.
    wholes = [op.total_us / op.share / summary.runs for op in summary.ops if op.share]
    run_us = min(wholes, default=summary.run_us)
    return Operators(groups, False, run_us, summary.ops, summary.subtotals, summary.where, summary.runs > 1)


def _place_name(op: OpSummary) -> str:
    module = "" if op.module is None else module_name(op.module)
    return " in ".join(filter(None, (line_name(op.file, op.line), module))) or "unknown"


def provider_name(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")
