"""Does the whole of one run: awaits a coroutine or a future, consumes a stream, and waits for devices."""

from __future__ import annotations

import array
import inspect
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Iterable, Iterator, Mapping, MappingView
from concurrent.futures import Future
from contextlib import suppress
from functools import lru_cache
from itertools import repeat
from typing import Any, Callable

from ..clocks import perf_counter_ns
from ..contract import Streamed
from ..tasks import RunQueue
from .libraries import waits_for_devices

# These hold their items already. Any other iterable may compute them as it goes, even if it has a length.
CONTAINERS = (list, tuple, str, bytes, bytearray, memoryview, set, frozenset, deque, range, Mapping, MappingView)
_PLAIN: list[Any] = [[], (), "", b"", set(), {}, {}.values(), {}.items(), array.array("b")]
# An object that gives one of these to iterate over only wraps such a container.
PLAIN_ITERATORS = {type(iter(each)) for each in _PLAIN}


class Caller:
    """Calls a benchmark's functions, and returns only once their work is done."""

    def __init__(self) -> None:
        self._queue = RunQueue()
        self._waits: list[Callable[[], object]] = []
        self._loop: Any = None
        self.begin_case()

    def begin_case(self) -> None:
        self._has_streamed = False
        self.is_async = False  # Whether a run has needed the event loop.

    def look_for_devices(self) -> None:
        self._waits = waits_for_devices()

    def awaited(self, value: Any) -> Any:
        """Gives the result of a coroutine or a future. There is one loop, as clients are bound to theirs."""
        while way := way_to_wait(type(value)):  # type: ignore[arg-type]
            value = self._run_in_the_loop(value) if way == "await" else getattr(value, way)()
        return value

    def wait_for_devices(self) -> None:
        for wait in self._waits:
            wait()

    def call(self, run: Callable[[], Any], keep: Callable[[Any], None] | None = None) -> tuple[Any, Streamed | None]:
        """Gives what was returned, or for a stream how it went. Each of a stream's items goes to `keep`."""
        value = self.awaited(run())
        returned_ns = perf_counter_ns()
        if (stream := stream_in(value)) is None:
            self.wait_for_devices()
            return value, None
        count = first_ns = last_ns = queued_ns = 0

        def take(item: Any) -> None:
            nonlocal count, first_ns, last_ns, queued_ns
            if not count:
                self.wait_for_devices()
                queued_ns, first_ns = self._queue.waited_ns(), perf_counter_ns()
            count, last_ns = count + 1, perf_counter_ns()
            if keep:
                keep(item)

        async def take_all() -> None:
            async for item in stream:
                take(item)

        if isinstance(stream, AsyncIterable):
            self.awaited(take_all())
        else:
            for item in stream:
                take(self.awaited(item) if way_to_wait(type(item)) else item)  # type: ignore[arg-type]
        if self._waits:
            self.wait_for_devices()
            last_ns = perf_counter_ns()
        # What never has items is a result like any other, such as a cursor after an insert.
        self._has_streamed |= count > 0
        is_an_iterator = isinstance(value, (Iterator, AsyncIterator))
        streamed = Streamed(count, first_ns, last_ns, queued_ns, None if is_an_iterator else returned_ns)
        return None, streamed if self._has_streamed else None

    async def call_in_a_task(self, run: Callable[[], Any]) -> Streamed | None:
        """Does as `call` does, while the loop is running other calls."""
        value = await _result_of(run())
        stream = stream_in(value)
        moments = []
        if isinstance(stream, AsyncIterable):
            moments = [perf_counter_ns() async for _ in stream]
        for item in stream if isinstance(stream, Iterable) else ():
            await _result_of(item)
            moments.append(perf_counter_ns())
        self.wait_for_devices()
        if moments:
            return Streamed(len(moments), moments[0], moments[-1], 0)
        return Streamed(0, 0, 0, 0) if stream is not None and self._has_streamed else None

    def _run_in_the_loop(self, value: Awaitable[Any]) -> Any:
        self.is_async = True
        import asyncio  # It is slow to import, and few benchmarks need it.

        outer = asyncio._get_running_loop()  # An async test's own, which waits meanwhile.
        if self._loop is None:
            self._loop = asyncio.new_event_loop()
            asyncio.set_event_loop(outer or self._loop)
        asyncio._set_running_loop(None)
        try:
            return self._loop.run_until_complete(value)
        finally:
            asyncio._set_running_loop(outer)


async def _result_of(value: Any) -> Any:
    import asyncio

    while way := way_to_wait(type(value)):  # type: ignore[arg-type]
        value = await (
            value if way == "await" else asyncio.get_running_loop().run_in_executor(None, getattr(value, way))
        )
    return value


@lru_cache(None)
def way_to_wait(kind: type) -> str | None:
    """Names the method that waits for a value of this type, if it stands for work that is under way."""
    if issubclass(kind, Awaitable):
        return "await"
    if issubclass(kind, Future) or all(hasattr(kind, name) for name in ("result", "done", "add_done_callback")):
        return "result"
    if all(hasattr(kind, name) for name in ("wait", "done", "add_done_callback")):  # As PyTorch's.
        return "wait"
    return "get" if all(hasattr(kind, name) for name in ("get", "ready", "successful")) else None  # As a Pool's.


@lru_cache(None)
def _may_be_lazy(kind: type) -> bool:
    return issubclass(kind, (Iterable, AsyncIterable)) and not issubclass(kind, CONTAINERS)


def is_a_stream(value: Any) -> bool:
    """Whether iterating a value may do work. A tensor or a record can be iterated too, but its work is done."""
    return _may_be_lazy(type(value)) and not (hasattr(value, "shape") or hasattr(value, "model_dump"))  # type: ignore[arg-type]


def stream_in(value: Any) -> Any:
    """Gives what to iterate over to do a value's work, or None if that is done."""
    if not is_a_stream(value):
        return None
    if not isinstance(value, Iterable):
        return value
    items = iter(value)
    # A `for` loop could not take `items` itself, which need not have `__iter__`.
    return None if type(items) in PLAIN_ITERATORS else map(next, repeat(items))


def can_take(function: Any, *arguments: object) -> bool:
    """Whether these are enough positional arguments, and not too many. A decorator may supply the keyword-only ones."""
    try:
        with suppress(ValueError):  # A function in C may have no signature.
            signature = inspect.signature(function)
            keywords = {name: None for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY}
            signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
