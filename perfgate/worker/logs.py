"""Quotes the end of a child process's output in an error."""

from __future__ import annotations

import os
from typing import IO

LONGEST_OUTPUT = 2000


def output_of(log: IO[bytes]) -> str:
    log.seek(max(0, log.seek(0, os.SEEK_END) - LONGEST_OUTPUT))
    text = log.read().decode(errors="replace").strip()
    return text and f". Its last output:\n{text}"
