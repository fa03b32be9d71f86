"""Reads the processor time of this process's threads and descendants, and how long each has waited for a core."""

from __future__ import annotations

import os
import sys
import threading
import time
from contextlib import suppress
from io import FileIO  # A test may replace `open`.
from typing import Any, Iterator, NamedTuple

NS_A_TICK = 10_000_000  # Of /proc/PID/stat.
CLOCK_SLACK_NS = 2000  # Two clocks cannot be read at one moment.
PROFILER_THREADS: set[int] = set()  # Their work and their waits are no part of a run.


class Use(NamedTuple):
    """One thread's nanoseconds on a core, and in the queue for one."""

    ran: int
    waited: int


class Snapshot(NamedTuple):
    """The use so far of all but the calling thread."""

    ran: int  # Of them all, with those that have ended.
    threads: dict[int, Use]  # Of those that could be read, by id.


class RunQueue:
    """Reads how long the thread that makes it has waited for a core. That is zero where the system does not say."""

    def __init__(self) -> None:
        self.counters = _open_counters("/proc/thread-self")

    def waited_ns(self) -> int:
        return 0 if self.counters is None else int(os.pread(self.counters, 100, 0).split()[1])


class Tasks:
    """The other threads and the descendants of the calling thread's process."""

    def __init__(self) -> None:
        self._counters: dict[int, int] = {}  # An open file for each thread.
        self._own_threads: set[int] = set()
        self._children: list[int] = []
        self._ended: dict[int, Use] = {}

    def find(self) -> None:
        """Looks for threads and processes that have started or ended."""
        self._own_threads = thread_ids() - {threading.get_native_id(), *PROFILER_THREADS}
        self._children = list(descendants(os.getpid()))
        folders = {thread: f"/proc/self/task/{thread}" for thread in self._own_threads}
        folders.update({thread: f"/proc/{pid}/task/{thread}" for pid in self._children for thread in thread_ids(pid)})
        for thread in self._counters.keys() - folders.keys():
            os.close(self._counters.pop(thread))
        for thread in folders.keys() - self._counters.keys():
            if (counters := _open_counters(folders[thread])) is not None:
                self._counters[thread] = counters

    def snapshot(self) -> Snapshot:
        threads, self._ended = self._ended, {}
        for thread in self._own_threads:  # This brings the counters of one that is running up to date.
            clock_ns(thread, is_thread=True)
        for thread, counters in self._counters.items():
            with suppress(OSError):
                threads[thread] = _read(counters)
        ran = time.process_time_ns() - time.thread_time_ns() + _ended_children_ns()
        ran -= sum(clock_ns(thread, is_thread=True) for thread in PROFILER_THREADS)
        return Snapshot(ran + sum(map(processor_ns, self._children)), threads)

    def have_run_since(self, earlier: Snapshot) -> bool:
        """Whether a new snapshot might differ. With many idle threads, this is far quicker than taking one."""
        ran = time.process_time_ns() - time.thread_time_ns() + _ended_children_ns()
        return bool(self._children or self._ended) or ran - earlier.ran > CLOCK_SLACK_NS

    def note_endings(self) -> None:
        """Has Python's threads and children report their use as they end, since Linux then forgets it."""
        if sys.platform != "linux":
            return
        run_thread, wait_for = vars(threading.Thread)["_bootstrap_inner"], os.waitpid

        def run_and_note(thread: threading.Thread) -> None:
            try:
                run_thread(thread)
            finally:
                self._note(threading.get_native_id(), "/proc/thread-self")

        def note_and_wait(pid: int, options: int) -> Any:
            with suppress(OSError):
                is_for_one_exit = pid > 0 and options in (0, os.WNOHANG)
                if is_for_one_exit and os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | options):
                    self._note(pid, f"/proc/{pid}")
            return wait_for(pid, options)

        setattr(threading.Thread, "_bootstrap_inner", run_and_note)  # noqa: B010
        os.waitpid = note_and_wait

    def _note(self, thread: int, folder: str) -> None:
        if (counters := _open_counters(folder)) is not None:
            with suppress(OSError):
                self._ended[thread] = _read(counters)
            os.close(counters)


def thread_ids(pid: int | str = "self") -> set[int]:
    with suppress(OSError):
        return set(map(int, os.listdir(f"/proc/{pid}/task")))  # noqa: PTH208
    return set()


def descendants(pid: int) -> Iterator[int]:
    for thread in thread_ids(pid):
        with suppress(OSError), FileIO(f"/proc/{pid}/task/{thread}/children") as file:
            for child in map(int, file.read().split()):
                yield child
                yield from descendants(child)


def open_files(pid: int) -> Iterator[str]:
    """Lists the files that a process has open for reading, on Linux."""
    with suppress(OSError):
        for entry in list(os.scandir(f"/proc/{pid}/fd")):
            with suppress(OSError):
                if entry.stat(follow_symlinks=False).st_mode & 0o400:
                    yield os.readlink(entry)


def has_coarse_clocks() -> bool:
    """Whether processor time advances in ticks of milliseconds, as on Windows and under gVisor."""
    return len({time.thread_time_ns() for _ in range(200)}) < 4


def _open_counters(folder: str) -> int | None:
    with suppress(OSError):
        return os.open(f"{folder}/schedstat", os.O_RDONLY)
    return None


def _read(counters: int) -> Use:
    ran, waited, _ = os.pread(counters, 100, 0).split()
    return Use(int(ran), int(waited))


def _ended_children_ns() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return int((ended.ru_utime + ended.ru_stime) * 1e9)


def processor_ns(pid: int) -> int:
    """Reads a process's processor time, with that of the children which it has waited for."""
    with suppress(OSError, IndexError), FileIO(f"/proc/{pid}/stat") as file:
        ticks = list(map(int, file.read().rpartition(b")")[2].split()[11:15]))
        return (clock_ns(pid, is_thread=False) or sum(ticks[:2]) * NS_A_TICK) + sum(ticks[2:]) * NS_A_TICK
    return 0


def clock_ns(task: int, is_thread: bool) -> int:
    """Reads a task's processor time. Linux derives its clock's id from its own, as in clock_getcpuclockid(3)."""
    if sys.platform == "linux":
        with suppress(OSError):
            return time.clock_gettime_ns(~task << 3 | (6 if is_thread else 2))
    return 0
