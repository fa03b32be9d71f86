"""Times the function that a suite's case hands over, from inside that case."""

from __future__ import annotations

import gc
import signal
import sys
from abc import abstractmethod
from collections import deque
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from itertools import islice, repeat
from types import CoroutineType, GeneratorType
from typing import Any, Callable, Iterator, NamedTuple

from ..clocks import perf_counter_ns
from ..contract import CaseSpec, Outcome, Took, Traits, Watch, WorkerError
from ..python.libraries import seed_everything
from ..python.workload import PythonWorkload
from .names import code_run_by

LAZY = (GeneratorType, map, filter)
MAX_ITEMS = 100_000  # A generator may have no end.
SLOWDOWN_OF_A_PROBE = 2
LONGEST_ALARM_S = 10**8

Call = Callable[[], Any]


class Target(NamedTuple):
    """What a case wants timed."""

    call: Call
    prepare: Callable[[], Call] | None = None  # Runs untimed before every call, and gives that call.
    traits: Traits = Traits()
    pauses_the_collector: bool = False  # As timeit does.
    timeout_s: float | None = None  # After which its own tool gives it up.

    def prepared(self) -> Call:
        return self.prepare() if self.prepare else self.call


Measure = Callable[[Target], Any]  # Makes a target's calls, and gives the last one's result.


class SuiteWorkload(PythonWorkload):
    """Runs the cases of one suite in turn. A subclass finds them and sets them up."""

    @abstractmethod
    def _run_case(self, case: CaseSpec, measure: Measure) -> Outcome:
        """Sets a case up, hands its target to `measure`, and finishes it."""

    def run_case(self, case: CaseSpec, hold: Callable[[Traits], None]) -> Outcome:
        def wait_to_be_timed(target: Target) -> Any:
            self._target = target
            self._call = target.call
            self._has_run = False
            self._is_lazy = False
            self._last: Any = None
            self.prepare = self._prepare if target.prepare else None
            hold(target.traits._replace(can_loop=not target.prepare))
            return self._result_for_the_case()

        seed_everything(self._python["seed"])
        return self._run_case(case, wait_to_be_timed)

    def try_runs(self, watch: Watch) -> Outcome:
        self._prepare()
        timeout_s = self._target.timeout_s
        try:
            with _deadline(timeout_s and timeout_s * SLOWDOWN_OF_A_PROBE):
                code = code_run_by(partial(watch, self._make_calls), self._root)
        except _TooSlow:
            return Outcome("too slow", f"it takes longer than its timeout of {timeout_s:g} s")
        return Outcome("ran", code="" if self._target.traits.runs_in_children else code)

    def _prepare(self) -> None:
        self._last = None
        self._call = self._target.call  # Lets go of the last call's arguments.
        self._call = self._target.prepared()

    def run(self) -> Took:
        try:
            return self._recorder.record(self._make_calls) if self._recorder else self._make_calls()
        except BaseException as error:  # pytest's own outcomes are no Exceptions.
            raise WorkerError(self.describe(error)) from error

    def _make_calls(self) -> Took:
        call = self._call if self._has_run and not self._is_lazy else self._call_to_the_end
        self._last = None
        earlier_calls = repeat(None, self._loops - 1)
        if pauses := self._target.pauses_the_collector and gc.isenabled():
            gc.disable()
        try:
            started = perf_counter_ns()
            for _ in earlier_calls:
                call()
            self._last = call()
            self._caller.wait_for_devices()
            return Took(perf_counter_ns() - started)
        finally:
            if pauses:
                gc.enable()

    def _call_to_the_end(self) -> Any:
        """Makes a call, and does the work of a generator, coroutine or future that it returns."""
        self._has_run = True
        value = self._call()
        if isinstance(value, LAZY):
            self._is_lazy = True
            deque(islice(value, MAX_ITEMS), maxlen=0)
        elif isinstance(value, (CoroutineType, Future)):
            self._is_lazy = True
            self._caller.awaited(value)
        return value

    def _result_for_the_case(self) -> Any:
        """Gives the last result, or a new one if that is used up or there was none."""
        result = self._last
        self._last = None
        if self._has_run and not isinstance(result, (*LAZY, CoroutineType)):
            return result
        return self._target.prepared()()

    def needs_profiler_at_load(self) -> bool:
        return False

    def outputs(self) -> Any:
        self.run()
        result = self._result_for_the_case()
        return list(islice(result, MAX_ITEMS)) if isinstance(result, LAZY) else self._caller.awaited(result)


class _TooSlow(BaseException):
    """It is no Exception, so that the benchmark's own handlers let it through."""


@contextmanager
def _deadline(seconds: float | None) -> Iterator[None]:
    """Raises _TooSlow in the body after that long, unless the benchmark uses the alarm. Windows has none."""
    if sys.platform == "win32" or not seconds or callable(signal.getsignal(signal.SIGALRM)):
        yield
        return

    def ring(*_: object) -> None:
        raise _TooSlow

    usual = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, LONGEST_ALARM_S))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
