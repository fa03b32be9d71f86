"""A process and its descendants, which are suspended, pinned, measured and ended together."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from perfgate.system.scratch import Process, Scratch
from perfgate.worker import tasks
from perfgate.worker.memory import resident_and_peak
from perfgate.worker.usage import UsageLog

HAS_PROC = Path("/proc/thread-self/children").exists()


class ProcessFamily:
    """A process that leads its own group, with all that it has started."""

    def __init__(self, process: Process, scratch: Scratch) -> None:
        self.process = process
        self._scratch = scratch
        self._strays: set[psutil.Process] = set()  # Descendants that a signal to its group would miss.
        self._peak_of_children: int | None = 0

    def descendants(self) -> list[int]:
        if HAS_PROC:
            return list(tasks.descendants(self.process.pid))
        with suppress(psutil.NoSuchProcess):
            return [child.pid for child in psutil.Process(self.process.pid).children(recursive=True)]
        return []

    def members(self) -> list[int]:
        return [self.process.pid, *self.descendants()]

    def find_strays(self) -> None:
        for pid in self.members():
            with suppress(OSError, psutil.Error):
                if sys.platform == "win32" or os.getpgid(pid) != self.process.pid:
                    self._strays.add(psutil.Process(pid))
                    self._scratch.watch(pid)

    def set_suspended(self, is_suspended: bool) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGSTOP if is_suspended else signal.SIGCONT)
        for stray in self._strays:
            with suppress(psutil.Error):
                (stray.suspend if is_suspended else stray.resume)()

    def pin(self, cores: list[int]) -> None:
        """Lets every thread use all of these cores and no other. No cores lets go."""
        self.find_strays()
        set_affinity((thread for pid in self.members() for thread in tasks.thread_ids(pid)), cores)

    def processor_us(self) -> float | None:
        """Returns the processor time of them all so far, or None if the system does not tell."""
        if HAS_PROC:
            return sum(map(tasks.processor_ns, self.members())) / 1000
        with suppress(psutil.Error):
            return 1e6 * sum(sum(psutil.Process(pid).cpu_times()[:4]) for pid in self.members())
        return None

    def resident_bytes(self) -> int | None:
        with suppress(psutil.Error):
            return sum(psutil.Process(pid).memory_info().rss for pid in self.members())
        return None

    def peak_of_children(self) -> int | None:
        """Returns the most that its descendants held at any call, or None if the system would not tell of one."""
        if (peak := self._peak_of_children) is not None:
            try:
                self._peak_of_children = max(peak, self._added_by_children())
            except psutil.AccessDenied:
                self._peak_of_children = None
            except psutil.NoSuchProcess:
                pass
        return self._peak_of_children

    def _added_by_children(self) -> int:
        """Counts what children share once, and not at all if they share it with their parent, as forks do."""
        private = proportional = earlier = 0
        for pid in self.descendants():
            with suppress(psutil.NoSuchProcess):
                resident, peak = resident_and_peak(pid)
                if resident and (resident, peak) == resident_and_peak(self.process.pid):
                    continue  # Until it starts its program, a spawned child runs in its parent's memory.
                held = psutil.Process(pid).memory_full_info()
                private += held.uss
                proportional += getattr(held, "pss", 0)
                earlier += max(0, peak - resident)
        if proportional:
            own = psutil.Process(self.process.pid).memory_full_info()
            proportional -= own.rss - own.pss
        return max(private, proportional) + earlier

    def listening_ports(self) -> set[int]:
        ports = set()
        for pid in self.members():
            with suppress(psutil.Error):
                sockets = psutil.Process(pid).net_connections("tcp")
                ports |= {socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN}
        return ports

    def log_held_files(self, log: Path) -> None:
        """Logs the files that are mapped or open, on Linux. Native code opens files without telling Python."""
        for pid in self.members():
            with suppress(OSError):
                maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes()).splitlines()
                held = {line[line.index("/") :] for line in maps if "/" in line}
                held.update(file for file in tasks.open_files(pid) if file.startswith("/"))
                UsageLog(log).add("read", *held)

    def how_it_ended(self, timeout_s: float) -> str | None:
        """Describes the end of the first process. Returns None if it is still running after that long."""
        try:
            status = self.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return None
        if status >= 0:
            return f"exited with status {status}"
        if -status == getattr(signal, "SIGKILL", None):
            return "was killed (SIGKILL), most likely for lack of memory,"
        return f"crashed ({signal.strsignal(-status)})"

    def kill(self) -> None:
        self.find_strays()
        for stray in self._strays:
            with suppress(psutil.Error):
                stray.kill()
            self._scratch.forget(stray.pid)
        self._scratch.stop(self.process)


def own_peak(pid: int) -> int | None:
    """Returns the most that a process has held. Where the system keeps no peak, it gives what it holds now."""
    with suppress(psutil.Error):
        held = psutil.Process(pid).memory_info()
        return resident_and_peak(pid)[1] or int(getattr(held, "peak_wset", held.rss))
    return None


def set_affinity(threads: Iterable[int], cores: Iterable[int]) -> None:
    """Confines threads to some cores, on Linux. No cores gives them all of the calling thread's."""
    if sys.platform == "linux":
        allowed = set(cores) or os.sched_getaffinity(0)
        for thread in threads:
            with suppress(OSError):
                os.sched_setaffinity(thread, allowed)
