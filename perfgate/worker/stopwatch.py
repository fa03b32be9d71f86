"""Times calls, less the time that this thread waited for a core which other programs held.

Linux counts each thread's time in the run queue. Sleep, locks and I/O are not part of it, so they still count. So does
waiting behind this process's own threads and children, which is at most the processor time that they used meanwhile.
"""

from __future__ import annotations

import os
import sys
import time
from contextlib import suppress
from time import perf_counter_ns
from typing import Callable, Iterator, NamedTuple

from .contract import Streamed

TASKS = "/proc/self/task"


class Timing(NamedTuple):
    """The times of one call, in nanoseconds."""

    own: int
    waited: int  # For a core. It is left out of the others.
    to_first_item: int | None = None
    to_last_item: int | None = None
    items: int | None = None


class RunQueue:
    """Reads how long the thread that makes it has waited for a core. That is zero where the system does not say."""

    def __init__(self) -> None:
        self.counters = None
        if sys.platform == "linux":
            with suppress(OSError):
                self.counters = os.open("/proc/thread-self/schedstat", os.O_RDONLY)

    def waited_ns(self) -> int:
        return 0 if self.counters is None else int(os.pread(self.counters, 100, 0).split()[1])


class Stopwatch:
    """Times calls in the thread that makes it. Where the system does not count the wait, it gives wall time."""

    def __init__(self) -> None:
        self._queue = RunQueue()

    def time(self, call: Callable[[], object], count: int) -> list[Timing]:
        timings, elsewhere = [], self._threads_on_other_cores()
        competing_before = self._competing_ns(elsewhere)
        for _ in range(count):
            queued_before = self._queue.waited_ns()
            started = perf_counter_ns()
            outcome = call()
            ended = perf_counter_ns()
            waited = queued = self._queue.waited_ns() - queued_before
            if queued:
                # Reading a processor clock can end this thread's turn, so it is done only here, between calls.
                competing = self._competing_ns(elsewhere)
                # A wait longer than the call fell just outside it.
                waited = max(0, queued - max(0, competing - competing_before)) if queued < ended - started else 0
                competing_before = competing
            timing = Timing(ended - started - waited, waited)
            if isinstance(outcome, Streamed) and outcome.items:
                lap, queued_at_lap = outcome.first_item_ns, outcome.queued_at_first_ns
                first = max(1, lap - started - (queued_at_lap - queued_before) * waited // max(queued, 1))
                later = max(1, timing.own - first) * (outcome.last_item_ns - lap) // max(1, ended - lap)
                timing = timing._replace(to_first_item=first, to_last_item=first + later, items=outcome.items)
            timings.append(timing)
        return timings

    def _threads_on_other_cores(self) -> list[int]:
        found = []
        if sys.platform == "linux" and self._queue.counters is not None:
            own = os.sched_getaffinity(0)
            for thread in thread_ids():
                with suppress(OSError):
                    found += [thread] if own.isdisjoint(os.sched_getaffinity(thread)) else []
        return found

    def _competing_ns(self, elsewhere: list[int]) -> int:
        """Sums the processor time so far of all that this process started and that may run on this thread's cores."""
        if sys.platform != "linux" or self._queue.counters is None:
            return 0
        import resource

        total = sum(_processor_ns(child, is_thread=False) for child in _descendants(TASKS))
        total -= sum(_processor_ns(thread, is_thread=True) for thread in elsewhere)
        ended = resource.getrusage(resource.RUSAGE_CHILDREN)
        return total + int((ended.ru_utime + ended.ru_stime) * 1e9) - time.thread_time_ns() + time.process_time_ns()


def thread_ids() -> set[int]:
    return set(map(int, os.listdir(TASKS))) if sys.platform == "linux" else set()  # noqa: PTH208


def _descendants(tasks: str) -> Iterator[int]:
    with suppress(OSError):
        for thread in os.listdir(tasks):  # noqa: PTH208
            with suppress(OSError), open(f"{tasks}/{thread}/children", "rb") as file:  # noqa: PTH123
                for child in map(int, file.read().split()):
                    yield child
                    yield from _descendants(f"/proc/{child}/task")


def _processor_ns(task: int, is_thread: bool) -> int:
    """Reads a task's processor time. Linux derives its clock's id from its own, as in clock_getcpuclockid(3)."""
    with suppress(OSError):
        return time.clock_gettime_ns(~task << 3 | (6 if is_thread else 2))
    return 0
