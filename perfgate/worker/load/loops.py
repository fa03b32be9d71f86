"""Sends requests in a closed or an open loop, from threads or from asyncio's tasks.

A request is timed from when it was due: its arrival, or the end of its client's last one. So time that it spent
waiting to be sent counts, whether for a stalled server, a lock or a blocked event loop.
"""

from __future__ import annotations

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter_ns
from typing import Any, Awaitable, Callable, Iterator, Optional, Sequence, Tuple

from ..contract import Answer, Streamed, TokenUsage, Turn

MAX_THREADS = 1024
Call = Callable[[], Optional[Streamed]]
AsyncCall = Callable[[], Awaitable[Optional[Streamed]]]
Numbered = Tuple[int, Any]  # A call, with its place in the turn.


def most_requests(turn: Turn) -> int:
    return len(turn["arrivals"]) if "arrivals" in turn else turn["count"] + turn["clients"] - 1


class _Log:
    """Hands out a turn's calls, and notes how each went."""

    def __init__(self, turn: Turn, calls: Sequence[Any], describe: Callable[[BaseException], str]) -> None:
        self._turn = turn
        self._calls = enumerate(calls)
        self._describe = describe
        self.answers: list[Answer] = []
        self.started = perf_counter_ns()

    def start(self) -> None:
        self.started = perf_counter_ns()

    def calls_of_a_client(self) -> Iterator[Numbered]:
        while len(self.answers) < self._turn["count"] and (call := next(self._calls, None)):
            yield call

    def arrivals(self) -> Iterator[tuple[Numbered, int]]:
        """Gives each call when it is due, with that moment."""
        for call, seconds in zip(self._calls, self._turn["arrivals"]):
            due = self.started + int(seconds * 1e9)
            time.sleep(max(0, due - perf_counter_ns()) / 1e9)
            yield call, due

    def note(self, place: int, due: int, result: Streamed | BaseException | None) -> int:
        """Notes a request that has just ended, and gives that moment."""
        ended, zero = perf_counter_ns(), self.started
        stream: Any = None, None, None
        error = self._describe(result) if isinstance(result, BaseException) else None
        if isinstance(result, Streamed) and result.first_item_ns:
            stream = result.first_item_ns - zero, result.last_item_ns - zero, result.items or None
        elif isinstance(result, Streamed):
            error = "its stream gave no items"
        self.answers.append(Answer._make((due - zero, ended - zero, *stream, error, TokenUsage(), place)))
        return ended


class Threads:
    """Makes blocking calls. Its threads last from turn to turn, as a client may keep a connection in each."""

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(MAX_THREADS)

    def take(self, turn: Turn, calls: Sequence[Call], describe: Callable[[BaseException], str]) -> list[Answer]:
        log = _Log(turn, calls, describe)

        def send(numbered: Numbered, due: int) -> int:
            place, call = numbered
            try:
                return log.note(place, due, call())
            except (Exception, SystemExit) as error:
                return log.note(place, due, error)

        def client(all_here: threading.Barrier) -> None:
            all_here.wait()
            due = log.started
            for call in log.calls_of_a_client():
                due = send(call, due)

        if "arrivals" in turn:
            jobs: list[Any] = [self._pool.submit(send, *each) for each in log.arrivals()]
        else:
            barrier = threading.Barrier(turn["clients"], log.start)
            jobs = [self._pool.submit(client, barrier) for _ in range(turn["clients"])]
        for job in jobs:
            job.result()
        return log.answers

    def close(self) -> None:
        self._pool.shutdown()


async def take_in_tasks(
    turn: Turn, calls: Sequence[AsyncCall], describe: Callable[[BaseException], str]
) -> list[Answer]:
    log, loop = _Log(turn, calls, describe), asyncio.get_running_loop()

    async def send(numbered: Numbered, due: int) -> int:
        place, call = numbered
        try:
            return log.note(place, due, await call())
        except (Exception, SystemExit) as error:
            return log.note(place, due, error)

    async def client() -> None:
        due = log.started
        for call in log.calls_of_a_client():
            due = await send(call, due)
            await asyncio.sleep(0)  # A call that never waits would keep the other clients from starting.

    def dispatch() -> list[Any]:
        log.start()
        return [asyncio.run_coroutine_threadsafe(send(*each), loop) for each in log.arrivals()]

    if "arrivals" in turn:  # A thread keeps the time, as the loop's own timers are up to a millisecond late.
        await asyncio.gather(*map(asyncio.wrap_future, await loop.run_in_executor(None, dispatch)))
    else:
        await asyncio.gather(*(client() for _ in range(turn["clients"])))
    return log.answers
