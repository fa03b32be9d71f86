"""The measures of a whole model that a budget can limit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from perfgate.units import Unit


@dataclass(frozen=True, kw_only=True, eq=False)
class Measure:
    """A quantity that a budget can limit, such as latency or memory."""

    name: str  # Its key under `budgets`, and the name of its check.
    unit: Unit
    field: str  # Its field in `Measures`.
    # From a process's run times, a row for each round: one value, or one for each round. None if they give none.
    of_runs: Callable[[NDArray[np.float64]], Any] = lambda _: None
    min_runs: int = 1  # In each process.
    needs_a_fresh_process: bool = False  # One that was not forked, and has done nothing else.
    is_exact: bool = False  # If so, one look settles it.
    higher_is_better: bool = False
    lacking: str = "Remove the budget, or use one that does"  # The advice for a benchmark that does not give it.
    max_job_noise: float = float("inf")  # Caps the config's `noise`.
    floor: float = 1e-6  # Less counts as this much, since the ratio of two trifles means nothing.
    request: str = ""  # The label of one request of a list, if it is about that alone.

    @property
    def label(self) -> str:
        return f"{self.name} {self.request}".strip()


def _p95(runs_us: NDArray[np.float64]) -> float | None:
    return float(np.percentile(runs_us, 95)) if runs_us.size > 1 else None


def _p99(runs_us: NDArray[np.float64]) -> float | None:
    return float(np.percentile(runs_us, 99)) if runs_us.size >= P99.min_runs else None


LATENCY = Measure(name="latency", unit="us", field="latency_us", of_runs=lambda runs: np.median(runs, axis=1))
MEAN = Measure(name="mean", unit="us", field="mean_us", of_runs=np.mean, min_runs=20)
P95 = Measure(name="p95", unit="us", field="p95_us", of_runs=_p95, min_runs=60)
P99 = Measure(name="p99", unit="us", field="p99_us", of_runs=_p99, min_runs=300, lacking="It needs 300 or more runs")
LOAD_TIME = Measure(name="load_time", unit="us", field="load_us", needs_a_fresh_process=True)
_IN_A_WORKER = "It needs a benchmark that perfgate runs itself, on a system that can measure it"
COLD_START = Measure(
    name="cold_start", unit="us", field="cold_start_us", needs_a_fresh_process=True, lacking=_IN_A_WORKER
)
CPU_TIME = Measure(name="cpu_time", unit="us", field="cpu_us", lacking=_IN_A_WORKER)
# Peak memory hardly depends on what else the machine is doing.
MEMORY = Measure(name="memory", unit="bytes", field="peak_bytes", needs_a_fresh_process=True, max_job_noise=0.02)
_IN_PYTHON = "It needs a Python benchmark or a suite, whose run can be repeated"
_of_runs = partial(Measure, unit="bytes", lacking=_IN_PYTHON, max_job_noise=0.02)
RUN_MEMORY = _of_runs(name="run_memory", field="run_bytes", floor=10_000)
MEMORY_GROWTH = _of_runs(name="memory_growth", field="growth_bytes", floor=500)
_of_compilers = partial(Measure, lacking=_IN_PYTHON, needs_a_fresh_process=True)
COMPILES = _of_compilers(name="compiles", unit="count", field="compiles", is_exact=True)
GRAPH_BREAKS = _of_compilers(name="graph_breaks", unit="count", field="graph_breaks", is_exact=True)
COMPILE_TIME = _of_compilers(name="compile_time", unit="us", field="compile_us")

SIZE = Measure(name="size", unit="bytes", field="size_bytes", is_exact=True, lacking="Only a `model` has a size")
_OF_A_STREAM = "It needs a `python` run that yields two or more items, or a server that streams them"
FIRST_ITEM = Measure(name="first_item", unit="us", field="first_item_us", lacking=_OF_A_STREAM)
PER_ITEM = Measure(name="per_item", unit="us", field="per_item_us", lacking=_OF_A_STREAM)
THROUGHPUT = Measure(
    name="throughput", unit="rate", field="throughput", higher_is_better=True, lacking="Set `items`, or yield them"
)
ERRORS = Measure(name="errors", unit="share", field="errors", lacking="It needs a `server`, or a `load`")
_IN_UNITS = "It needs a result whose unit is listed under `units`"
SCORE = Measure(name="score", unit="count", field="score", higher_is_better=True, lacking=_IN_UNITS)
COST = Measure(name="cost", unit="count", field="cost", lacking=_IN_UNITS)

# These have no budget in the config, and are not stored.
FIRST_CALL = Measure(name="first_call", unit="us", field="")  # Of a case in a process, unless it compiled.
OWN_CALL = Measure(name="own_call", unit="us", field="")  # Without going through a result that can be iterated.

MEASURES = (
    *(LATENCY, MEAN, P95, P99, LOAD_TIME, MEMORY, SIZE),
    *(FIRST_ITEM, PER_ITEM, THROUGHPUT, CPU_TIME, COLD_START, ERRORS, SCORE, COST),
    *(RUN_MEMORY, MEMORY_GROWTH, COMPILES, GRAPH_BREAKS, COMPILE_TIME),
)
OF_EACH_REQUEST = (LATENCY, MEAN, P95, P99, FIRST_ITEM, PER_ITEM)


@cache
def of_request(measure: Measure, request: str) -> Measure:
    """Returns the measure for one request of a list, or for all if none is named."""
    return replace(measure, request=request) if request else measure


class Measures(Struct, frozen=True, omit_defaults=True):
    """One value of each measure, as results and baselines store them."""

    latency_us: float
    p95_us: float | None = None
    load_us: float | None = None
    peak_bytes: float | None = None
    mean_us: float | None = None
    size_bytes: float | None = None
    first_item_us: float | None = None
    per_item_us: float | None = None
    throughput: float | None = None  # Items a second.
    cpu_us: float | None = None
    cold_start_us: float | None = None
    p99_us: float | None = None
    errors: float | None = None  # The share of requests that failed.
    score: float | None = None
    cost: float | None = None
    run_bytes: float | None = None
    growth_bytes: float | None = None
    compiles: float | None = None
    graph_breaks: float | None = None
    compile_us: float | None = None
    requests: "dict[str, dict[str, float]]" = {}  # For each request of a list, by its label: these same fields.

    def get(self, measure: Measure) -> float | None:
        if measure.request:
            return self.requests.get(measure.request, {}).get(measure.field)
        value: float | None = getattr(self, measure.field)
        return value


# The measures whose change a profile of the runs can explain.
ABOUT_RUN_TIME = frozenset(m.name for m in MEASURES if m.unit in ("us", "rate") and not m.needs_a_fresh_process)
