"""Student's t distribution. scipy has it, but importing scipy would take a tenth of a whole check."""

from functools import lru_cache

import numpy as np

from perfgate.stats.arrays import Floats

# t is the sinh of these, so that the steps are fine near zero and still reach the far end of a heavy tail.
GRID = np.linspace(0, 40, 40_001)


@lru_cache(maxsize=4096)
def t_quantile(tail: float, degrees: float) -> float:
    """Returns the value exceeded with probability `tail`, which is at most a half. Good to about four digits."""
    return float(np.sinh(np.interp(-np.log(tail), _minus_log_tails(degrees), GRID)))


@lru_cache(maxsize=64)
def _minus_log_tails(degrees: float) -> Floats:
    density = np.cosh(GRID) * (1 + np.sinh(GRID) ** 2 / degrees) ** (-(degrees + 1) / 2)
    beyond = np.cumsum(density[::-1])[::-1] - density / 2
    tails: Floats = -np.log(np.maximum(beyond / beyond[0] / 2, 1e-300))
    return tails
