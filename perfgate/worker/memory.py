"""A worker's peak memory, where in memory its model lands, and the files that it holds."""

from __future__ import annotations

import os
import random
import sys
from contextlib import suppress
from pathlib import Path


def shuffle_the_heap() -> list[bytearray]:
    """Allocates blocks and holes of random sizes, about a megabyte in all.

    Where a runtime's buffers fall within pages and cache lines changes its speed by a few percent, and
    follows from trifles such as the length of a node's name. Made random, that averages out over processes.
    """
    chance = random.Random()  # A benchmark seeds the shared one.
    blocks = [bytearray(chance.randrange(513, 4096)) for _ in range(chance.randrange(400, 600))]
    return chance.sample(blocks, len(blocks) * 9 // 10)


def peak_memory() -> int | None:
    """Returns this process's peak memory in bytes, or None on Windows, where the gate asks from outside."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":
        return _status_bytes("VmHWM")  # getrusage would report the gate's own peak, which Linux carries across exec.
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def resident_libraries() -> int:
    """Returns the resident bytes of mapped files, on Linux. A fork starts with none, and regains those it touches."""
    return _status_bytes("RssFile")


def _status_bytes(field: str) -> int:
    value = Path("/proc/self/status").read_bytes().partition(f"{field}:".encode())[2]
    return int(value.split()[0]) * 1024 if value else 0


def held_files() -> list[str]:
    """Lists the files that are mapped or open, on Linux. Native code opens files without telling Python."""
    with suppress(OSError):
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        mapped = {line[line.index("/") :] for line in lines if "/" in line}
        return [*mapped, *(os.path.realpath(each) for each in Path("/proc/self/fd").iterdir() if _is_read(each.name))]
    return []


def _is_read(descriptor: str) -> bool:
    with suppress(OSError):
        return bool(os.lstat(f"/proc/self/fd/{descriptor}").st_mode & 0o400)
    return False
