"""Times calls, less the time that their threads and child processes waited for cores which other programs held.

Linux counts each thread's time in the run queue. Sleep, locks and I/O are not part of it, so they still count. So does
waiting behind the call's own threads. The counts do not say which waits overlapped, so the answer is a range.
"""

from __future__ import annotations

import os
import sys
from time import thread_time_ns
from typing import Callable, NamedTuple, Sequence

from .clocks import perf_counter_ns
from .contract import Streamed, Took
from .tasks import RunQueue, Snapshot, Tasks, Use

LONG_CALL_NS = 500_000  # Such a call may have started a process, and is long enough to be worth a search.
PROBE_NS = 10_000_000
AT_WORK = 0.2  # Of the busiest thread's processor time, or of a quarter of the call's if that is more.
# Waits that follow one another add up to at most this many times the longest that other programs surely caused.
MAX_WAITS_IN_A_ROW = 8


class Lost(NamedTuple):
    """Nanoseconds. The most is exact if the threads took turns, or if one of them was always ready to run."""

    least: int
    most: int


class Timing(NamedTuple):
    """The times of one call, in nanoseconds."""

    own: int
    waited: int  # For a core. It is left out of the others.
    doubt: int = 0  # The part of that wait which may have been the call's own time.
    cpu: int = 0  # Of all threads and descendants.
    prepared: int = 0  # What came before it, untimed.
    to_return: int | None = None
    to_first_item: int | None = None
    to_last_item: int | None = None
    items: int | None = None
    threads: int = 1  # How many did a real part of the work.


class Stopwatch:
    """Times calls in the thread that makes it. Where the system does not count the wait, it gives wall time."""

    def __init__(self, only_polls: bool = False) -> None:
        """If the calls only poll another process, their own waits for a core do not delay it."""
        self._queue, self.tasks = RunQueue(), Tasks()
        self._only_polls = only_polls
        self._crowding: float | None = None

    def time(self, call: Callable[[], object], count: int, prepare: Callable[[], None] | None = None) -> list[Timing]:
        timings, queue, tasks, self._crowding = [], self._queue, self.tasks, None
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
        tasks.find()
        before = tasks.snapshot()
        for _ in range(count):
            prepared = 0
            if prepare:
                started = perf_counter_ns()
                prepare()
                if (prepared := perf_counter_ns() - started) > LONG_CALL_NS:
                    tasks.find()
                before = tasks.snapshot()
            ran_before, queued_before = thread_time_ns(), queue.waited_ns()
            started = perf_counter_ns()
            outcome = call()
            wall = outcome.nanoseconds if isinstance(outcome, Took) else perf_counter_ns() - started
            queued, ran = queue.waited_ns() - queued_before, thread_time_ns() - ran_before
            if wall > LONG_CALL_NS:
                tasks.find()
            after = tasks.snapshot() if wall > LONG_CALL_NS or tasks.have_run_since(before) else before
            # A wait longer than the call fell just outside it.
            caller = Use(ran, 0 if queued >= wall or self._only_polls else queued)
            timing = self._timing(wall, caller, before, after, cores)
            if isinstance(outcome, Streamed):
                timing = _of_a_stream(timing, outcome, started, outcome.queued_at_first_ns - queued_before, queued)
            timings.append(timing._replace(prepared=prepared))
            before = after
        return timings

    def spin(self, nanoseconds: float) -> int:
        """Computes for that long, not counting waits for a core, and says how long it really was.

        It needs no processor clock, which on some systems ticks only every 10 ms.
        """
        started = -self._queue.waited_ns() + perf_counter_ns()
        while (spun := perf_counter_ns() - self._queue.waited_ns() - started) < nanoseconds:
            pass
        return spun

    def _timing(self, wall: int, caller: Use, before: Snapshot, after: Snapshot, cores: int) -> Timing:
        threads, others_ran = [caller], max(0, after.ran - before.ran)
        for thread, now in after.threads.items() if after is not before else ():
            if now != (was := before.threads.get(thread, Use(0, 0))):
                threads.append(Use(now.ran - was.ran, min(wall, now.waited - was.waited)))
        unread = others_ran - sum(each.ran for each in threads[1:])
        is_unread = self._queue.counters is not None and unread > max(LONG_CALL_NS, (others_ran + caller.ran) // 10)
        unseen = Use(unread, int(2 * unread * self._waits_for_work())) if is_unread else Use(0, 0)
        lost, busiest = lost_time(wall, threads, unseen, cores), max(each.ran for each in (*threads, unseen))
        at_work = sum(each.ran > AT_WORK * max(busiest, (wall - lost.most) / 4) for each in (*threads, unseen))
        cpu = caller.ran + others_ran
        return Timing(wall - lost.most, lost.most, lost.most - lost.least, cpu, threads=max(1, at_work))

    def _waits_for_work(self) -> float:
        """Finds how long a thread now waits for each unit of its work, once for a block of calls."""
        if self._crowding is None:
            others, queued = self.tasks.snapshot().ran, self._queue.waited_ns()
            spun = self.spin(PROBE_NS)
            behind_its_own = self.tasks.snapshot().ran - others
            self._crowding = max(0, self._queue.waited_ns() - queued - behind_its_own) / spun
        return self._crowding


def lost_time(wall: int, threads: Sequence[Use], unread: Use, cores: int) -> Lost:
    """`unread` is the processor time of threads that ended unseen, and how long they may have waited."""
    ran = sum(each.ran for each in threads) + unread.ran
    # With a core for each thread, they do not wait behind each other.
    compete = len(threads) + bool(unread.ran) > cores
    surely = max(0, *(each.waited - (ran - each.ran) * compete for each in threads))
    perhaps = min(sum(each.waited for each in threads), MAX_WAITS_IN_A_ROW * surely) + unread.waited
    # No call is shorter than its work.
    most = max(0, min(perhaps, wall - max(ran // cores, *(each.ran for each in threads))))
    return Lost(min(surely, most), most)


def _of_a_stream(timing: Timing, stream: Streamed, started: int, queued_at_first: int, queued: int) -> Timing:
    """Divides the wait between the first item and the rest: as the caller's fell, and other threads' evenly."""
    if not stream.items:
        return timing._replace(items=0)
    wall, to_first, callers = timing.own + timing.waited, stream.first_item_ns - started, min(queued, timing.waited)
    first = to_first - queued_at_first * callers // max(queued, 1)
    first = max(1, first * timing.own // (wall - callers))
    later = max(1, timing.own - first) * (stream.last_item_ns - stream.first_item_ns) // max(1, wall - to_first)
    to_return = stream.returned_ns and min(first, stream.returned_ns - started)
    return timing._replace(to_return=to_return, to_first_item=first, to_last_item=first + later, items=stream.items)
