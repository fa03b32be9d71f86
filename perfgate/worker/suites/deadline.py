"""Interrupts a call that takes too long."""

from __future__ import annotations

import signal
import sys
from contextlib import contextmanager
from typing import Iterator

LONGEST_S = 10**8


class TooSlow(BaseException):
    """It is no Exception, so that the benchmark's own handlers let it through."""


@contextmanager
def deadline(seconds: float | None) -> Iterator[None]:
    """Raises TooSlow in the body after that long, unless the benchmark uses the alarm. Windows has none."""
    if sys.platform == "win32" or not seconds or callable(signal.getsignal(signal.SIGALRM)):
        yield
        return

    def ring(*_: object) -> None:
        raise TooSlow

    usual = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, LONGEST_S))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
