"""Budgets laid out flat: one rule is one limit on one thing, and becomes one check."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from perfgate.config.budgets import OpBudget, OutputsBudget
from perfgate.config.kinds import KINDS
from perfgate.config.schema import Benchmark
from perfgate.config.serving import labels_of
from perfgate.measures import LATENCY, MEAN, MEASURES, OF_EACH_REQUEST, THROUGHPUT, Measure, of_request
from perfgate.units import Unit

Limit = Literal["max_regression", "max_drift", "max", "min", "max_count", "max_share", "max_wait_share"]

MEASURE_LIMITS: tuple[Limit, ...] = ("max_regression", "max_drift", "max", "min")
OP_LIMITS: tuple[Limit, ...] = ("max_regression", "max", "max_count", "max_share", "max_wait_share")


@dataclass(frozen=True, kw_only=True)
class Rule(ABC):
    """One limit on one thing, such as 5% on the regression of latency."""

    limit: Limit
    value: float
    line: int = 0
    is_backstop: bool = False  # If so, the config does not state it, and it is reported only if it does not pass.

    @property
    @abstractmethod
    def subject(self) -> str: ...

    @property
    @abstractmethod
    def subject_unit(self) -> Unit: ...

    @property
    def name(self) -> str:
        """The name of its check. It holds no values, so approvals and test histories outlive a changed budget."""
        return self.subject if self.limit == "max_regression" else f"{self.subject} {self.limit}"

    @property
    def unit(self) -> Unit:
        """The unit of `value`."""
        if self.is_relative:
            return "change"
        return self.subject_unit if self.limit in ("max", "min") else "count" if self.is_exact else "share"

    @property
    def is_relative(self) -> bool:
        return self.limit in ("max_regression", "max_drift")

    @property
    def is_exact(self) -> bool:
        """Whether one sample settles it, with no chance of error."""
        return self.limit == "max_count"


@dataclass(frozen=True, kw_only=True)
class MeasureRule(Rule):
    measure: Measure

    @property
    def subject(self) -> str:
        return self.measure.label

    @property
    def subject_unit(self) -> Unit:
        return self.measure.unit

    @property
    def is_exact(self) -> bool:
        return self.measure.is_exact


@dataclass(frozen=True, kw_only=True)
class OutputsRule(Rule):
    outputs: OutputsBudget
    subject = "outputs"
    subject_unit = unit = "error"
    is_exact = True

    @property
    def is_implied(self) -> bool:
        """Whether it comes from `--faster`, and not from a budget."""
        return not self.outputs.model_fields_set


@dataclass(frozen=True, kw_only=True)
class OpRule(Rule):
    ops: OpBudget
    subject_unit = "us"

    @cached_property
    def subject(self) -> str:
        chosen = self.ops.model_dump(include={"op", "shape", "provider", "module", "each"}, exclude_none=True)
        return " ".join([f"{self.ops.kind}s", *(f"{key}={value}" for key, value in chosen.items())])


def rules_of(benchmark: Benchmark, line_at: Callable[[Sequence[str | int]], int]) -> Iterator[Rule]:
    """Lists a benchmark's rules. The first is always latency's `max_regression`."""
    defaults = _default_budgets(benchmark)
    labels = dict.fromkeys(labels_of(benchmark.request) if benchmark.server else ())
    for measure in MEASURES:
        for limit in MEASURE_LIMITS:
            value = getattr(getattr(benchmark.budgets, measure.name), limit, None)
            if value is None and limit == "max_regression":
                value = defaults.get(measure)
            if value is not None:
                line = line_at(["budgets", measure.name, limit])
                # An absolute limit was chosen for the list as a whole.
                is_of_each = measure in OF_EACH_REQUEST and limit == "max_regression"
                for label in ("", *(labels if is_of_each else ())):
                    yield MeasureRule(measure=of_request(measure, label), limit=limit, value=value, line=line)
    if outputs := benchmark.budgets.outputs:
        line = line_at(["budgets", "outputs"])
        yield OutputsRule(outputs=outputs, limit="max_regression", value=outputs.atol or 0.0, line=line)
    for index, budget in enumerate(benchmark.budgets.ops):
        for limit in OP_LIMITS:
            if (value := getattr(budget, limit)) is not None:
                yield OpRule(ops=budget, limit=limit, value=value, line=line_at(["budgets", "ops", index, limit]))


def _default_budgets(benchmark: Benchmark) -> dict[Measure, float]:
    """Gives each default `max_regression`. Under load, many requests can suffer while the median looks well."""
    if not (load := benchmark.applied_load):
        return {LATENCY: benchmark.row.default_budget}
    own = benchmark.budgets.latency.max_regression
    latency = KINDS["server"].default_budget if own is None else own
    same_slowdown = float(f"{latency / (1 + latency):.2g}")
    return {LATENCY: latency} | ({THROUGHPUT: min(same_slowdown, 0.99)} if load.clients else {MEAN: 2 * latency})


def rules_for(
    rules: Sequence[Rule], measures: Collection[Measure], of_the_suite: Collection[Measure]
) -> tuple[Rule, ...]:
    """Picks the rules of a discovered case that gives `measures`. One with no budget of its own gets latency's."""

    def applies(rule: Rule) -> bool:
        measure = rule.measure if isinstance(rule, MeasureRule) else None
        return measure in measures or (LATENCY in measures and measure not in of_the_suite)

    latency, by_name = rules[0], {rule.name: rule for rule in rules}
    assert isinstance(latency, MeasureRule)
    main = [by_name.get(each.name) or replace(latency, measure=each) for each in MEASURES if each in measures]
    return (*main, *(rule for rule in rules if applies(rule) and rule not in main))


def selects(budget: OpBudget, kind: str, op: str, provider: str, shape: str) -> bool:
    if kind != budget.kind or not (fits(budget.op, op) and fits(budget.provider, provider)):
        return False
    if budget.shape is None:
        return True
    pattern = "*" + budget.shape if budget.shape.startswith("[") else budget.shape
    return any(fits(pattern, tensor, r"[^,\[]*") for tensor in re.findall(r"\w*\[[^\]]*\]", shape))


def is_within(pattern: str, module: str) -> bool:
    return fits(pattern, module) or fits(f"{pattern}.*", module)


def fits(pattern: str | None, text: str, star: str = ".*") -> bool:
    if pattern is None:
        return True
    return re.fullmatch(star.join(map(re.escape, pattern.split("*"))), text, re.DOTALL) is not None
