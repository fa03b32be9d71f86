"""Notes at regular moments of wall time which line the benchmark is at."""

from __future__ import annotations

import dis
import gc
import os
import sys
import threading
from contextlib import suppress
from types import FrameType
from typing import Any, Callable

from ..clocks import time_ns
from ..tasks import RunQueue
from .positions import Position, Positions, collector_paused, on_collection, stack_of
from .waits import Stack, Waits

INTERVAL_NS = 200_000
MIN_GAP_NS = 50_000  # After a sample, so that the run goes on however long that took.
RESUME = dis.opmap.get("RESUME")  # Since Python 3.11.


class Sampler:
    """Its clock runs only during runs, so that many short runs add up to a sample."""

    def __init__(self, positions: Positions) -> None:
        self._positions = positions
        self._queue = RunQueue()
        self._waits = Waits(positions.is_own)
        # When each was due, how many intervals it stands for, the weight of each, and where the benchmark was.
        self.samples: list[tuple[int, int, float, Position]] = []
        self._left_ns = INTERVAL_NS // 2
        self._due_ns = 0
        self._caller: FrameType | None = None

    def sample(self, run: Callable[[], Any], runs: list[tuple[int, int]]) -> Any:
        """Makes a run, and appends its start and end to `runs`."""
        gc.callbacks.append(on_collection)
        usual_switch = sys.getswitchinterval()
        sys.setswitchinterval(MIN_GAP_NS / 1e9)
        is_over = threading.Event()
        thread = threading.Thread(target=self._watch, args=[threading.get_ident(), is_over], daemon=True)
        thread.start()
        with collector_paused():
            self._waits.begin_run()
        self._waited_ns = self._queue.waited_ns()
        started = time_ns()
        self._due_ns = started + self._left_ns
        self._caller = sys._getframe()
        try:
            return run()
        finally:
            ended = time_ns()
            self._caller = None
            is_over.set()
            thread.join()
            sys.setswitchinterval(usual_switch)
            gc.callbacks.remove(on_collection)
            self._left_ns = max(self._due_ns - ended, 1000)
            runs.append((started, ended))

    def _watch(self, watched: int, is_over: threading.Event) -> None:
        """Samples from a thread, which has to wait for the GIL but, unlike a signal, interrupts no call."""
        with suppress(AttributeError, OSError):  # On the run's own core, it would wait for its turn.
            os.sched_setaffinity(0, range(os.cpu_count() or 1))
        while not is_over.wait(max(MIN_GAP_NS, self._due_ns - time_ns()) / 1e9):
            # A collection while Python 3.11 lists the frames lets the run free one of them, which crashes.
            with collector_paused():
                self._take(sys._current_frames().get(watched))

    def _take(self, frame: FrameType | None) -> None:
        """Takes a sample if one is due. One that a native call held back stands for all the intervals since."""
        if (caller := self._caller) and (late_ns := time_ns() - self._due_ns) >= 0:
            intervals, weight = 1 + late_ns // INTERVAL_NS, 1.0
            if intervals > 1:
                before_ns, self._waited_ns = self._waited_ns, self._queue.waited_ns()
                weight = max(0.0, 1 - (self._waited_ns - before_ns) / (intervals * INTERVAL_NS))
            own = list(stack_of(frame, caller))
            for stack, share in self._waits.divide(own):
                self.samples.append((self._due_ns, intervals, weight * share, self._position_of(stack)))
            self._due_ns += intervals * INTERVAL_NS

    def _position_of(self, stack: Stack) -> Position:
        """At a function's first instruction, all that has run since the last chance of a sample was its caller's."""
        if len(stack) > 1 and self._positions.is_own(code := stack[0].f_code):
            at = stack[0].f_lasti
            is_starting = at < 0 or code.co_code[at] == RESUME
            return self._positions.of(stack[is_starting:])
        return self._positions.of(stack)
