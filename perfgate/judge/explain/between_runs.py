"""Notices when a command spends longer between its runs, which no latency includes."""

import numpy as np

from perfgate.judge.evidence import Series
from perfgate.stats.arrays import median_of
from perfgate.units import time

MIN_RATIO = 1.25
MIN_SHARE_OF_RUN = 0.1
MIN_ADDED_US = 50  # A loop's own overhead moves by less than this from process to process.


def longer_pauses(head: Series, base: Series) -> list[str]:
    """Warns if the pauses grew. Between interleaved runs they are perfgate's own, so only whole programs count."""
    if not head.live or head.ran_in_workers:
        return []
    was, now = _pauses_us(base), _pauses_us(head)
    if not was or not now:
        return []
    _, before, base_upper = np.percentile(was, [25, 50, 75]).tolist()
    head_lower, after, _ = np.percentile(now, [25, 50, 75]).tolist()
    run_us = median_of(np.concatenate([profile.run_us for profile in base.profiles]))
    is_clear = head_lower > base_upper and after > MIN_RATIO * before
    if not is_clear or after - before < max(MIN_ADDED_US, MIN_SHARE_OF_RUN * run_us):
        return []
    return [
        f"The time between runs grew from {time(before)} to {time(after)}, beside runs of {time(run_us)}. Latency "
        "leaves it out, so look at what the command does between its calls of the runtime."
    ]


def _pauses_us(side: Series) -> list[float]:
    return [profile.between_runs_us for profile in side.profiles if profile.between_runs_us is not None]
