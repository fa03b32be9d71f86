"""Sends requests in a closed or an open loop, from threads or from asyncio's tasks.

A request is timed from when it was due: its arrival, or the end of its client's last one. So time that it spent
waiting to be sent counts, whether for a stalled server, a lock or a blocked event loop.
"""

from __future__ import annotations

import asyncio
import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter_ns
from typing import Any, Awaitable, Callable, Iterator

from ..contract import Answer, Streamed, TokenUsage, Turn


def most_requests(turn: Turn) -> int:
    return len(turn["arrivals"]) if "arrivals" in turn else turn["count"] + turn["clients"] - 1


class Clients:
    """Take one turn, and note how each request went. A `call` makes the request that has some place in the turn."""

    def __init__(self, turn: Turn, describe: Callable[[BaseException], str]) -> None:
        self._turn = turn
        self._describe = describe
        self._places = itertools.count()
        self._answers: list[Answer] = []

    def in_threads(self, pool: ThreadPoolExecutor, call: Callable[[int], Streamed | None]) -> list[Answer]:
        def send(place: int, due: int) -> int:
            try:
                return self._note(place, due, call(place))
            except (Exception, SystemExit) as error:
                return self._note(place, due, error)

        def client(all_here: threading.Barrier) -> None:
            all_here.wait()
            due = self._started
            while len(self._answers) < self._turn["count"]:
                due = send(next(self._places), due)

        if "arrivals" in self._turn:
            jobs: list[Any] = [pool.submit(send, place, due) for place, due in self._arrivals()]
        else:
            barrier = threading.Barrier(self._turn["clients"], self._start)
            jobs = [pool.submit(client, barrier) for _ in range(self._turn["clients"])]
        for job in jobs:
            job.result()
        return self._answers

    async def in_tasks(self, call: Callable[[int], Awaitable[Streamed | None]]) -> list[Answer]:
        loop = asyncio.get_running_loop()

        async def send(place: int, due: int) -> int:
            try:
                return self._note(place, due, await call(place))
            except (Exception, SystemExit) as error:
                return self._note(place, due, error)

        async def client() -> None:
            due = self._started
            while len(self._answers) < self._turn["count"]:
                due = await send(next(self._places), due)
                await asyncio.sleep(0)  # A call that never waits would keep the other clients from starting.

        def dispatch() -> list[Any]:
            return [asyncio.run_coroutine_threadsafe(send(place, due), loop) for place, due in self._arrivals()]

        if "arrivals" in self._turn:  # A thread keeps the time, as the loop's own timers are up to a millisecond late.
            await asyncio.gather(*map(asyncio.wrap_future, await loop.run_in_executor(None, dispatch)))
        else:
            self._start()
            await asyncio.gather(*(client() for _ in range(self._turn["clients"])))
        return self._answers

    def _start(self) -> None:
        self._started = perf_counter_ns()

    def _arrivals(self) -> Iterator[tuple[int, int]]:
        """Starts the turn, and gives each place when it is due, with that moment."""
        self._start()
        for place, seconds in enumerate(self._turn["arrivals"]):
            due = self._started + int(seconds * 1e9)
            time.sleep(max(0, due - perf_counter_ns()) / 1e9)
            yield place, due

    def _note(self, place: int, due: int, result: Streamed | BaseException | None) -> int:
        """Notes a request that has just ended, and gives that moment."""
        ended = perf_counter_ns()
        zero = self._started
        stream: Any = None, None, None
        error = self._describe(result) if isinstance(result, BaseException) else None
        if isinstance(result, Streamed) and result.first_item_ns:
            stream = result.first_item_ns - zero, result.last_item_ns - zero, result.items or None
        elif isinstance(result, Streamed):
            error = "its stream gave no items"
        self._answers.append(Answer._make((due - zero, ended - zero, *stream, error, TokenUsage(), place)))
        return ended
