"""Warms a pair's case up, times its rounds, and turns the runs into the values of its measures."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfgate.measures import CPU_TIME, FIRST_ITEM, OWN_CALL, PER_ITEM, THROUGHPUT, Measure
from perfgate.normalize.sample import Role, as_values, values_of_runs
from perfgate.run.pair import Pair, Runs
from perfgate.run.schedule import ROBUST_ROUNDS, VERY_SLOW_RUN_US, Plan, is_steady
from perfgate.stats.arrays import Floats
from perfgate.worker.serve import Ran
from perfgate.worker.stopwatch import Timing

TIMING_S = 0.04  # For each side of a pair, at the least.
BRIEF_S = 0.003  # The same for a check's first pairs, after which most cases are decided.
PATIENT_US = 200_000  # Of warm-up for Python code, which may be filling a cache.
COARSE_CLOCK_S = 0.5  # For `cpu_time`, where its clock ticks about every 10 ms.
MIN_RUN_US = 10  # Reading the clocks takes about this long, so no plan may count on quicker runs.
LOOP_US = 200  # A quicker call is repeated within each run, so that reading the clocks adds little.
MAX_SETTLING_RUNS = 30
STILL_SPEEDING_UP = 0.8
MAX_EXTENSIONS = 3

Batch = Mapping[Role, Ran]  # As many untimed runs of each side.


class Pace(NamedTuple):
    """What one run of a case is. Its first pair decides that for all."""

    loops: int  # The calls in each run.
    run_us: float


ONE_CALL = Pace(1, 0)
ONE_RUN = Plan(0, 1, 1)


def run_us_of(*batches: Batch) -> float:
    """Returns the least that a run of the slowest side has cost, with its preparation."""
    timings = ([timing for batch in batches for timing in batch[role].timings] for role in batches[0])
    return max(min(timing.own + timing.prepared for timing in of_a_side) for of_a_side in timings) / 1000


def settle(pair: Pair, first: Batch, pace: Pace | None) -> list[Batch]:
    """Runs all sides in step, until none is compiling or still getting quicker. Returns the runs from the first on."""
    batches = [first]
    if pace and _is_warm(first, pace):
        return batches
    unsettled = set(pair.workers)
    while unsettled and len(batches) <= MAX_SETTLING_RUNS:
        batches.append(pair.run_untimed(1))
        unsettled = {role for role in unsettled if _is_settling(batches[-2][role], batches[-1][role])}
    return batches


def _is_warm(first: Batch, pace: Pace) -> bool:
    is_at_pace = STILL_SPEEDING_UP * run_us_of(first) * pace.loops < pace.run_us
    return (is_at_pace or pace.run_us >= VERY_SLOW_RUN_US) and not any(ran.has_compiled for ran in first.values())


def _is_settling(earlier: Ran, later: Ran) -> bool:
    is_quicker = later.timings[0].own < STILL_SPEEDING_UP * earlier.timings[0].own
    return is_quicker or later.has_compiled


def find_pace(pair: Pair, warm: list[Batch], can_loop: bool) -> Pace:
    loops = 1
    run_us = run_us_of(*warm[1:])  # The first may have been prepared with the case's setup.
    while can_loop and run_us < LOOP_US / 2:
        loops = math.ceil(loops * LOOP_US / max(run_us, 0.01))
        run_us = run_us_of(pair.run_untimed(3, loops))
    return Pace(loops, max(run_us, MIN_RUN_US))


def steady_rounds(
    pair: Pair, plan: Plan, loops: int, overhead_s: float, patience: float, is_brief: bool
) -> dict[Role, list[Timing]]:
    """Times the plan's rounds, and repeats them in a disturbed pair while that is cheaper than a new pair."""
    started = time.monotonic()
    runs = pair.rounds(plan, loops)
    others = [role for role in runs if role not in (Role.HEAD, Role.ANCHOR)]
    for _ in range(MAX_EXTENSIONS if others and plan is not ONE_RUN else 0):
        head, *rest = (np.median(in_blocks(Runs.of(runs[role]).times, plan), axis=1) for role in (Role.HEAD, *others))
        is_long = (is_brief or len(head) >= ROBUST_ROUNDS) and time.monotonic() - started > overhead_s * patience
        if is_long or all(is_steady(head, other, patience) for other in rest):
            break
        runs = {role: runs[role] + more for role, more in pair.rounds(plan, loops).items()}
    return runs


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
