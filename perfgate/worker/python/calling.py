"""Does the whole of one run: awaits a coroutine, consumes a stream, and waits for devices."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Iterable, Mapping, Sized
from time import perf_counter_ns
from typing import Any, Callable

from ..contract import Streamed, WorkerError
from ..stopwatch import RunQueue
from .libraries import waiting_for_devices


class Caller:
    """Calls a benchmark's functions, and returns only once their work is done."""

    def __init__(self) -> None:
        self._queue = RunQueue()
        self._wait: Callable[[Any], None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def look_for_devices(self) -> None:
        self._wait = waiting_for_devices()

    def awaited(self, value: Any) -> Any:
        """Awaits a value if need be, always in the same loop, since clients are bound to the loop that made them."""
        if not isinstance(value, Awaitable):
            return value
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(value)

    def call(self, run: Callable[[], Any], keep: Callable[[Any], None] | None = None) -> tuple[Any, Streamed | None]:
        """Gives what was returned, or for a stream how it went. Each of a stream's items goes to `keep`."""
        value = self.awaited(run())
        if not _is_a_stream(value):
            if self._wait:
                self._wait(value)
            return value, None
        count, first_ns, last_ns, queued_ns, last = 0, 0, 0, 0, None

        def take(item: Any) -> None:
            nonlocal count, first_ns, last_ns, queued_ns, last
            if not count:
                if self._wait:
                    self._wait(item)
                queued_ns, first_ns = self._queue.waited_ns(), perf_counter_ns()
            count, last_ns, last = count + 1, perf_counter_ns(), item
            if keep:
                keep(item)

        async def take_all(stream: AsyncIterable[Any]) -> None:
            async for item in stream:
                take(item)

        if isinstance(value, Iterable):
            for item in value:
                take(item)
        else:
            self.awaited(take_all(value))
        if self._wait:
            self._wait(last)
            last_ns = perf_counter_ns()
        return None, Streamed(count, first_ns, last_ns, queued_ns)


def _is_a_stream(value: Any) -> bool:
    """Whether iterating a value does work. A list or a tensor can be iterated too, but its work is done."""
    is_finished = value is None or isinstance(value, Sized) or hasattr(value, "shape") or hasattr(value, "model_dump")
    return not is_finished and isinstance(value, (Iterable, AsyncIterable))


def refuse_undone_work(value: Any) -> None:
    parts = value.values() if isinstance(value, Mapping) else value if isinstance(value, (list, tuple)) else ()
    for part in parts:
        if inspect.isgenerator(part) or inspect.isasyncgen(part) or inspect.iscoroutine(part):
            raise WorkerError(
                f"the run returned a {type(part).__name__} inside a {type(value).__name__}, so its work would not be "
                "timed. Return it alone, or consume it in the run"
            )
