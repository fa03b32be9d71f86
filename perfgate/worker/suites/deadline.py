"""Interrupts a call that takes too long."""

from __future__ import annotations

import signal
import sys
from contextlib import contextmanager
from typing import Iterator


class TooSlow(BaseException):
    """It is no Exception, so that the benchmark's own handlers let it through."""


@contextmanager
def deadline(seconds: float | None) -> Iterator[None]:
    """Raises TooSlow in the body after that long. Windows has no such alarm."""
    if sys.platform == "win32" or not seconds:
        yield
        return

    def ring(*_: object) -> None:
        raise TooSlow

    usual = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
