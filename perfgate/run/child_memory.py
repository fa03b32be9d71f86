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
                now = sum(map(_own_peak, psutil.Process(self._workers[role]).children(recursive=True)))
                self._peaks[role] = max(self._peaks[role], now)
        return self._peaks.get(role, 0)


def _own_peak(child: psutil.Process) -> int:
    """Leaves out what a child shares with others, as a fork does with its parent."""
    with suppress(psutil.Error):
        resident, peak = resident_and_peak(child.pid)
        return int(child.memory_full_info().uss) + max(0, peak - resident)
    return 0
