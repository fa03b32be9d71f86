"""Clocks that go on when the user's code freezes time."""

import time
from functools import partial

# freezegun replaces the function itself in every module that holds it.
perf_counter_ns = partial(time.perf_counter_ns)
_EPOCH_NS = time.time_ns() - perf_counter_ns()


def time_ns() -> int:
    """Reads the time of day from the steady clock, which time-machine leaves alone."""
    return _EPOCH_NS + perf_counter_ns()
