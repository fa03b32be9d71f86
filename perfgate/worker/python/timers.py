"""Two ways to interrupt a run at a chosen moment, and get its frame."""

from __future__ import annotations

import os
import signal
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Callable, Optional

# Is given the run's frame, and says in how many seconds to come again.
Tick = Callable[[Optional[FrameType]], float]
SWITCH_INTERVAL_S = 50e-6


def alarm_is_free() -> bool:
    if not hasattr(signal, "setitimer") or threading.current_thread() is not threading.main_thread():
        return False
    return signal.getsignal(signal.SIGALRM) == signal.SIG_DFL and not signal.getitimer(signal.ITIMER_REAL)[0]


class AlarmTimer:
    """Uses a signal. That is cheap and punctual, but would interrupt a native call that sleeps or waits."""

    def __init__(self, tick: Tick) -> None:
        self._tick, self._is_on = tick, False
        self._handler: Callable[..., None] = self._on_alarm
        if dynamo := sys.modules.get("torch._dynamo"):  # It would take the handler for part of the model.
            self._handler = dynamo.disable(self._on_alarm)

    def prepare(self) -> None:
        signal.signal(signal.SIGALRM, self._handler)
        signal.siginterrupt(signal.SIGALRM, False)

    def start(self, seconds: float) -> None:
        self._is_on = True
        signal.setitimer(signal.ITIMER_REAL, seconds)

    def stop(self) -> None:
        self._is_on = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # Drops a signal that is on its way, which would end the process.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def _on_alarm(self, _signal: int, frame: FrameType | None) -> None:
        if self._is_on:
            signal.setitimer(signal.ITIMER_REAL, self._tick(frame))


class ThreadTimer:
    """Uses a thread, which has to wait for the GIL but interrupts no call."""

    def __init__(self, tick: Tick) -> None:
        self._tick, self._watched = tick, threading.get_ident()

    def prepare(self) -> None:
        self._usual_switch, self._seconds = sys.getswitchinterval(), 0.0
        sys.setswitchinterval(SWITCH_INTERVAL_S)
        self._is_over = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def start(self, seconds: float) -> None:
        self._seconds = seconds

    def stop(self) -> None:
        self._is_over.set()
        self._thread.join()
        sys.setswitchinterval(self._usual_switch)

    def _watch(self) -> None:
        with suppress(AttributeError, OSError):  # On the run's own core, it would wait for its turn.
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
        while not self._is_over.wait(self._seconds or SWITCH_INTERVAL_S):
            self._seconds = self._seconds and self._tick(sys._current_frames().get(self._watched))
