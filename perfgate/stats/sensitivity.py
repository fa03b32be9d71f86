"""What the gate can resolve, given how much its samples vary."""

import math
from itertools import takewhile
from statistics import NormalDist

from perfgate.stats.intervals import MIN_PAIRS, looks, spent_at
from perfgate.stats.student import t_quantile

POWER = 0.9


def resolvable(pair_sd: float, pairs: int, error_rate: float) -> float:
    """Returns how far the truth must lie from a budget for that many pairs to settle it nine times in ten."""
    pairs = max(pairs, MIN_PAIRS)
    look = len(list(takewhile(lambda size: size < pairs, looks())))
    margin = t_quantile(float(error_rate * spent_at(look)), pairs - 1) + NormalDist().inv_cdf(POWER)
    return math.expm1(margin * pair_sd / math.sqrt(pairs))
