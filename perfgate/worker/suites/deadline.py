"""Interrupts a call that takes too long."""

from __future__ import annotations

import signal
import sys
from contextlib import contextmanager
from types import FrameType
from typing import Iterator

from ..python.positions import stack_of
from . import tracer

LONGEST_S, RETRY_S = 10**8, 0.001


class TooSlow(BaseException):
    """It is no Exception, so that the benchmark's own handlers let it through."""


@contextmanager
def deadline(seconds: float | None) -> Iterator[None]:
    """Raises TooSlow in the body after that long, unless the benchmark uses the alarm. Windows has none."""
    if sys.platform == "win32" or not seconds or callable(signal.getsignal(signal.SIGALRM)):
        yield
        return

    def ring(_signal: int, frame: FrameType | None) -> None:
        # An error inside the tracer would switch that off, as if the benchmark had.
        if not any(each.f_code.co_filename == tracer.__file__ for each in stack_of(frame, caller)):
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise TooSlow

    caller, usual = sys._getframe(2), signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, LONGEST_S), RETRY_S)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
