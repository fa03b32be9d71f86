"""Measures the memory that runs hold and keep, in untimed runs, and finds the lines that allocate it."""

from __future__ import annotations

import ctypes
import gc
import logging
import sys
import tracemalloc
import warnings
from bisect import bisect
from contextlib import ExitStack, suppress
from itertools import accumulate
from operator import itemgetter, sub
from pathlib import Path
from statistics import median, median_high
from types import FrameType
from typing import Any, Callable

from ..clocks import perf_counter_ns, time_ns
from ..contract import FILLING_S, Allocated
from ..memory import reset_peak, resident_and_peak
from .compilers import jax_activity
from .positions import Line, Positions

BLOCKS = 3
MIN_RUNS, MAX_RUNS = 3, 200  # In a block.
NEGLIGIBLE_BYTES = 100  # Kept by a run.
MAX_KEPT_BYTES = 100_000_000
RUNS_FOR_THE_PEAK = 8
TRACED_FRAMES = 16
MAX_MARKS = 200_000


class _MallocInfo(ctypes.Structure):
    _fields_ = [("sizes", ctypes.c_size_t * 10)]


class Allocations:
    """Makes runs under tracemalloc, which sees Python's objects and numpy's arrays. Tensors are counted apart."""

    def __init__(self, root: Path, run: Callable[[], object], prepare: Callable[[], None] | None) -> None:
        self._root = root
        self._run = run
        self._prepare = prepare or (lambda: None)
        self._is_own = Positions(root, None).is_own_file
        self._torch = sys.modules.get("torch")

    def measure(self, block_s: float, finds_lines: bool) -> Allocated:
        """`block_s` is how long it runs between two looks at what is kept."""
        tracemalloc.start()
        try:
            growth, runs = self._growth(block_s)
            if not tracemalloc.is_tracing():  # The runs have stopped it, so only malloc has counted.
                return Allocated(None, growth, None, None)
            tries = range(min(runs, RUNS_FOR_THE_PEAK))
            peak: int | None = max(self._peak()[0] for _ in tries)
            peak_line = max((self._line_at_the_peak() for _ in tries), key=itemgetter(0))[1] if finds_lines else None
            if jax_activity():
                rises = [rise for _ in tries if (rise := self._resident_peak()) is not None]
                peak = max(peak or 0, median_high(rises)) if rises else None
                peak_line = None
            growth_line = self._line_that_keeps_most(block_s) if finds_lines and growth > NEGLIGIBLE_BYTES else None
        finally:
            tracemalloc.stop()
        return Allocated(peak, growth, self._relative(peak_line), self._relative(growth_line))

    def _growth(self, block_s: float) -> tuple[float, int]:
        """Gives what a run keeps, and the runs in a block. While memory grows it goes on, as a cache may be filling."""
        deadline = perf_counter_ns() + FILLING_S * 1e9
        self._run_a_block(block_s)
        first = levels = self._levels()
        kept: list[float] = []
        while True:
            runs = self._run_a_block(block_s)
            before, levels = levels, self._levels()
            kept.append(max(map(sub, levels, before)) / runs)
            growth = median(kept[-BLOCKS:])
            has_given_up = perf_counter_ns() > deadline or max(map(sub, levels, first)) > MAX_KEPT_BYTES
            if len(kept) >= BLOCKS and (growth <= NEGLIGIBLE_BYTES or has_given_up):
                return growth, runs

    def _run_a_block(self, seconds: float) -> int:
        deadline = perf_counter_ns() + seconds * 1e9
        runs = 0
        while runs < MIN_RUNS or (runs < MAX_RUNS and perf_counter_ns() < deadline):
            self._prepare()
            self._run()
            runs += 1
        _forget_what_pytest_captured()
        gc.collect()
        return runs

    def _levels(self) -> tuple[int, int, int]:
        """Reads what Python, malloc and PyTorch's devices hold."""
        has_a_gpu = self._torch and self._torch.cuda.is_initialized()
        on_devices = self._torch.cuda.memory_allocated() if self._torch and has_a_gpu else 0
        return tracemalloc.get_traced_memory()[0], _in_malloc() - tracemalloc.get_tracemalloc_memory(), on_devices

    def _line_that_keeps_most(self, block_s: float) -> Line | None:
        """A tensor's data is not traced, but the Python object that holds it is made on the same line."""
        tracemalloc.stop()
        tracemalloc.start(TRACED_FRAMES)
        snapshots = []
        for _ in range(BLOCKS):  # In the first ones, a full cache replaces entries that were not traced.
            self._run_a_block(block_s)
            snapshots.append(tracemalloc.take_snapshot())
        grown = (each for each in snapshots[-1].compare_to(snapshots[-2], "traceback") if each.size_diff > 0)
        lines = ((frame.filename, frame.lineno) for each in grown for frame in reversed(each.traceback))
        return next((line for line in lines if self._is_own(line[0])), None)

    def _peak(self, hook: Any = None) -> tuple[int, int, int]:
        """Makes a run, and returns the most that it held, the tensors' part of that, and when they held most."""
        self._prepare()
        with ExitStack() as stack:
            if self._torch:
                profiler = self._torch.autograd.profiler.profile(use_kineto=True, profile_memory=True)
                stack.enter_context(profiler)
            tracemalloc.clear_traces()
            stack.callback(sys.settrace, None)
            sys.settrace(hook)
            self._run()
            in_python = tracemalloc.get_traced_memory()[1]
        events = profiler.kineto_results.events() if self._torch else ()
        changes = sorted((_start_ns(event), event.nbytes()) for event in events if event.name() == "[memory]")
        held = zip(accumulate(size for _, size in changes), (moment for moment, _ in changes))
        in_tensors, moment = max([(0, 0), *held])
        return in_python + in_tensors, in_tensors, moment

    def _resident_peak(self) -> int | None:
        """Gives what a run adds to resident memory, as nothing traces XLA's arrays. It needs glibc."""
        with suppress(AttributeError, OSError, TypeError):
            self._prepare()
            ctypes.CDLL(None).malloc_trim(0)
            is_known = reset_peak() and sys.modules["jax"].default_backend() == "cpu"
            before = resident_and_peak()[0]
            self._run()
            return resident_and_peak()[1] - before if is_known else None
        return None

    def _line_at_the_peak(self) -> tuple[int, Line | None]:
        """Makes a run, and returns the most that it held, with the line that added most to that."""
        moments: list[int] = []
        lines: list[Line] = []
        rises: dict[Line, int] = {}  # By how much each line raised Python's peak.
        held_before = peak_before = 0

        def on_line(frame: FrameType, event: str, _: object) -> Any:
            nonlocal held_before, peak_before
            if len(lines) > MAX_MARKS or not self._is_own(frame.f_code.co_filename):
                return None
            held, peak = tracemalloc.get_traced_memory()
            if lines and peak > peak_before:
                rises[lines[-1]] = max(rises.get(lines[-1], 0) + peak - peak_before, peak - held_before)
            held_before, peak_before = held, peak
            caller = frame.f_back if event == "return" else None
            at = caller if caller and self._is_own(caller.f_code.co_filename) else frame
            moments.append(time_ns())
            lines.append((at.f_code.co_filename, at.f_lineno))
            return on_line

        whole, in_tensors, moment = self._peak(on_line)
        if in_tensors > whole / 2 and lines:
            return whole, lines[max(0, bisect(moments, moment) - 1)]
        return whole, max(rises, key=rises.__getitem__, default=None)

    def _relative(self, line: Line | None) -> Line | None:
        return line and (Path(line[0]).relative_to(self._root).as_posix(), line[1])


def _forget_what_pytest_captured() -> None:
    """pytest keeps every log record and warning of a test, which would pass for a leak."""
    for handler in logging.root.handlers:
        if type(handler).__name__ == "LogCaptureHandler":
            handler.reset()  # type: ignore[attr-defined]
    getattr(vars(warnings)["_showwarnmsg_impl"], "__self__", []).clear()


def _start_ns(event: Any) -> int:
    return int(event.start_ns() if hasattr(event, "start_ns") else event.start_us() * 1000)


def _in_malloc() -> int:
    """Returns the bytes that glibc has handed out, as to native libraries, or 0 on another system."""
    with suppress(AttributeError, OSError, TypeError):
        read = ctypes.CDLL(None).mallinfo2
        read.restype = _MallocInfo
        sizes = read().sizes
        return int(sizes[4] + sizes[7])  # hblkhd and uordblks.
    return 0
