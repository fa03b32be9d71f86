"""Lists the files that a worker holds."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path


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
