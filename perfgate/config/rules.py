"""Budgets laid out flat: one rule is one limit on one thing, and becomes one check."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from perfgate.config.schema import Benchmark, OpBudget

Metric = Literal["latency", "p95", "load_time", "memory"]
Limit = Literal["max_regression", "max_drift", "max", "max_count", "max_share", "max_wait_share"]

METRICS: tuple[Metric, ...] = ("latency", "p95", "load_time", "memory")
METRIC_LIMITS: tuple[Limit, ...] = ("max_regression", "max_drift", "max")
OP_LIMITS: tuple[Limit, ...] = ("max_regression", "max", "max_count", "max_share", "max_wait_share")


@dataclass(frozen=True)
class Rule:
    subject: Metric | OpBudget
    limit: Limit
    value: float
    line: int = 0

    @property
    def name(self) -> str:
        """Free of values, so that approvals and test histories outlive a changed budget."""
        if isinstance(self.subject, str):
            words: list[str] = [self.subject]
        else:
            chosen = self.subject.model_dump(include={"op", "shape", "provider", "each"}, exclude_none=True)
            words = [f"{self.subject.kind}s", *(f"{key}={value}" for key, value in chosen.items())]
        return " ".join(words if self.limit == "max_regression" else [*words, self.limit])

    @property
    def is_relative(self) -> bool:
        return self.limit in ("max_regression", "max_drift")


def rules_of(benchmark: Benchmark, line_at: Callable[[Sequence[str | int]], int]) -> Iterator[Rule]:
    for metric in METRICS:
        for limit in METRIC_LIMITS:
            value = getattr(getattr(benchmark.budgets, metric), limit)
            if value is None and (metric, limit) == ("latency", "max_regression"):
                value = 0.05 if benchmark.model else 0.10
            if value is not None:
                yield Rule(metric, limit, value, line_at(["budgets", metric, limit]))
    for index, budget in enumerate(benchmark.budgets.ops):
        for limit in OP_LIMITS:
            if (value := getattr(budget, limit)) is not None:
                yield Rule(budget, limit, value, line_at(["budgets", "ops", index, limit]))


def selects(budget: OpBudget, kind: str, op: str, provider: str, shape: str) -> bool:
    if kind != budget.kind or not (_fits(budget.op, op) and _fits(budget.provider, provider)):
        return False
    if budget.shape is None:
        return True
    pattern = "*" + budget.shape if budget.shape.startswith("[") else budget.shape
    return any(_fits(pattern, tensor, r"[^,\[]*") for tensor in re.findall(r"\w*\[[^\]]*\]", shape))


def _fits(pattern: str | None, text: str, star: str = ".*") -> bool:
    if pattern is None:
        return True
    return re.fullmatch(star.join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None
