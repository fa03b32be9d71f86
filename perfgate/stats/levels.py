"""The level of each of many things, from panels in which a few of them were measured side by side.

A value is its thing's level, plus an effect of its panel that all members share, plus noise.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from perfgate.stats.student import t_quantile

Panel = Mapping[str, float]
# Until there are enough values to show their own noise, this much is assumed, with this weight in degrees of freedom.
ASSUMED_SD, ASSUMED_DEGREES = 0.015, 2


class Levels:
    """A least-squares fit. Only differences between levels mean anything."""

    def __init__(self, panels: Sequence[Panel]) -> None:
        self._number = {name: n for n, name in enumerate(dict.fromkeys(name for each in panels for name in each))}
        count = len(self._number)
        weights, sums, squares = np.zeros((count, count)), np.zeros(count), 0.0
        for panel in panels:
            members, values = [self._number[name] for name in panel], np.array(list(panel.values()))
            weights[np.ix_(members, members)] += np.eye(len(members)) - 1 / len(members)
            sums[members] += values - values.mean()
            squares += float(values.var()) * len(values)
        self._weights, self._sums = weights, sums
        self._inverse = np.linalg.pinv(weights, 1e-9, hermitian=True) if count else weights
        self._estimable, self._levels = weights @ self._inverse, self._inverse @ sums
        left = sum(len(each) - 1 for each in panels) - round(float(self._estimable.trace()))
        self.degrees = left + ASSUMED_DEGREES
        residue = max(0.0, squares - float(self._levels @ sums))
        self.sd = math.sqrt((residue + ASSUMED_DEGREES * ASSUMED_SD**2) / self.degrees)

    def between(self, first: str, second: str, tail: float = 0.025) -> tuple[float, float] | None:
        """The second level less the first, and its reach: how far it is off with probability `tail` each way.

        None if no chain of panels links the two.
        """
        if first == second or first not in self._number or second not in self._number:
            return (0.0, 0.0) if first == second else None
        contrast = np.zeros(len(self._number))
        contrast[[self._number[first], self._number[second]]] = -1, 1
        if not np.allclose(self._estimable @ contrast, contrast, atol=1e-6):
            return None
        error = self.sd * math.sqrt(max(0.0, float(contrast @ self._inverse @ contrast)))
        return float(contrast @ self._levels), t_quantile(tail, self.degrees) * error

    def trend(self, places: Mapping[str, float], shifts: Mapping[str, int], tail: float) -> tuple[float, float] | None:
        """The slope of the levels over their places, and its reach. Things with the same shift lie on one line."""
        inside = [name for name in places if name in self._number]
        columns = np.zeros((len(self._number), 1 + len(set(shifts.values()))))
        for name in inside:
            columns[self._number[name], [0, 1 + sorted(set(shifts.values())).index(shifts[name])]] = places[name], 1
        others = [number for name, number in self._number.items() if name not in places]
        columns = np.hstack([columns, np.eye(len(self._number))[:, others]])
        weights = columns.T @ self._weights @ columns
        inverse = np.linalg.pinv(weights, 1e-9, hermitian=True)
        if not math.isclose((weights @ inverse)[0, 0], 1, abs_tol=1e-6):
            return None
        slope = float(inverse[0] @ columns.T @ self._sums)
        return slope, t_quantile(tail, self.degrees) * self.sd * math.sqrt(inverse[0, 0])
