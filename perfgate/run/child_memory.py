"""Watches how much memory a worker's descendants hold, from outside."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

from perfgate.normalize.sample import Role
from perfgate.worker.memory import resident_and_peak

POLL_S = 0.02


class ChildMemory:
    """The most that each worker's descendants were seen to hold at one time."""

    def __init__(self, workers: Mapping[Role, int]) -> None:
        self._workers, self._peaks = workers, dict.fromkeys(workers, 0)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Polls for a while, since a child's figures vanish when it ends."""
        is_over = threading.Event()

        def poll() -> None:
            while not is_over.wait(POLL_S):
                for role in self._workers:
                    self.peak(role)

        (thread := threading.Thread(target=poll, daemon=True)).start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def peak(self, role: Role) -> int:
        if role in self._workers:
            with suppress(psutil.Error):
                self._peaks[role] = max(self._peaks[role], _added_by_children(psutil.Process(self._workers[role])))
        return self._peaks.get(role, 0)


def largest_peak(worker: int) -> int:
    """Gives the most that any one of a worker's descendants has held, with the libraries that it shares."""
    with suppress(psutil.Error):
        return max((resident_and_peak(each.pid)[1] for each in psutil.Process(worker).children(True)), default=0)
    return 0


def _added_by_children(worker: psutil.Process) -> int:
    """Counts what children share once, and not at all if they share it with the worker, as forks do."""
    private = proportional = earlier = 0
    for child in worker.children(recursive=True):
        with suppress(psutil.Error):
            resident, peak = resident_and_peak(child.pid)
            if (resident, peak) == resident_and_peak(worker.pid):
                continue  # Until it starts its program, a spawned child runs in the worker's own memory.
            held = child.memory_full_info()
            private, proportional = private + held.uss, proportional + getattr(held, "pss", 0)
            earlier += max(0, peak - resident)
    if proportional:
        own = worker.memory_full_info()
        proportional -= own.rss - own.pss
    return max(private, proportional) + earlier
