"""Confidence bounds that stay valid when one looks at the data again and again."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, takewhile
from statistics import NormalDist

import numpy as np

from perfgate.stats.arrays import Floats
from perfgate.stats.student import t_quantile

MIN_PAIRS = 4
PAIRS_TO_PASS = 9  # A slowdown that only 30% of processes have is then missed by under 5% of checks.
MISS_RATE = 0.05  # How often a check that is truly over its budget may pass.
FIRST_LOOK_SHARE = 0.3  # Each look spends this share of the error rate that is left.
POWER = 0.9  # How often a change that counts as resolvable is settled.


@dataclass(frozen=True)
class Risk:
    """A false-alarm rate, and which looks at the data have spent it."""

    alpha: float
    extra_look: int | None = None  # The size of a look between the scheduled ones, after which sampling went on.
    is_last_look: bool = False  # If so, this look spends all that is left.
    is_only_look: bool = False  # If so, the bounds are the ordinary ones, which hold for a single look.

    def split(self, ways: float) -> "Risk":
        return replace(self, alpha=self.alpha / ways)


@dataclass(frozen=True)
class Interval:
    """An estimate and its bounds: `low` errs with probability at most alpha, and `high` with at most MISS_RATE."""

    estimate: float
    low: float
    high: float
    can_narrow: bool = False  # Whether more samples in this job would help.

    @classmethod
    def point(cls, value: float) -> "Interval":
        return cls(value, value, value)

    def widened(self, below: float, above: float) -> "Interval":
        """Adds an independent error."""
        own_below, own_above = self.estimate - self.low, self.high - self.estimate
        low, high = self.estimate - math.hypot(own_below, below), self.estimate + math.hypot(own_above, above)
        return Interval(self.estimate, low, high, self.can_narrow and own_above > above)

    def through(self, monotonic: Callable[[float], float]) -> "Interval":
        low, high = sorted((monotonic(self.low), monotonic(self.high)))
        return Interval(monotonic(self.estimate), low, high, self.can_narrow)

    def exp(self, minus: float = 0.0) -> "Interval":
        return self.through(lambda x: math.exp(min(x, 50)) - minus)


def looks() -> Iterator[int]:
    """Yields the sample counts at which a verdict is considered: 4, 6, 9, 13, 18, 25, 36..."""
    return (round(4.5 * 2 ** (step / 2)) for step in count())


def is_look(samples: int) -> bool:
    return samples in takewhile(lambda size: size <= samples, looks())


def pairs_to_fail(alpha: float) -> int:
    """Returns the fewest pairs that may show a slowdown.

    If each process takes one of two speeds by chance, a quarter of all pairs can read slower by the same amount.
    """
    return max(MIN_PAIRS, math.ceil(-math.log(alpha, 4)))


def spent_at(look: int | Floats) -> Floats:
    """Returns the share of an error rate that a look spends. The shares add up to one."""
    return FIRST_LOOK_SHARE * (1 - FIRST_LOOK_SHARE) ** np.asarray(look, dtype=np.float64)


def sequential(values: Sequence[float], risk: Risk) -> Interval:
    """Intersects Student's t bounds on the mean from every look so far. All of the values make the newest look."""
    if len(values) == 1:
        return Interval(values[0], -math.inf, math.inf, can_narrow=True)
    data = np.asarray(values)
    means, margins = _at_each_look(data, risk, risk.alpha, pairs_to_fail(risk.alpha))
    estimate = float(means[-1])
    lows = means - margins
    means, margins = _at_each_look(data, risk, MISS_RATE, PAIRS_TO_PASS)
    highs = means + margins
    # An earlier bound that the data has since moved past was one of the rare wrong ones.
    low = lows[lows <= estimate].max()
    high = highs[highs >= estimate].min()
    return Interval(estimate, float(low), float(high), can_narrow=True)


def _at_each_look(data: Floats, risk: Risk, error_rate: float, first_look: int) -> tuple[Floats, Floats]:
    """Returns the mean and its margin at the newest look, and at each earlier one that could have decided."""
    earlier = {*takewhile(lambda size: size < len(data), looks()), risk.extra_look or 0}
    deciding = [size for size in sorted(earlier) if first_look <= size < len(data) and not risk.is_only_look]
    sizes = np.array([*deciding, len(data)])
    # Sums of differences from the first value lose no digits, and are zero if all values are equal.
    offsets = data - data[0]
    sums = offsets.cumsum()[sizes - 1]
    squares = (offsets**2).cumsum()[sizes - 1]
    errors = np.sqrt(np.maximum(squares - sums**2 / sizes, 0) / (sizes - 1) / sizes)
    shares = spent_at(np.arange(len(sizes), dtype=np.float64))
    if risk.is_last_look or risk.is_only_look:
        shares[-1] = 1 - shares[:-1].sum()
    return data[0] + sums / sizes, errors * list(map(t_quantile, error_rate * shares, sizes - 1.0))


def resolvable(pair_sd: float, pairs: int, error_rate: float) -> float:
    """Returns how far the truth must lie from a budget for that many pairs to settle it nine times in ten."""
    pairs = max(pairs, MIN_PAIRS)
    look = len(list(takewhile(lambda size: size < pairs, looks())))
    margin = t_quantile(float(error_rate * spent_at(look)), pairs - 1) + NormalDist().inv_cdf(POWER)
    return math.expm1(margin * pair_sd / math.sqrt(pairs))
