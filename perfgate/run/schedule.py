"""How many runs go in a block, and in which order the sides take their turns."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from perfgate.stats.arrays import Floats

Turn = TypeVar("Turn")

BLOCK_US = 4_000  # Short, so that both sides of a round meet the same disturbance.
ROUNDS_IN_A_SHORT_PAIR = 6  # Its blocks are shorter still.
COLD_US = 500  # After the other side's turn, caches take about this long to refill.
SLOW_BLOCKS = 2.5  # Beside a run of this many blocks' time, cold caches are too small to be worth a dropped run.
LONG_BLOCKS = 25  # Such a run outlasts most disturbances, so fewer rounds will do.
SLOW_RUN_US = SLOW_BLOCKS * BLOCK_US
VERY_SLOW_RUN_US = 500_000
MAX_WARMUP_RUNS = 200
ROBUST_ROUNDS = 8  # From about this many on, the median of the rounds passes over a disturbance.
STEADY_ERROR = 0.0125  # Processes differ by about this much anyway, so a pair gains little from doing better.


@dataclass(frozen=True)
class Plan:
    """How one pair's runs are divided into rounds and blocks."""

    dropped: int  # At the start of each block.
    timed: int
    rounds: int  # In a round, each side runs one block.

    @classmethod
    def fit(cls, run_us: float, seconds: float, min_runs: int = 1, max_runs: int = 100_000) -> "Plan":
        """Plans the blocks and rounds that fit in `seconds`. Both it and `run_us` are for one side."""
        block_us = _block_us(seconds)
        dropped = 0 if run_us >= SLOW_BLOCKS * block_us else math.ceil(min(COLD_US, block_us / 4) / run_us)
        timed = max(1, min(round(block_us / run_us), max_runs // 8))
        affordable = min(round(seconds * 1e6 / run_us / (dropped + timed)), max_runs // timed)
        rounds = max(affordable, math.ceil(min_runs / timed), 2 if run_us >= LONG_BLOCKS * block_us else 4)
        return cls(dropped, timed, rounds + rounds % 2)

    @property
    def block(self) -> int:
        return self.dropped + self.timed

    @property
    def which_are_dropped(self) -> list[bool]:
        """Says of each of a side's runs, in order, whether it is dropped."""
        return ([True] * self.dropped + [False] * self.timed) * self.rounds


def _block_us(seconds: float) -> float:
    return min(BLOCK_US, max(seconds, 0.001) * 1e6 / ROUNDS_IN_A_SHORT_PAIR)


def more_warmup(run_us: float, seconds: float) -> int:
    """Returns how many runs to drop after the first. The second still allocates, so only long runs drop none."""
    if run_us >= LONG_BLOCKS * _block_us(seconds):
        return 0
    return min(MAX_WARMUP_RUNS, max(1, math.ceil(SLOW_BLOCKS * _block_us(seconds) / max(run_us, 1))))


def is_steady(head_us: Floats, base_us: Floats, strictness: float = 1.0) -> bool:
    """Whether the rounds agree on the ratio. Only their spread counts, so stopping favours neither side."""
    lower, upper = np.percentile(np.log(head_us / base_us), [25, 75])
    # For normal data, the interquartile range over the root of the count is about the median's standard error.
    return bool((upper - lower) / math.sqrt(len(head_us)) <= STEADY_ERROR / strictness)


def turn_orders(sides: Sequence[Turn], rounds: int, rng: random.Random) -> list[list[Turn]]:
    """Returns random orders, each used forwards and backwards, so that going first favours no side."""
    orders = [rng.sample(sides, len(sides)) for _ in range(math.ceil(rounds / 2))]
    orders += [order[::-1] for order in orders]
    rng.shuffle(orders)
    return orders[:rounds]
