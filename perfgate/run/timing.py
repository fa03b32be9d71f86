"""Warms a pair's case up, plans its rounds, and times them."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from perfgate.normalize.sample import Role
from perfgate.run.pair import Pair, Runs
from perfgate.run.schedule import ROBUST_ROUNDS, VERY_SLOW_RUN_US, Plan, is_steady
from perfgate.run.values import in_blocks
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
