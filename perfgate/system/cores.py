"""Chooses the cores that the sides of a pair share."""

import os
import random
import sys
from functools import cache
from pathlib import Path


def choose_cores(needed: list[int], rng: random.Random) -> list[int]:
    """Picks enough cores for the side that needs most, or none if that cannot be done.

    Left to the scheduler, a pool thread can stay on its caller's core for the life of a process, which makes
    one side of a pair half as fast as the other.
    """
    if sys.platform != "linux" or not all(needed):
        return []
    allowed = sorted(os.sched_getaffinity(0))
    rng.shuffle(allowed)
    # Two hardware threads of one core are slower than two cores, so siblings come last.
    one_of_each = {_siblings(core): core for core in allowed}.values()
    ordered = list(dict.fromkeys([*one_of_each, *allowed]))
    return ordered[: max(needed)] if max(needed) <= len(ordered) else []


def cores_for_lanes(jobs: int | None) -> list[int]:
    """Picks a core for each pair that may run at once. By default, no two are hardware threads of one core."""
    if sys.platform != "linux":
        return []
    allowed = sorted(os.sched_getaffinity(0))
    one_of_each = list({_siblings(core): core for core in allowed}.values())
    return list(dict.fromkeys([*one_of_each, *allowed]))[:jobs] if jobs else one_of_each


def share_cores(for_the_server: int | None, rng: random.Random) -> tuple[list[int], list[int]]:
    """Picks a server's cores, by default all but one, and another for its client. Gives none if there are too few."""
    if sys.platform != "linux" or for_the_server == 0:
        return [], []
    wanted = for_the_server or max(1, len(os.sched_getaffinity(0)) - 1)
    cores = choose_cores([wanted + 1], rng)
    return cores[1:], cores[:1]


@cache
def _siblings(core: int) -> str:
    path = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list")
    return path.read_text() if path.exists() else str(core)
