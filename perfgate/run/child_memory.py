"""Watches how much memory a process's descendants hold, from outside."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import psutil

from perfgate.normalize.sample import Role
from perfgate.run.family import ProcessFamily
from perfgate.worker.memory import resident_and_peak

POLL_S = 0.02


class ChildMemory:
    """The most that each side's descendants were seen to hold at one time."""

    def __init__(self, families: Mapping[Role, ProcessFamily]) -> None:
        self._families = families
        self._peaks: dict[Role, int | None] = dict.fromkeys(families, 0)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Polls for a while, since a child's figures vanish when it ends."""
        is_over = threading.Event()

        def poll() -> None:
            while self._families and not is_over.wait(POLL_S):
                for role in self._families:
                    self.peak(role)

        thread = threading.Thread(target=poll, daemon=True)
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()

    def peak(self, role: Role) -> int | None:
        """Returns 0 for a side that is not watched, and None if the system would not tell of some child."""
        if role in self._families and (peak := self._peaks[role]) is not None:
            try:
                self._peaks[role] = max(peak, _added_by_children(self._families[role]))
            except psutil.AccessDenied:
                self._peaks[role] = None
            except psutil.NoSuchProcess:
                pass
        return self._peaks.get(role, 0)


def own_peak(pid: int) -> int | None:
    """Returns the most that a process has held. Where the system keeps no peak, it gives what it holds now."""
    with suppress(psutil.Error):
        held = psutil.Process(pid).memory_info()
        return resident_and_peak(pid)[1] or int(getattr(held, "peak_wset", held.rss))
    return None


def _added_by_children(family: ProcessFamily) -> int:
    """Counts what children share once, and not at all if they share it with their parent, as forks do."""
    private = proportional = earlier = 0
    for pid in family.descendants():
        with suppress(psutil.NoSuchProcess):
            resident, peak = resident_and_peak(pid)
            if resident and (resident, peak) == resident_and_peak(family.process.pid):
                continue  # Until it starts its program, a spawned child runs in its parent's memory.
            held = psutil.Process(pid).memory_full_info()
            private += held.uss
            proportional += getattr(held, "pss", 0)
            earlier += max(0, peak - resident)
    if proportional:
        own = psutil.Process(family.process.pid).memory_full_info()
        proportional -= own.rss - own.pss
    return max(private, proportional) + earlier
