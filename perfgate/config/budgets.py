"""The keys under `budgets`."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from perfgate.config.values import Count, Percent, Rate, Section, Size, Time, Tolerance, listed, shape_pattern


def _can_fail(share: float) -> float:
    if share >= 1:
        raise ValueError("this cannot go over 100%, so the budget could never fail. Lower it")
    return share


Share = Annotated[Percent, AfterValidator(_can_fail)]


class TimeBudget(Section):
    max_regression: Percent | None = None
    """How much worse than the base the head may be."""
    max_drift: Percent | None = None
    """How much worse than the last approved state the head may be."""
    max: Time | None = None
    """An absolute limit. With the default `noise`, a time fails only if it is about 30% over this."""


class SizeBudget(TimeBudget):
    max: Size | None = None
    """An absolute limit."""


class GrowthBudget(Section):
    max: Size | None = None
    """How much each run or request may keep."""


class RateBudget(Section):
    max_regression: Share | None = None
    """How far below the base's the head's may drop."""
    min: Rate | None = None
    """An absolute limit."""


class ScoreBudget(RateBudget):
    min: Tolerance | None = None
    """An absolute limit."""


class CostBudget(TimeBudget):
    max: Tolerance | None = None
    """An absolute limit."""


class ErrorsBudget(Section):
    max: Share | None = None
    """The share of requests that may fail."""


class OutputsBudget(Section):
    atol: Tolerance | None = None
    """Every value must lie within atol + rtol × |the base's value|."""
    rtol: Tolerance | None = None
    min_cosine: Annotated[Tolerance, Field(le=1)] | None = None
    """The least cosine similarity of each output with the base's."""
    names: Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] = []
    """Which outputs to compare; all by default. * matches anything."""

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if not self.model_fields_set - {"names"}:
            raise ValueError("this budget sets no limit. Add atol, rtol or min_cosine")
        return self


class OpBudget(Section):
    op: str | None = None
    """An operator type. * matches anything."""
    shape: Annotated[str, AfterValidator(shape_pattern)] | None = None
    """Matches any input or output, as in "float[1,64,*,*]"."""
    provider: str | None = None
    module: str | None = None
    """The path of a module, with all that is inside it, as in "layers.*.attn"."""
    kind: Literal["op", "kernel", "api"] = "op"
    each: Literal["op", "shape"] | None = None
    """Judge every operator, or every operator and shape, alone. By default matches are summed."""
    max_regression: Percent | None = None
    max: Time | None = None
    """Self time in one run."""
    max_count: Count | None = None
    """Calls in one run."""
    max_share: Percent | None = None
    """Share of the run's time."""
    max_wait_share: Percent | None = None
    """Share of the operator's time that is spent waiting for the thread pool."""
    min_added: Time = Field(default_factory=lambda: 5.0)
    """max_regression ignores a gain below this, a call. 5us by default."""
    min_share: Percent = Field(default_factory=lambda: 0.01)
    """max_regression ignores a group below this share of the run. 1% by default."""

    @model_validator(mode="after")
    def _sets_a_limit(self) -> Self:
        if not any(key.startswith("max") for key in self.model_fields_set):
            raise ValueError("this budget sets no limit. Add one, such as max_regression: 10%")
        return self


class Budgets(Section):
    latency: TimeBudget = Field(default_factory=TimeBudget)
    """The median run. max_regression is 5% for a model or a Python benchmark, 15% under load, and else 10%."""
    mean: TimeBudget = Field(default_factory=TimeBudget)
    """The mean run, which sees a slowdown that hits only some runs."""
    p95: TimeBudget = Field(default_factory=TimeBudget)
    p99: TimeBudget = Field(default_factory=TimeBudget)
    load_time: TimeBudget = Field(default_factory=TimeBudget)
    cold_start: TimeBudget = Field(default_factory=TimeBudget)
    """In a new process: the imports, the load or setup, and the first run."""
    cpu_time: TimeBudget = Field(default_factory=TimeBudget)
    """The processor time of one run, over all threads and child processes."""
    memory: SizeBudget = Field(default_factory=SizeBudget)
    """The peak resident memory of the worker and its child processes."""
    run_memory: SizeBudget = Field(default_factory=SizeBudget)
    """The most memory that one run holds above what it began with."""
    memory_growth: GrowthBudget = Field(default_factory=GrowthBudget)
    """The memory that each run or request keeps for good, once warm."""
    compiles: CostBudget = Field(default_factory=CostBudget)
    """How many graphs torch.compile and JAX compile."""
    graph_breaks: CostBudget = Field(default_factory=CostBudget)
    compile_time: TimeBudget = Field(default_factory=TimeBudget)
    """The time spent compiling, with empty caches."""
    size: SizeBudget = Field(default_factory=SizeBudget)
    """The model's files."""
    first_item: TimeBudget = Field(default_factory=TimeBudget)
    """The time to a stream's first item."""
    per_item: TimeBudget = Field(default_factory=TimeBudget)
    """The mean time between a stream's later items."""
    throughput: RateBudget = Field(default_factory=RateBudget)
    """Items a second."""
    errors: ErrorsBudget = Field(default_factory=ErrorsBudget)
    """Requests that fail under load. Without this budget, any failure is an error."""
    score: ScoreBudget = Field(default_factory=ScoreBudget)
    """A result whose unit is `higher` under `units`."""
    cost: CostBudget = Field(default_factory=CostBudget)
    """A result whose unit is `lower` under `units`."""
    outputs: OutputsBudget | None = None
    """How far the head's outputs may differ from the base's."""
    ops: list[OpBudget] = []
