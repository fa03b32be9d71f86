"""Keeps a model's threads on their cores when the model is loaded anew."""

from __future__ import annotations

import os
import sys
from contextlib import contextmanager, suppress
from itertools import cycle
from typing import Iterator

from ...tasks import thread_ids


@contextmanager
def keeping_affinity() -> Iterator[None]:
    """Pins threads that start to the cores of those that end. They would otherwise share this thread's one core."""
    if sys.platform != "linux":
        yield
        return
    before = {}
    for thread in thread_ids():
        with suppress(ProcessLookupError):
            before[thread] = os.sched_getaffinity(thread)
    yield
    after = thread_ids()
    for new, ended in zip(sorted(after - before.keys()), cycle(sorted(before.keys() - after))):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(new, before[ended])
