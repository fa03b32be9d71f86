"""The level of each of many things, from panels in which a few of them were measured side by side.

A value is its thing's level, plus an effect of its panel that all members share, plus noise.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from perfgate.stats.arrays import Floats
from perfgate.stats.student import t_quantile

Panel = Mapping[str, float]
# Until there are enough values to show their own noise, this much is assumed, with this weight in degrees of freedom.
ASSUMED_SD, ASSUMED_DEGREES = 0.015, 2
FAR_OUT_MADS, MIN_DEGREES_TO_TRIM = 3.5, 20


class Levels:
    """A least-squares fit of the levels, with Huber's clipping of outliers. Only differences mean anything."""

    def __init__(self, panels: Sequence[Panel]) -> None:
        self._number = {name: n for n, name in enumerate(dict.fromkeys(name for each in panels for name in each))}
        count, sizes = len(self._number), np.array([len(each) for each in panels], np.int64)
        thing = np.array([self._number[name] for each in panels for name in each], np.int64)
        values, panel = np.array([v for each in panels for v in each.values()]), np.repeat(np.arange(len(sizes)), sizes)
        weights = np.zeros((count, count))
        for members in np.split(thing, sizes.cumsum())[:-1]:
            weights[np.ix_(members, members)] += np.eye(len(members)) - 1 / len(members)
        self._inverse = np.linalg.pinv(weights, 1e-9, hermitian=True) if count else weights
        self._estimable = weights @ self._inverse
        left = len(values) - len(sizes) - round(float(self._estimable.trace()))
        self.degrees = left + ASSUMED_DEGREES

        def centred(own: Floats) -> Floats:
            return own - (np.bincount(panel, own) / sizes)[panel]

        def rest_after_fitting(own: Floats) -> Floats:
            self._levels = self._inverse @ np.bincount(thing, centred(own), count)
            return centred(own - self._levels[thing])

        rest, kept = rest_after_fitting(values), 1.0
        self._squares = np.bincount(thing, rest**2, count)
        self._precisions = weights.diagonal()
        if left >= MIN_DEGREES_TO_TRIM and (limit := FAR_OUT_MADS * float(np.median(np.abs(rest)))) > 0:
            kept = float(np.mean(np.abs(rest) <= limit))
            rest = rest_after_fitting(values - rest + rest.clip(-limit, limit))
        self.sd = math.sqrt((float(rest @ rest) / kept**2 + ASSUMED_DEGREES * ASSUMED_SD**2) / self.degrees)

    def of(self, name: str) -> tuple[float, float]:
        """Gives a level and a rough variance, which is larger if the thing's own values disagree."""
        number = self._number[name]
        precision = self._precisions[number]
        noise = (self._squares[number] + ASSUMED_DEGREES * self.sd**2) / (precision + ASSUMED_DEGREES - 1)
        return self._levels[number], noise / precision

    def between(self, first: str, second: str) -> tuple[float, float] | None:
        return self.total([(first, second)], 0.025)

    def total(self, spans: Sequence[tuple[str, str]], tail: float) -> tuple[float, float] | None:
        """Estimates a sum of differences, and its margin: how far it is off with probability `tail` each way.

        Each span is from one thing to another. None if no chain of panels links the things in them.
        """
        totals = Counter(second for _, second in spans)
        totals.subtract(first for first, _ in spans)
        if any(weight and name not in self._number for name, weight in totals.items()):
            return None
        contrast = np.array([totals[name] for name in self._number])
        if not np.allclose(self._estimable @ contrast, contrast, atol=1e-6):
            return None
        error = self.sd * math.sqrt(max(0.0, float(contrast @ self._inverse @ contrast)))
        return float(contrast @ self._levels), t_quantile(tail, self.degrees) * error
