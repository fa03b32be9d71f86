"""Times the function that a suite's case hands over, from inside that case."""

from __future__ import annotations

import gc
from abc import abstractmethod
from collections import deque
from concurrent.futures import Future
from itertools import islice, repeat
from pathlib import Path
from time import perf_counter
from types import CoroutineType, GeneratorType
from typing import Any, Callable, NamedTuple

from ..contract import Hold, Outcome, Spec, Suite
from ..python.libraries import seed_everything, when_imported
from ..python.workload import PythonWorkload, users_error
from .deadline import TooSlow, deadline
from .tracer import ChangeTracer
from .tryouts import Tryouts

LAZY = (GeneratorType, map, filter)
MAX_ITEMS = 100_000  # A generator may have no end.
# A later call may take another path than the first, so a tryout makes about as many calls as timing would.
MIN_TRYOUT_CALLS, MIN_SLOW_TRYOUT_CALLS, SLOW_TRYOUT_S = 8, 3, 1.0
UNASKED_CALLS_S = 10  # A call that its test did not ask for may never return.

Call = Callable[[], Any]


class Target(NamedTuple):
    """What a case wants timed."""

    call: Call
    prepare: Callable[[], Call] | None = None  # Runs untimed before every call, and gives that call.
    is_single_use: bool = False  # Whether a process may call it only once.
    can_profile: bool = True
    pauses_the_collector: bool = False  # As timeit does.
    calls_in_one: int = 1  # How many calls of the benchmark each call makes.
    asked_calls: int = 0  # How many calls the test asks for, if it does. It may not work for more.
    timeout_s: float | None = None  # After which its own tool gives it up.


Measure = Callable[[Target], Any]  # Makes a target's calls, and gives the last one's result.


class SuiteWorkload(PythonWorkload, Suite):
    """Runs the cases of one suite in turn. A subclass finds them and sets them up."""

    needs_numpy = False

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        super().__init__(spec, profile_to)
        self._words, self._root = spec["words"], Path(spec["python"]["root"])
        self._tracer: ChangeTracer | None = None
        self._tryouts = Tryouts(self._try, self._tear_down, None)
        self._tryout_s = 0.0
        when_imported("numpy", lambda numpy: numpy.random.seed(self._python["seed"] % 2**32))

    @abstractmethod
    def _collect(self, files: list[str] | None, hold: Hold) -> None:
        """Holds with the `cases`, the names that are `skipped` with their reasons, and those that are `left_out`."""

    @abstractmethod
    def _run_case(self, name: str, measure: Measure, is_tryout: bool) -> Outcome:
        """Sets a case up, hands its target to `measure`, and finishes it."""

    def collect(self, files: list[str] | None, other_root: str | None, tryout_s: float, hold: Hold) -> None:
        if other_root:
            self._tracer, self._tryout_s = ChangeTracer(self._root, Path(other_root)), tryout_s
            self._tryouts = Tryouts(self._try, self._tear_down, self._tracer)
        seed_everything(self._python["seed"])
        self._collect(files, hold)

    def try_case(self, name: str) -> Outcome:
        return self._tryouts.run(name)

    def close(self) -> None:
        self._tryouts.close()
        self._tear_down()

    def _tear_down(self) -> None:
        """Undoes what cases have shared."""

    def _try(self, name: str) -> Outcome:
        def call_a_few_times(target: Target) -> Any:
            self._take(target)
            self.before_runs()
            started = perf_counter()
            calls = self._call_until_hit(0, target.asked_calls, started, target.timeout_s)
            if self._tracer and self._may_yet_be_hit(calls, started):
                # Timing goes on past the calls that a test asks for. Its checks must not count these.
                timeout_s = UNASKED_CALLS_S + perf_counter() - started
                self._tracer.watch_in_a_fork(lambda: self._call_until_hit(calls, None, started, timeout_s))
            return self._result_for_the_case()

        seed_everything(self._python["seed"])
        try:
            return self._run_case(name, call_a_few_times, True)
        except TooSlow:
            return Outcome(
                state="too slow", message=f"it takes longer than its timeout of {self._target.timeout_s:g} s"
            )

    def _call_until_hit(self, calls: int, most: int | None, started: float, timeout_s: float | None) -> int:
        while not calls or (calls != most and self._may_yet_be_hit(calls, started)):
            self.prepare() if self.prepare else None
            with deadline(timeout_s):
                self._make_calls()
            calls += 1
        return calls

    def _may_yet_be_hit(self, calls: int, started: float) -> bool:
        if not self._tracer or self._tracer.is_hit or self._target.is_single_use:
            return False
        seconds = perf_counter() - started
        return (
            calls < (MIN_TRYOUT_CALLS if seconds < SLOW_TRYOUT_S else MIN_SLOW_TRYOUT_CALLS) or seconds < self._tryout_s
        )

    def enter(self, name: str, hold: Hold) -> Outcome:
        def wait_to_be_timed(target: Target) -> Any:
            self._take(target)
            facts = {
                key: getattr(target, key) for key in ("is_single_use", "can_profile", "calls_in_one", "asked_calls")
            }
            hold({"state": "entered", "can_loop": not target.prepare, **facts})
            return self._result_for_the_case()

        seed_everything(self._python["seed"])
        return self._run_case(name, wait_to_be_timed, False)

    def _take(self, target: Target) -> None:
        self._target, self._call, self._loops = target, target.call, 1
        self._has_run = self._is_lazy = False
        self._last: Any = None
        self.prepare = self._prepare if target.prepare else None

    def _prepare(self) -> None:
        assert self._target.prepare
        self._last, self._call = None, self._target.call
        try:
            self._call = self._target.prepare()
        except (Exception, SystemExit) as error:
            raise users_error(error) from error

    def set_loops(self, loops: int) -> None:
        self._loops = loops

    def run(self) -> None:
        try:
            self._recorder.record(self._make_calls) if self._recorder else self._make_calls()
        except BaseException as error:  # pytest's own outcomes are no Exceptions.
            raise users_error(error) from error

    def _make_calls(self) -> None:
        call = self._call if self._has_run and not self._is_lazy else self._call_to_the_end
        self._last = None
        if pauses := self._target.pauses_the_collector and gc.isenabled():
            gc.disable()
        try:
            for _ in repeat(None, self._loops - 1):
                call()
            self._last = call()
        finally:
            if pauses:
                gc.enable()
        self._caller.wait_for_devices()

    def _call_to_the_end(self) -> Any:
        """Makes a call, and does the work of a generator, coroutine or future that it returns."""
        self._has_run, value = True, self._call()
        if isinstance(value, LAZY):
            self._is_lazy = True
            deque(islice(value, MAX_ITEMS), maxlen=0)
        elif isinstance(value, (CoroutineType, Future)):
            self._is_lazy = True
            self._caller.awaited(value)
        return value

    def _result_for_the_case(self) -> Any:
        """Gives the last result, or a new one if that is used up or there was none."""
        if self._has_run and not isinstance(self._last, (*LAZY, CoroutineType)):
            result, self._last = self._last, None
            return result
        self.prepare() if self.prepare else None
        return self._call()

    def outputs(self) -> None:
        """A suite checks its own results."""
