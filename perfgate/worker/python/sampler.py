"""Notes at regular moments of wall time which line the benchmark, or a process that it has forked, is at."""

from __future__ import annotations

import dis
import gc
import json
import os
import sys
import threading
import time
from bisect import bisect
from contextlib import suppress
from functools import lru_cache
from io import FileIO
from pathlib import Path
from queue import SimpleQueue
from random import Random
from types import CodeType, FrameType
from typing import Any, Callable, Iterator, Mapping, NamedTuple

from ..clocks import time_ns
from ..tasks import PROFILER_THREADS, RunQueue
from .positions import Line, Position, Positions, collector_paused, on_collection, stack_of
from .waits import Stack, Waits

INTERVAL_NS = 200_000
MIN_GAP_NS = 50_000  # After a sample, so that the run goes on however long that took.
FIRST_SWITCH_NS = 10_000  # How long the sampler waits for the GIL at the start of a run, which may be short.
RESUME = dis.opmap.get("RESUME")  # Since Python 3.11.
JUMPS = {*dis.hasjrel, *dis.hasjabs}
FORK_INTERVAL_S = 0.001
MAX_SAMPLES_OF_A_FORK = 200_000
RECENT_NS = 10_000_000
WAITS_FOR_FORKS = ("torch.utils.data.", "multiprocessing.", "concurrent.futures.")


class Sample(NamedTuple):
    due_ns: int
    intervals: int  # How many it stands for.
    weight: float  # Of each of those.
    position: Position


class Sampler:
    """Its clock runs only during runs, so that many short runs add up to a sample."""

    def __init__(self, positions: Positions, traced_ns: Mapping[Line, int]) -> None:
        """`traced_ns` tells how a loop's time divides among its lines."""
        self._positions = positions
        self._traced_ns = traced_ns
        self._random = Random(0)
        self._queue = RunQueue()
        self._waits = Waits(positions.is_own)
        self.samples: list[Sample] = []
        self._left_ns = INTERVAL_NS // 2
        self._caller: FrameType | None = None
        self._taking = threading.Lock()
        self._runs: SimpleQueue[threading.Event | None] = SimpleQueue()  # Each run's event is set when it is over.
        self._thread = threading.Thread(target=self._watch, args=[threading.get_ident()], daemon=True)
        self._thread.start()
        PROFILER_THREADS.add(self._thread.native_id or 0)

    def close(self) -> None:
        self._runs.put(None)
        self._thread.join()
        PROFILER_THREADS.discard(self._thread.native_id or 0)

    def sample(self, run: Callable[[], Any], runs: list[tuple[int, int]]) -> Any:
        """Makes a run, and appends its start and end to `runs`."""
        gc.callbacks.append(on_collection)
        usual_switch = sys.getswitchinterval()
        sys.setswitchinterval(FIRST_SWITCH_NS / 1e9)
        with collector_paused():
            self._waits.begin_run()
        self._waited_ns = self._queue.waited_ns()
        started = time_ns()
        self._due_ns = started + self._left_ns
        self._caller = sys._getframe()
        self._runs.put(is_over := threading.Event())
        try:
            return run()
        finally:
            runs.append((started, time_ns()))
            with self._taking:
                self._caller = None
            is_over.set()
            sys.setswitchinterval(usual_switch)
            gc.callbacks.remove(on_collection)
            self._left_ns = max(self._due_ns - runs[-1][1], 1000)

    def _watch(self, watched: int) -> None:
        """Samples from a thread, which has to wait for the GIL but, unlike a signal, interrupts no call."""
        with suppress(AttributeError, OSError):
            os.sched_setaffinity(0, range(os.cpu_count() or 1))  # On the run's own core, it would wait for its turn.
            with FileIO(f"/proc/{threading.get_native_id()}/timerslack_ns", "w") as slack:
                slack.write(b"1")  # If it woke late, it would see only the end of a short run.
        while is_over := self._runs.get():
            gap_ns = 0
            while not is_over.wait(max(gap_ns, self._due_ns - time_ns()) / 1e9):
                gap_ns = MIN_GAP_NS
                with self._taking:
                    if self._caller and time_ns() >= self._due_ns:
                        sys.setswitchinterval(MIN_GAP_NS / 1e9)  # Or the run takes the GIL back during the sample.
                        # A collection while Python 3.11 lists the frames lets the run free one of them, which crashes.
                        with collector_paused():
                            self._take(sys._current_frames().get(watched))

    def _take(self, frame: FrameType | None) -> None:
        """Takes a sample. One that a native call held back stands for all the intervals since it was due."""
        intervals = 1 + (time_ns() - self._due_ns) // INTERVAL_NS
        weight = 1.0
        if intervals > 1:
            before_ns = self._waited_ns
            self._waited_ns = self._queue.waited_ns()
            weight = max(0.0, 1 - (self._waited_ns - before_ns) / (intervals * INTERVAL_NS))
        for stack, share in self._waits.divide(list(stack_of(frame, self._caller))):
            self.samples.append(Sample(self._due_ns, intervals, weight * share, self._position_of(stack)))
        self._due_ns += intervals * INTERVAL_NS

    def _position_of(self, stack: Stack) -> Position:
        """Finds what ran before a stack came to where Python allows a sample, as at a function's start."""
        if not stack:
            return Position()
        code = stack[0].f_code
        offset = stack[0].f_lasti
        if code is not on_collection.__code__ and (offset < 0 or code.co_code[offset] == RESUME):
            return self._positions.of(stack[1:])
        # A sample at the end of a loop is of any of its lines.
        if code.co_code[offset] in JUMPS and self._positions.is_own(code) and (lines := _loop_ending_at(code, offset)):
            weights = [self._traced_ns.get((code.co_filename, line), 0) for line in lines]
            return self._positions.of(stack, self._random.choices(lines, weights)[0] if any(weights) else lines[-1])
        return self._positions.of(stack)


