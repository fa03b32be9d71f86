"""Writes files safely: under a name that is valid everywhere, and in one step."""

import os
import re
from pathlib import Path
from uuid import uuid4

from perfgate.system.scratch import Scratch

DEVICE_NAME_START = r"^(?=(con|nul|aux|prn)$)."  # Windows reserves these names.
UNSAFE = re.compile(rf'[\x00-\x1f/\\:*?"<>|%]|^\.|[. ]$|{DEVICE_NAME_START}', re.IGNORECASE)


def safe_name(name: str) -> str:
    """Escapes a name for use as a file name. Different names stay different, and none leaves its folder."""
    return UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)


def write_whole(target: Path, content: bytes, scratch: Scratch) -> None:
    """Writes a file atomically: the old one stays whole until the new one is, even with other writers."""
    partial = target.with_name(f".{uuid4().hex}.partial")
    scratch.remove_later(partial)
    target.parent.mkdir(parents=True, exist_ok=True)
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(target)
