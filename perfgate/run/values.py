"""Turns one process's timed runs into the values of its measures."""

import math

import numpy as np

from perfgate.measures import CPU_TIME, FIRST_ITEM, OWN_CALL, PER_ITEM, THROUGHPUT, Measure
from perfgate.normalize.sample import as_values, values_of_runs
from perfgate.run.pair import Runs
from perfgate.run.schedule import Plan
from perfgate.stats.arrays import Floats


def in_blocks(values: Floats, plan: Plan) -> Floats:
    """Arranges runs in a row for each round, without those that the plan drops."""
    return values.reshape(-1, plan.block)[:, plan.dropped :]


def values_of(runs: Runs, plan: Plan, has_coarse_clocks: bool) -> dict[Measure, Floats]:
    cpu_times = in_blocks(runs.cpu_times, plan).mean(axis=1)
    # A clock that ticks slowly says something only about many runs together, and nothing if it never ticked.
    cpu_time = (float(runs.cpu_times.mean()) or None) if has_coarse_clocks else cpu_times
    return values_of_runs(in_blocks(runs.times, plan)) | as_values({CPU_TIME: cpu_time}) | _of_a_stream(runs, plan)


def doubt_of(runs: Runs) -> float:
    """Gives the log of how much longer a run may be than it reads.

    Time that was taken for a wait in error is there in every run, but true waits come and go.
    """
    return math.log1p(float(runs.doubts.min() / max(np.median(runs.times), 1e-3)))


def _of_a_stream(runs: Runs, plan: Plan) -> dict[Measure, Floats]:
    """Computes the measures of a stream, leaving out any that some run does not give."""
    if np.isnan(runs.items).all():
        return {}
    with np.errstate(divide="ignore", invalid="ignore"):
        per_item = np.where(runs.items > 1, (runs.to_last_item - runs.to_first_item) / (runs.items - 1), np.nan)
    rate = np.where(runs.items > 0, runs.items / runs.times * 1e6, np.nan)
    found = {FIRST_ITEM: runs.to_first_item, PER_ITEM: per_item, THROUGHPUT: rate, OWN_CALL: runs.to_return}
    by_round = {measure: np.median(in_blocks(values, plan), axis=1) for measure, values in found.items()}
    return {measure: values for measure, values in by_round.items() if np.isfinite(values).all()}
