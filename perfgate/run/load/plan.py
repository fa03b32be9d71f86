"""How many requests go in a turn under load, and when they are due."""

import math
import random
from dataclasses import dataclass

from perfgate.worker.contract import Turn

TURN_S = 0.1  # Short, so that both sides of a round meet the same disturbance.
MIN_ROUNDS = 2
WAVES, WAVES_IF_SLOW = 4, 2  # Requests for each client in a turn, beside the one that fills the server.
SLOW_WAVE_S = 0.1
ARRIVALS_S, MIN_ARRIVALS = 0.25, 10  # A queue needs longer to build up than a closed loop does to settle.


@dataclass(frozen=True)
class LoadPlan:
    """One pair's turns, in a closed loop of `clients` or in an open one at a `rate`."""

    clients: int
    rate: float
    timed: int  # Requests in each turn.
    rounds: int = 1
    is_slow: bool = False  # Whether filling the server takes long enough to warm it up.

    @classmethod
    def smallest(cls, clients: int, rate: float) -> "LoadPlan":
        """Plans a turn that warms a side up, and shows how quick it is."""
        return cls(clients, rate, clients or max(1, round(rate * TURN_S)))

    @classmethod
    def fit(cls, clients: int, rate: float, per_second: float, seconds: float, min_requests: int) -> "LoadPlan":
        """Plans about `seconds` for a side that answers `per_second` requests in a closed loop."""
        is_slow = clients > SLOW_WAVE_S * per_second
        if clients:
            timed = clients * max(WAVES_IF_SLOW if is_slow else WAVES, round(TURN_S * per_second / clients))
        else:
            timed = max(MIN_ARRIVALS, round(rate * ARRIVALS_S))
        rounds = max(MIN_ROUNDS, round(seconds * (rate or per_second) / timed), math.ceil(min_requests / timed))
        return cls(clients, rate, timed, rounds + rounds % 2, is_slow)

    def turn(self, rng: random.Random) -> Turn:
        """Makes one round's turn, which every side takes. Arrivals are a Poisson process with a known count."""
        turn = Turn(first_number=rng.randrange(10**8, 9 * 10**8))  # Its numbers all have nine digits.
        if self.clients:
            return turn | Turn(clients=self.clients, count=self.clients + self.timed)
        return turn | Turn(arrivals=sorted(rng.uniform(0, self.timed / self.rate) for _ in range(self.timed)))
