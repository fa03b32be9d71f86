"""Where a chain of levels probably jumps. This only decides where to measure next, so its priors prove nothing.

It is Barry and Hartigan's product partition model: the chain falls into runs of equal levels, and most neighbours are
in one run. So a run pools its values, and needs few of each.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from perfgate.stats.arrays import Floats
from perfgate.stats.levels import Levels

ODDS_OF_A_JUMP = 0.14
USUAL_RANGE = 8  # Of a new run's level, in times the least jump.


def chances_of_jumps(chain: Sequence[str], fit: Levels, least: float) -> list[float]:
    """Returns the chance of a jump of at least `least` between each two neighbours. Panels must link them all."""
    levels, variances = np.array([fit.of(name) for name in chain]).T
    before = _of_prefixes(levels, variances, least)
    after = _of_prefixes(levels[::-1], variances[::-1], least)[::-1]
    evidence, level, variance = before[1:-1].T
    later_evidence, later_level, later_variance = after[1:-1].T
    chances = np.exp(evidence + later_evidence - before[-1, 0])
    excess = (np.abs(later_level - level) - least) / np.sqrt(variance + later_variance)
    return [chance * NormalDist().cdf(sds) for chance, sds in zip(chances, excess, strict=True)]


def _of_prefixes(levels: Floats, variances: Floats, least: float) -> Floats:
    """Gives a row for each prefix: its log evidence over all partitions, and its last run's level and variance."""
    weights = np.append(0, np.cumsum(1 / variances))
    sums = np.append(0, np.cumsum(levels / variances))
    prior = math.log(ODDS_OF_A_JUMP / (USUAL_RANGE * least))
    rows = np.zeros((len(weights), 3))
    for end in range(1, len(rows)):
        # Each of these has one value for each place at which the last run may start.
        weight = weights[end] - weights[:end]
        mean = (sums[end] - sums[:end]) / weight
        logs = rows[:end, 0] + prior + (weight * mean**2 + np.log(2 * math.pi / weight)) / 2
        evidence = np.logaddexp.reduce(logs)
        chance = np.exp(logs - evidence)
        level = chance @ mean
        rows[end] = evidence, level, chance @ (1 / weight + (mean - level) ** 2)
    return rows
