"""Does the whole of one run: awaits a coroutine or a future, consumes a stream, and waits for devices."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Awaitable, Iterable, Mapping, MappingView
from concurrent.futures import Future
from functools import lru_cache
from io import IOBase
from time import perf_counter_ns
from typing import Any, Callable

from ..contract import Streamed
from ..tasks import RunQueue
from .libraries import waiting_for_devices

# These hold their items already. Any other iterable may compute them as it goes, even if it has a length.
CONTAINERS = (list, tuple, str, bytes, bytearray, memoryview, set, frozenset, deque, range, Mapping, MappingView)


class Caller:
    """Calls a benchmark's functions, and returns only once their work is done."""

    def __init__(self) -> None:
        self._queue = RunQueue()
        self._wait: Callable[[], None] | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def look_for_devices(self) -> None:
        self._wait = waiting_for_devices()

    def awaited(self, value: Any) -> Any:
        """Gives the result of a coroutine or a future. There is one loop, as clients are bound to theirs."""
        while way := way_to_wait(type(value)):  # type: ignore[arg-type]
            value = self._run_in_the_loop(value) if way == "await" else getattr(value, way)()
        return value

    def finished(self, value: Any) -> Any:
        value = self.awaited(value)
        if self._wait:
            self._wait()
        return value

    def call(self, run: Callable[[], Any], keep: Callable[[Any], None] | None = None) -> tuple[Any, Streamed | None]:
        """Gives what was returned, or for a stream how it went. Each of a stream's items goes to `keep`."""
        value = self.awaited(run())
        if not is_a_stream(value):
            return self.finished(value), None
        count, first_ns, last_ns, queued_ns = 0, 0, 0, 0

        def take(item: Any) -> None:
            nonlocal count, first_ns, last_ns, queued_ns
            if not count:
                self.finished(None)
                queued_ns, first_ns = self._queue.waited_ns(), perf_counter_ns()
            count, last_ns = count + 1, perf_counter_ns()
            if keep:
                keep(item)

        async def take_all(stream: AsyncIterable[Any]) -> None:
            async for item in stream:
                take(item)

        if isinstance(value, Iterable):
            for item in value:
                take(self.awaited(item))
        else:
            self.awaited(take_all(value))
        if self._wait:
            self._wait()
            last_ns = perf_counter_ns()
        return None, Streamed(count, first_ns, last_ns, queued_ns)

    def _run_in_the_loop(self, value: Awaitable[Any]) -> Any:
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(self._loop)
        return self._loop.run_until_complete(value)


@lru_cache(None)
def way_to_wait(kind: type) -> str | None:
    """Names the method that waits for a value of this type, if it stands for work that is under way."""
    if issubclass(kind, Awaitable):
        return "await"
    if issubclass(kind, Future) or all(hasattr(kind, name) for name in ("result", "done", "add_done_callback")):
        return "result"
    return "get" if all(hasattr(kind, name) for name in ("get", "ready", "successful")) else None  # As a Pool's.


@lru_cache(None)
def _may_be_lazy(kind: type) -> bool:
    return issubclass(kind, (Iterable, AsyncIterable)) and not issubclass(kind, (*CONTAINERS, IOBase))


def is_a_stream(value: Any) -> bool:
    """Whether iterating a value may do work. A tensor or a record can be iterated too, but its work is done."""
    return _may_be_lazy(type(value)) and not (hasattr(value, "shape") or hasattr(value, "model_dump"))  # type: ignore[arg-type]
