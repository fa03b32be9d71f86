"""Where a chain of levels probably jumps. This only decides where to measure next, so its priors prove nothing.

It is a hidden Markov model over a grid of levels, in which most neighbours are equal. So a run of equal levels pools
its values, and needs few of each.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from perfgate.stats.arrays import Floats, median_of
from perfgate.stats.levels import Levels, Panel

CHANCE_OF_A_JUMP = 0.12
TAIL_DEGREES = 5  # Of the noise, so that one disturbed value does not make a jump.
MAX_LEVELS = 160
FITS = 3
PLAIN_JUMP_SDS = 12


def chances_of_jumps(
    chain: Sequence[str], panels: Sequence[Panel], fit: Levels, least: float, known: Mapping[int, tuple[float, float]]
) -> Floats:
    """Returns each link's chance of a jump of at least `least`. `known` has some estimates, with their errors."""
    names = {name for panel in panels for name in panel}
    level = {name: found[0] for name in names if (found := fit.between(chain[0], name))}
    panels = [own for panel in panels if len(own := {n: v for n, v in panel.items() if n in level}) > 1]
    # The chain is cut where it plainly jumps, which keeps each piece's grid fine.
    plain = PLAIN_JUMP_SDS * fit.sd + least
    cuts = [n for n, (one, other) in enumerate(pairwise(chain), 1) if abs(level[other] - level[one]) > plain]
    chances = np.ones(len(chain) - 1)
    for _ in range(FITS):
        values: dict[str, list[float]] = {name: [] for name in level}
        for panel in panels:
            rest = np.array([value - level[name] for name, value in panel.items()])
            shared = (median_of(rest) + float(rest.mean())) / 2
            for name, value in panel.items():
                values[name].append(value - shared)
        for start, end in pairwise([0, *cuts, len(chain)]):
            here = {link - start: each for link, each in known.items()}
            means, chances[start : end - 1] = _smoothed(
                [values[name] for name in chain[start:end]], fit.sd, least, here
            )
            level |= zip(chain[start:end], means, strict=True)
    return chances


def _smoothed(
    values: list[list[float]], sd: float, least: float, known: Mapping[int, tuple[float, float]]
) -> tuple[list[float], list[float]]:
    """Runs the forward-backward algorithm, and returns each level's mean and each link's chance of a jump."""
    middles = [median_of(np.array(each)) for each in values]
    low, high = min(middles) - 2 * (sd + least), max(middles) + 2 * (sd + least)
    grid = np.arange(low, high, max(least / 8, (high - low) / MAX_LEVELS))
    jump = grid - grid[:, np.newaxis]
    sizes = (grid[1] - grid[0]) / (np.pi * 2 * least * (1 + (jump / (2 * least)) ** 2))  # Cauchy's distribution.
    usual = CHANCE_OF_A_JUMP * sizes + (1 - CHANCE_OF_A_JUMP) * np.eye(len(grid))
    moves = [
        usual * (np.exp(-(((jump - known[link][0]) / known[link][1]) ** 2) / 2) + 1e-9) if link in known else usual
        for link in range(len(values) - 1)
    ]
    fits = [_likelihood(np.array(each), grid, sd) for each in values]
    ahead, behind = [_normalised(fits[0])], [np.ones(len(grid))]
    for move, fit in zip(moves, fits[1:], strict=True):
        ahead.append(_normalised(ahead[-1] @ move * fit))
    for move, fit in zip(moves[::-1], fits[:0:-1], strict=True):
        behind.insert(0, _normalised(move @ (fit * behind[0])))
    is_large, chances = np.abs(jump) >= least, []
    for link, move in enumerate(moves):
        after = fits[link + 1] * behind[link + 1]
        chances.append(float(ahead[link] @ (move * is_large) @ after / (ahead[link] @ move @ after)))
    return [float(grid @ _normalised(one * other)) for one, other in zip(ahead, behind, strict=True)], chances


def _likelihood(values: Floats, grid: Floats, sd: float) -> Floats:
    distances = (values[:, np.newaxis] - grid) / max(sd, grid[1] - grid[0])
    logs = -(TAIL_DEGREES + 1) / 2 * np.log1p(distances**2 / TAIL_DEGREES).sum(axis=0)
    found: Floats = np.exp(logs - logs.max()) + 1e-30
    return found


def _normalised(weights: Floats) -> Floats:
    return weights / float(weights.sum())
