"""How far an estimate may be off because whole jobs differ, from an assumed noise and the recordings' own spread."""

import math
from collections.abc import Sequence
from functools import cache
from statistics import NormalDist

import numpy as np

from perfgate.stats.intervals import MISS_RATE

# The assumed noise counts for this many degrees of freedom, as a few recordings can agree by chance.
WEIGHT_OF_NOISE = 0.5

Jobs = Sequence[Sequence[float]]  # Sets of log times, each of one thing from separate jobs.


def job_error(jobs: Jobs, noise: float, variance: float, variance_of_one: float, alpha: float) -> tuple[float, float]:
    """Returns how far below and above an estimate the truth may lie.

    `variance` is the estimate's, in units of one job's. `variance_of_one` is what it would be with one recording a
    side, whose lower bound this one is never looser than.
    """
    assumed, (degrees, squares) = noise / math.sqrt(2), _spread(jobs)
    sd = math.sqrt((WEIGHT_OF_NOISE * assumed**2 + squares) / (WEIGHT_OF_NOISE + degrees))
    ceiling = -NormalDist().inv_cdf(alpha) * math.sqrt(variance_of_one / variance)
    below = min(sd * _critical_value(alpha, degrees, ceiling), assumed * ceiling)
    return below * math.sqrt(variance), sd * _critical_value(MISS_RATE, degrees, math.inf) * math.sqrt(variance)


def noise_if_surely_higher(jobs: Jobs, noise: float) -> float | None:
    """Returns the noise that the recordings show, if it is above the assumed one with 95% confidence."""
    degrees, squares = _spread(jobs)
    if not degrees:
        return None
    from scipy.special import chdtri

    return math.sqrt(2 * squares / degrees) if 2 * squares > noise**2 * chdtri(degrees, 0.05) else None


def _spread(jobs: Jobs) -> tuple[int, float]:
    return sum(len(each) - 1 for each in jobs), float(sum(np.var(each) * len(each) for each in jobs))


@cache
def _critical_value(rate: float, degrees: int, ceiling: float) -> float:
    """Finds the multiple of the combined sd that an error passes at `rate`, if jobs differ by the assumed noise.

    Where the ceiling alone uses up most of the rate, the spread still gets half of it, or it could never help.
    """
    if not degrees:
        return -NormalDist().inv_cdf(rate)
    from scipy.special import ndtr

    chi = np.linspace(1e-3, math.sqrt(degrees) + 8, 500)
    log_density = (degrees - 1) * np.log(chi) - chi**2 / 2
    weights = np.exp(log_density - log_density.max())
    sds = np.sqrt((WEIGHT_OF_NOISE + chi**2) / (WEIGHT_OF_NOISE + degrees))
    allowed, low, high = max(rate, float(ndtr(-ceiling)) + rate / 2), 0.0, 100.0
    while high - low > 1e-6:
        middle = (low + high) / 2
        errs = np.average(ndtr(-np.minimum(middle * sds, ceiling)), weights=weights)
        low, high = (middle, high) if errs > allowed else (low, middle)
    return high
