"""Notes at regular moments of wall time which line the benchmark is at."""

from __future__ import annotations

import dis
import gc
import signal
import sys
import threading
import time
from types import FrameType
from typing import Any, Callable

from ..tasks import RunQueue
from .positions import Position, Positions, on_collection, stack_of
from .waits import Waits

INTERVAL_NS = 200_000
RESUME = dis.opmap.get("RESUME")  # Since Python 3.11.
MIN_GAP_NS = 50_000  # After a sample, so that the run goes on however long that took.


class Sampler:
    """Its clock runs only during runs, so that many short runs add up to a sample."""

    def __init__(self, positions: Positions, uses_threads: bool, uses_the_alarm: bool) -> None:
        self._positions, self._waits, self._queue, self._uses_threads = positions, Waits(), RunQueue(), uses_threads
        # When each was due, how many intervals it stands for, the weight of each, and where the benchmark was.
        self.samples: list[tuple[int, int, float, Position]] = []
        self._left_ns, self._caller = INTERVAL_NS // 2, None
        self._thread = threading.get_ident()
        is_main = threading.current_thread() is threading.main_thread()
        self._has_the_alarm = hasattr(signal, "setitimer") and is_main and not uses_the_alarm
        self._handler: Callable[..., None] = self._on_alarm
        if dynamo := sys.modules.get("torch._dynamo"):  # It would take the handler for part of the model.
            self._handler = dynamo.disable(self._on_alarm)

    def sample(self, run: Callable[[], Any], runs: list[tuple[int, int]]) -> Any:
        """Makes a run, and appends its start and end to `runs`."""
        usual_switch = sys.getswitchinterval()
        if self._uses_threads or not self._has_the_alarm:  # A sample waits until another thread lets go of the GIL.
            sys.setswitchinterval(INTERVAL_NS / 1e9)
        self._waits.begin_run()
        gc.callbacks.append(on_collection)
        self._waited_ns = self._queue.waited_ns()
        stop = self._take_the_alarm() if self._has_the_alarm else self._start_a_thread()
        started = time.time_ns()
        self._due_ns, self._caller = started + self._left_ns, sys._getframe()  # type: ignore[assignment]
        try:
            self._set_alarm(self._left_ns)
            return run()
        finally:
            ended, self._caller = time.time_ns(), None
            stop()
            gc.callbacks.remove(on_collection)
            sys.setswitchinterval(usual_switch)
            self._left_ns = max(self._due_ns - ended, 1000)
            runs.append((started, ended))

    def _take_the_alarm(self) -> Callable[[], None]:
        usual_timer, usual = signal.setitimer(signal.ITIMER_REAL, 0), signal.signal(signal.SIGALRM, self._handler)
        # Native code may not expect an interrupted call. But a wait for a lock must be, to see the other threads.
        signal.siginterrupt(signal.SIGALRM, self._uses_threads)

        def give_back() -> None:
            signal.setitimer(signal.ITIMER_REAL, 0)
            # A signal that is still on its way would end a process that has no handler.
            signal.signal(signal.SIGALRM, usual if callable(usual) else signal.SIG_IGN)
            signal.signal(signal.SIGALRM, usual or signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_REAL, *usual_timer)

        return give_back

    def _set_alarm(self, nanoseconds: int) -> None:
        if self._has_the_alarm:
            signal.setitimer(signal.ITIMER_REAL, nanoseconds / 1e9)

    def _on_alarm(self, _signal: int, frame: FrameType | None) -> None:
        if self._caller:
            self._take(frame)
            self._set_alarm(max(MIN_GAP_NS, self._due_ns - time.time_ns()))

    def _start_a_thread(self) -> Callable[[], None]:
        is_over = threading.Event()

        def watch() -> None:
            while not is_over.wait(INTERVAL_NS / 1e9):
                if self._caller:
                    self._take(sys._current_frames().get(self._thread))

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()

        def stop() -> None:
            is_over.set()
            thread.join()

        return stop

    def _take(self, frame: FrameType | None) -> None:
        """A native call holds a sample back, which then stands for all the intervals that have passed."""
        intervals, weight = 1 + max(0, time.time_ns() - self._due_ns) // INTERVAL_NS, 1.0
        if intervals > 1:
            before_ns, self._waited_ns = self._waited_ns, self._queue.waited_ns()
            weight = max(0.0, 1 - (self._waited_ns - before_ns) / (intervals * INTERVAL_NS))
        own = list(stack_of(frame, self._caller))
        if len(own) > 1 and self._positions.is_own(own[0].f_code) and _is_starting(own[0]):
            del own[0]  # All that has run since the last chance of a sample was its caller's.
        others = [self._positions.of([*stack, *own]) for stack in self._waits.awaited_by(own, self._positions.is_own)]
        for position in others or [self._positions.of(own)]:
            self.samples.append((self._due_ns, intervals, weight / max(1, len(others)), position))
        self._due_ns += intervals * INTERVAL_NS


def _is_starting(frame: FrameType) -> bool:
    """Whether a frame is at its first instruction, or a generator at the one with which it resumes."""
    return frame.f_lasti < 0 or frame.f_code.co_code[frame.f_lasti] == RESUME
