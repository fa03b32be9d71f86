"""Has servers take one long turn together, in short slices, each on a clock that runs only during its own.

A turn of slow requests outlasts the machine's changes of speed, and a slice does not. But timers and devices run on
while a server is suspended, so this is right only for servers whose pace is set by their cores.
"""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any

import numpy as np

from perfgate.normalize.sample import Role
from perfgate.run.load.servers import Servers
from perfgate.run.pair import Pair
from perfgate.worker.contract import Turn
from perfgate.worker.load.loops import Outcome

SLICE_S = 0.03  # Refilling the caches takes a small part of this.
MOMENTS = ("due", "sent", "ended", "first_item", "last_item")


def take_in_slices(pair: Pair, servers: Servers, order: Sequence[Role], turn: Turn) -> dict[Role, dict[str, Any]]:
    """Gives each client's reply, with its moments on its server's own clock."""
    pool, edges = ThreadPoolExecutor(len(order)), {role: list[int]() for role in order}
    replies = {role: pool.submit(pair.ask, role, "apply_load", turn=turn) for role in order}
    pool.shutdown(wait=False)
    for role in cycle(order):
        if all(edges[each] and replies[each].done() for each in order):
            break
        if not (edges[role] and replies[role].done()):
            with servers.awake(role):
                edges[role].append(time.perf_counter_ns())
                time.sleep(SLICE_S)
                edges[role].append(time.perf_counter_ns())
    return {role: on_its_clock(replies[role].result(), own_clock(edges[role])) for role in pair.sides}


def own_clock(edges: Sequence[int]) -> Callable[[int], int]:
    """Makes a clock from the start and the end of each slice in which it runs."""
    since_the_first = np.array(edges) - edges[0]
    lengths = np.diff(since_the_first, prepend=0)
    lengths[::2] = 0
    elapsed = lengths.cumsum()
    return lambda moment: round(np.interp(moment - edges[0], since_the_first, elapsed))


def on_its_clock(reply: dict[str, Any], clock: Callable[[int], int]) -> dict[str, Any]:
    def moved(request: Outcome) -> Outcome:
        known = (name for name in MOMENTS if getattr(request, name) is not None)
        moments: dict[str, Any] = {name: clock(reply["started_ns"] + getattr(request, name)) for name in known}
        return request._replace(**moments)

    return reply | {"requests": [moved(Outcome._make(each)) for each in reply["requests"]]}
