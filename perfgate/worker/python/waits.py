"""Divides the time since the last sample among the threads that ran, and whatever the run was waiting for."""

from __future__ import annotations

import sys
import threading
from types import CodeType, FrameType
from typing import Any, Callable, Iterator, Sequence

from ..clocks import perf_counter_ns
from ..tasks import clock_ns
from .positions import stack_of

# The modules in which a thread stands while it waits.
WAITS_FOR_EVENTS = ("selectors", "asyncio.windows_events")
WAITS = ("threading", "queue", *WAITS_FOR_EVENTS)
Stack = Sequence[FrameType]  # Innermost first.


class Waits:
    """Belongs to the thread that makes the runs, and is asked from the sampler's."""

    def __init__(self, is_own: Callable[[CodeType], bool]) -> None:
        self._is_own, self._runner = is_own, threading.get_ident()

    def begin_run(self) -> None:
        self._ran_ns, self._asked_ns = _processor_times(), perf_counter_ns()
        # A thread that is already in the benchmark's code runs beside the run, as a heartbeat does.
        self._older = {ident for ident, frame in sys._current_frames().items() if self._has_own(stack_of(frame))}

    def divide(self, own: Stack) -> list[tuple[Stack, float]]:
        """Gives each stack's share of the time. `own` is that of the run's thread."""
        before_ns, self._ran_ns = self._ran_ns, _processor_times()
        asked_ns, self._asked_ns = self._asked_ns, perf_counter_ns()
        frames = sys._current_frames().items()
        stacks: dict[int, Stack] = {i: own if i == self._runner else list(stack_of(frame)) for i, frame in frames}
        del stacks[threading.get_ident()]
        ran_ns = {each: self._ran_ns.get(each, 0) - before_ns.get(each, 0) for each in stacks}
        whole_ns = max(self._asked_ns - asked_ns, sum(ran_ns.values()), 1)
        shares = [
            (stacks[each] if each == self._runner else self._called_from(own, stacks[each]), took_ns / whole_ns)
            for each, took_ns in ran_ns.items()
            if took_ns > 0
        ]
        awaited, idle = self._awaited(own, stacks), 1 - sum(share for _, share in shares)
        return [*shares, *((stack, idle / len(awaited)) for stack in awaited)]

    def _called_from(self, own: Stack, other: Stack) -> Stack:
        """Another thread's time outside the benchmark's code has no line. It may just have left the slow one."""
        return [*other, *own] if self._has_own(other) else []

    def _awaited(self, own: Stack, stacks: dict[int, Stack]) -> list[Stack]:
        """Finds where the run stands while nothing runs: in a thread's job, in a task, or at its own line."""
        if _module_of(own) not in WAITS:
            return [own]
        jobs = (stack for ident, stack in stacks.items() if ident not in {self._runner, *self._older})
        if jobs_at_work := [[*each, *own] for each in jobs if _module_of(each) not in WAITS and self._has_own(each)]:
            return list(jobs_at_work)
        # An event loop runs until one future is done.
        callers = (each for each in own if each.f_code.co_name == "run_until_complete")
        future = next((each.f_locals.get("future") for each in callers), None)
        return list(_stacks_of(future, own)) if _module_of(own) in WAITS_FOR_EVENTS else [own]

    def _has_own(self, stack: Stack | Iterator[FrameType]) -> bool:
        return any(self._is_own(frame.f_code) for frame in stack)


def _stacks_of(future: Any, callers: Stack) -> Iterator[Stack]:
    """Follows a future to the tasks that must all end before it does, and yields where each of those stands."""
    frames: list[FrameType] = []
    awaited = list(getattr(future, "_children", ()))  # Of `gather`.
    if _is_a_task(future):
        coroutine: Any = future.get_coro()
        while frame := getattr(coroutine, "cr_frame", None):
            frames.insert(0, frame)
            coroutine = coroutine.cr_await
        awaited = [getattr(future, "_fut_waiter", None)]
        if _module_of(frames).startswith("asyncio."):  # `wait_for` and a task group wait through a future of their own.
            awaited += [frames[0].f_locals.get("fut"), *getattr(frames[0].f_locals.get("self"), "_tasks", ())]
    pending = [each for each in awaited if (_is_a_task(each) or hasattr(each, "_children")) and not each.done()]
    for each in pending:
        yield from _stacks_of(each, [*frames, *callers])
    if not pending:
        yield [*frames, *callers]


def _is_a_task(future: object) -> bool:
    return hasattr(future, "get_coro")


def _processor_times() -> dict[int, int]:
    """Gives each thread's by its id. They are zero where the system does not say."""
    started = (thread for thread in threading.enumerate() if thread.native_id)
    return {thread.ident or 0: clock_ns(thread.native_id or 0, is_thread=True) for thread in started}


def _module_of(stack: Stack) -> str:
    return str(stack[0].f_globals.get("__name__")) if stack else ""
