"""Finds the threads or coroutines that a waiting thread waits for."""

from __future__ import annotations

import asyncio
import sys
import threading
from types import CodeType, FrameType
from typing import Any, Callable, Sequence
from weakref import WeakSet

from ..tasks import clock_ns
from .positions import stack_of

# The modules in which a thread stands while it waits.
WAITS_FOR_EVENTS = ("selectors", "asyncio.windows_events")
WAITS = ("threading", "queue", *WAITS_FOR_EVENTS)
WAITS_FOR_TASKS = {"wait", "wait_for", "__aexit__"}  # Functions of asyncio.
Stack = Sequence[FrameType]  # Innermost first.


class Waits:
    """Keeps what it takes to tell the threads and tasks that do a run's work from those that idle beside it."""

    def __init__(self) -> None:
        self._ran_ns: dict[int, int] = {}  # By thread.
        self._older_tasks: set[Any] = set()
        self._seen_tasks: WeakSet[Any] = WeakSet()

    def begin_run(self) -> None:
        """A task that an earlier run waited beside, and that is still there, is no part of this run's work."""
        self._older_tasks = {each for each in self._seen_tasks if not each.done()}
        self._seen_tasks = WeakSet(self._older_tasks)

    def awaited_by(self, stack: Stack, is_own: Callable[[CodeType], bool]) -> list[Stack]:
        """Gives the stacks that the time belongs to. There are none if this thread is at work itself."""

        def has_own_code(each: Stack) -> bool:
            return any(is_own(frame.f_code) for frame in each)

        module = _module_of(stack[0]) if stack else ""
        if module not in WAITS:
            return []
        threads = {ident: list(stack_of(frame)) for ident, frame in sys._current_frames().items()}
        threads = {
            ident: each for ident, each in threads.items() if stack[0] not in each and _module_of(each[0]) not in WAITS
        }
        ran = self._have_run()
        busy: list[Stack] = [each for ident, each in threads.items() if ident in ran]
        leaves, parents = self._suspended(stack) if module in WAITS_FOR_EVENTS else ([], [])
        choices = busy, leaves, parents, threads.values()
        return next(filter(None, (list(filter(has_own_code, each)) for each in choices)), [])

    def _have_run(self) -> set[int | None]:
        """Finds the threads that have had a core since the last call."""
        before, threads = self._ran_ns, [each for each in threading.enumerate() if each.ident and each.native_id]
        self._ran_ns = {each.ident or 0: clock_ns(each.native_id or 0, is_thread=True) for each in threads}
        return {ident for ident, now in self._ran_ns.items() if now > before.get(ident, now)}

    def _suspended(self, stack: Stack) -> tuple[list[Stack], list[Stack]]:
        """Gives the stacks of the tasks that wait for something outside, and of those that wait for other tasks."""
        loop = next((each.f_locals.get("self") for each in stack if each.f_code.co_name == "_run_once"), None)
        tasks = asyncio.all_tasks(loop) if loop else set()
        self._seen_tasks |= tasks
        leaves: list[Stack] = []
        parents: list[Stack] = []
        for task in tasks - self._older_tasks:
            frames, awaited = _awaits_of(task.get_coro()), getattr(task, "_fut_waiter", None)
            in_asyncio = (each.f_code.co_name for each in frames if _module_of(each).startswith("asyncio.task"))
            is_a_parent = isinstance(awaited, asyncio.Task) or hasattr(awaited, "_children")
            (parents if is_a_parent or not WAITS_FOR_TASKS.isdisjoint(in_asyncio) else leaves).append(frames)
        return leaves, parents


def _awaits_of(coroutine: Any) -> Stack:
    frames = []
    while frame := getattr(coroutine, "cr_frame", None) or getattr(coroutine, "gi_frame", None):
        frames.append(frame)
        coroutine = getattr(coroutine, "cr_await", None) or getattr(coroutine, "gi_yieldfrom", None)
    return frames[::-1]


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
