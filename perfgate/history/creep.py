"""The change over a segment of versions that lies in none of its steps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from perfgate.stats.levels import Levels

CREEP_SHARE = 0.25  # Of the error rate. The rest is for the steps.


class CreepTest(NamedTuple):
    """The size of a segment's creep, in logarithms."""

    estimate: float
    margin: float  # Of its 95% interval.
    is_sure: bool

    def is_creep(self, min_step: float) -> bool:
        return self.is_sure and abs(math.expm1(self.estimate)) >= min_step


def creep_in(runs: Sequence[Sequence[str]], fit: Levels, alpha: float) -> CreepTest | None:
    """Estimates creep from the ends of `runs`, each of which holds the versions between one step and the next.

    A steady trend is evidence too, and far stronger, since it rests on every version.
    """
    ends = [term for run in runs for term in ((run[-1], 1.0), (run[0], -1.0))]
    usual, strict = fit.of(ends, 0.025), fit.of(ends, alpha / 4)
    if usual is None or strict is None:
        return None
    places, shifts = dict[str, float](), dict[str, int]()
    for place, (shift, name) in enumerate((shift, name) for shift, run in enumerate(runs) for name in run):
        places.setdefault(name, place)
        shifts.setdefault(name, shift)
    estimate, margin = usual
    slope, slope_margin = fit.trend(places, shifts, alpha / 4) or (0.0, 0.0)
    has_a_trend = abs(estimate) > margin and slope * math.copysign(1, estimate) > slope_margin
    return CreepTest(estimate, margin, abs(estimate) > strict[1] or has_a_trend)