@lru_cache(1024)
def _loop_ending_at(code: CodeType, end: int) -> list[int]:
    """Lists the lines that a jump repeats. There are none if it goes forward."""
    top = next((each.argval for each in dis.get_instructions(code) if each.offset == end), end)
    starts = [(offset, line) for offset, line in dis.findlinestarts(code) if line and offset <= end]
    first = [line for offset, line in starts if offset <= top][-1:]
    return sorted({*first, *(line for offset, line in starts if offset > top)}) if top < end else []


def sample_forks(root: Path, log: str) -> None:
    """Has every later fork, such as a DataLoader's worker, append its samples to `log`. Never in a timed process."""

    def start() -> None:
        inherited = set(stack_of(sys._getframe()))  # The parent's frames, which never go on here.
        threading.Thread(target=watch, args=[threading.get_ident(), inherited], daemon=True).start()

    def watch(watched: int, inherited: set[FrameType]) -> None:
        positions = Positions(root, None)
        sys.setswitchinterval(FORK_INTERVAL_S)
        with FileIO(log, "a") as file:
            for _ in range(MAX_SAMPLES_OF_A_FORK):
                time.sleep(FORK_INTERVAL_S)
                with collector_paused():
                    stack = stack_of(sys._current_frames().get(watched))
                    position = positions.of(frame for frame in stack if frame not in inherited)
                if position.function:
                    file.write(f"{json.dumps([time_ns(), position.function, position.lines])}\n".encode())

    os.register_at_fork(after_in_child=start)


def with_forks(samples: list[Sample], log: Path) -> Iterator[Sample]:
    """Moves each sample of a wait to the line that a fork was last seen at, if one was working about then."""
    seen = []
    with suppress(OSError), FileIO(log) as file:
        seen = sorted(map(json.loads, file.read().split(b"\n")[:-1]))
    moments = [moment for moment, *_ in seen]
    for sample in samples:
        latest = bisect(moments, sample.due_ns) - 1
        is_waiting = (sample.position.callee or "").startswith(WAITS_FOR_FORKS)
        if is_waiting and latest >= 0 and sample.due_ns - moments[latest] < RECENT_NS:
            _, function, lines = seen[latest]
            yield sample._replace(position=Position(tuple(function), (*map(tuple, lines), *sample.position.lines)))
        else:
            yield sample
