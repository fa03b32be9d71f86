"""A worker's peak memory, and where in memory its model lands."""

from __future__ import annotations

import os
import random
import re
import sys
from contextlib import suppress
from io import FileIO  # A test may replace `open`.
from typing import Callable

CODE_MAPPING = re.compile(r"^(\w+)-(\w+) r-xp [^/\n]*(/.*)", re.MULTILINE)
MAX_MOVED_BYTES = 8 << 20  # Copying takes about a millisecond for each megabyte.
KEPT_PEAKS: list[int] = []  # They count even after `reset_peak`.


def shuffle_the_heap(smallest: int, largest: int) -> list[bytearray]:
    """Allocates some hundreds of blocks and holes of random sizes. Python has its own allocator for up to 512 bytes.

    Where a runtime's buffers fall within pages and cache lines changes its speed by a few percent, and
    follows from trifles such as the length of a node's name. Made random, that averages out over processes.
    """
    chance = random.Random()  # A benchmark seeds the shared one.
    blocks = [bytearray(chance.randrange(smallest, largest)) for _ in range(chance.randrange(400, 600))]
    return chance.sample(blocks, len(blocks) * 9 // 10)


class PeakMemory:
    """Reads this process's peak memory."""

    def __init__(self) -> None:
        # Linux carries the gate's own peak across exec, so getrusage says something only once it has passed that.
        self._inherited, self._highest = _largest("RUSAGE_SELF") * (sys.platform == "linux"), 0

    def look(self) -> int | None:
        """Gives the peak in bytes, or None if it cannot be read. Without VmHWM, it is the most that any look saw."""
        own = _largest("RUSAGE_SELF")
        self._highest = max(self._highest, *KEPT_PEAKS, *resident_and_peak(), own * (own > self._inherited))
        return self._highest or None

    def of_ended_children(self) -> int:
        """Gives the least that a child which has ended must have added. Its count starts from its parent's."""
        return max(0, _largest("RUSAGE_CHILDREN") - max(self._highest, self._inherited))


def _largest(whose: str) -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(getattr(resource, whose)).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def resident_and_peak(pid: int | str = "self") -> tuple[int, int]:
    """Reads a process's resident bytes and their peak, on Linux. Each is 0 if it is not known."""
    status = _status(pid)
    return _bytes(status, "VmRSS"), _bytes(status, "VmHWM")


def reset_peak() -> bool:
    """Has Linux count this process's peak from now on. Says whether it could."""
    with suppress(OSError), FileIO("/proc/self/clear_refs", "w") as file:
        return bool(file.write(b"5"))
    return False


def resident_libraries() -> int:
    """Returns the resident bytes of mapped files, on Linux. A fork starts with none, and regains those it touches."""
    return _bytes(_status("self"), "RssFile")


def _status(pid: int | str) -> bytes:
    with suppress(OSError), FileIO(f"/proc/{pid}/status") as file:
        return file.read(8192) or b""
    return b""


def _bytes(status: bytes, field: str) -> int:
    value = status.partition(f"{field}:".encode())[2]
    return int(value.split(maxsplit=1)[0]) * 1024 if value else 0


def move_compiled_code(is_wanted: Callable[[str], bool]) -> None:
    """Gives the code of some loaded libraries new physical pages, on Linux, by writing it over itself.

    A file keeps its pages for all processes, and on unlucky ones a quick function takes half as long again.
    """
    with suppress(OSError), FileIO("/proc/self/maps") as maps, FileIO("/proc/self/mem", "r+") as memory:
        for first, last, file in CODE_MAPPING.findall(os.fsdecode(maps.read())):
            start = int(first, 16)
            size = int(last, 16) - start
            if size <= MAX_MOVED_BYTES and is_wanted(file):
                os.pwrite(memory.fileno(), os.pread(memory.fileno(), size, start), start)
