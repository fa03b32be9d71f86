"""Replaces a file in one step."""

import os
from pathlib import Path
from uuid import uuid4

from perfgate.system.scratch import Scratch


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
