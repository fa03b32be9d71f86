"""Noisy neighbours: processes that copy memory in bursts of random length, or that only spin."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

MEAN_BURST_S = 0.5
LONGEST_LIFE_S = 1800


@contextmanager
def neighbours(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, __file__], stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for process in processes:
            process.stdout.readline()
        yield
    finally:
        for process in processes:
            process.kill()
            process.communicate()


@contextmanager
def spinners(count: int) -> Iterator[None]:
    """Each has a session of its own, as another job would, since Linux shares the cores out by session."""
    spin = f"import time\nend = time.monotonic() + {2 * LONGEST_LIFE_S}\nwhile time.monotonic() < end: pass"
    processes = [subprocess.Popen([sys.executable, "-Sc", spin], start_new_session=True) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


if __name__ == "__main__":
    source, target = np.ones((2, 64 << 20), np.uint8)
    print("ready", flush=True)
    time.sleep(random.uniform(0, MEAN_BURST_S))  # So that they do not start in step.
    end = time.monotonic() + LONGEST_LIFE_S
    while time.monotonic() < end:
        rest_at = time.monotonic() + random.expovariate(1 / MEAN_BURST_S)
        while time.monotonic() < rest_at:
            np.copyto(target, source)
        time.sleep(random.expovariate(1 / MEAN_BURST_S))
