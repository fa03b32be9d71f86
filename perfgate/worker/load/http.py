"""Sends the config's requests to a server. It runs under perfgate's own interpreter, which has aiohttp."""

from __future__ import annotations

import asyncio
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Awaitable, Callable, NamedTuple

import aiohttp

from ..contract import Answer, CaseSpec, RequestSpec, Spec, Streamed, Turn, WorkerError, Workload
from .loops import most_requests, take_in_tasks
from .replies import EventReader, closes_a_stream, item_in, outputs_of, quoted, traits_of

IDLE_S = 1  # Servers close a connection that has been idle for two seconds or more.
LINE_STREAMS = ("application/x-ndjson", "application/jsonl", "application/x-jsonlines", "application/stream+json")


class _Sessions(NamedTuple):
    """Connections that are kept for the next request, and those that are not."""

    kept: aiohttp.ClientSession
    single: aiohttp.ClientSession


class _Request:
    """One of the config's requests."""

    def __init__(self, url: str, spec: RequestSpec) -> None:
        self._url, self._spec = url + spec["path"], spec
        self._body = Path(spec["file"]).read_bytes() if spec["file"] else spec["text"] and spec["text"].encode()
        self._usual_traits: set[str] | None = None  # Those of its first reply, which was made without any load.
        self._may_stream = True  # After a stream, llama-server closes the connection without saying so.

    async def send(self, sessions: _Sessions, outputs: list[Any] | None = None) -> Streamed | None:
        """Makes the request and reads all of its reply, which it adds to any `outputs`."""
        spec, session = self._spec, sessions.single if self._may_stream else sessions.kept
        try:
            async with session.request(
                spec["method"], self._url, data=self._body, headers=spec["headers"], allow_redirects=False
            ) as reply:
                streamed = await self._read(reply, outputs)
            self._may_stream = streamed is not None
            return streamed
        except asyncio.TimeoutError:
            why = f"there was no whole reply within {session.timeout.total:.0f} s. If it is only slow, raise `timeout`"
        except (WorkerError, aiohttp.ClientError, OSError, ValueError) as error:
            why = str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"
        raise WorkerError(f"{spec['method']} {spec['path']}: {why}")

    async def _read(self, reply: aiohttp.ClientResponse, outputs: list[Any] | None) -> Streamed | None:
        if 300 <= reply.status < 400:
            raise WorkerError(f"the server redirects to {reply.headers.get('Location')}. Give the final `path`")
        if reply.status >= 400:
            raise WorkerError(f"the server answered {reply.status} {reply.reason}: {quoted(await reply.read())}")
        if (is_sse := reply.content_type == "text/event-stream") or reply.content_type in LINE_STREAMS:
            return await self._read_events(reply, EventReader(is_sse), outputs)
        start = await reply.content.readany()
        first_ns, body = perf_counter_ns(), start + await reply.content.read()
        self._require_the_usual(traits_of(body), body)
        if outputs is not None:
            outputs.append(outputs_of(body))
        # Audio, for one, has a first byte. Its chunks are of any size, so they are not counted.
        is_chunked = body and reply.content_length is None and reply.content_type != "application/json"
        return Streamed(0, first_ns, first_ns, 0) if is_chunked else None

    async def _read_events(
        self, reply: aiohttp.ClientResponse, reader: EventReader, outputs: list[Any] | None
    ) -> Streamed:
        items: list[Any] = []
        first_ns, last_ns, last_event = 0, 0, b""
        while True:
            chunk = await reply.content.readany()
            now, events = perf_counter_ns(), reader.feed(chunk or b"\n\n")
            last_event = events[-1] if events else last_event
            if new := [item for item in map(item_in, events) if item is not None]:
                items += new
                first_ns, last_ns = first_ns or now, now
            if not chunk:
                break
        if not items:
            raise WorkerError("the server's stream gave no items")
        self._require_the_usual({"a closing event"} if closes_a_stream(last_event) else set(), last_event)
        if outputs is not None:
            is_text = all(isinstance(each, str) for each in items)
            outputs.append({"text": "".join(items)} if is_text else {"items": items})
        return Streamed(len(items), first_ns, last_ns, 0)

    def _require_the_usual(self, traits: set[str], body: bytes) -> None:
        self._usual_traits = traits if self._usual_traits is None else self._usual_traits
        if lacking := self._usual_traits - traits:
            raise WorkerError(f"unlike the first reply, this one lacks {', '.join(sorted(lacking))}: {quoted(body)}")


class HttpClient(Workload):
    """A client whose run makes each request once."""

    @staticmethod
    def version(spec: Spec) -> str:
        return "a server"

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._loop = asyncio.new_event_loop()

    def set_up(self, case: CaseSpec) -> None:
        self._requests = [_Request(case["url"], request) for request in case["requests"]]
        self._in_turn = cycle(self._requests)
        self._timeout = aiohttp.ClientTimeout(total=case["timeout_s"])

    def run(self) -> None:
        self.outputs()

    def outputs(self) -> Any:
        found: list[Any] = []

        async def send_each(sessions: _Sessions) -> None:
            for request in self._requests:
                await request.send(sessions, found)

        self._connected(send_each)
        return found[0] if len(found) == 1 else tuple(found)

    def take_turn(self, turn: Turn) -> Callable[[], list[Answer]]:
        requests = list(islice(self._in_turn, most_requests(turn)))
        return lambda: self._connected(
            lambda sessions: take_in_tasks(turn, [partial(each.send, sessions) for each in requests], str)
        )

    def _connected(self, work: Callable[[_Sessions], Awaitable[Any]]) -> Any:
        """Connects anew, as a server that was suspended closes idle connections when it wakes."""

        def session(**options: Any) -> aiohttp.ClientSession:
            connector = aiohttp.TCPConnector(limit=0, **options)
            return aiohttp.ClientSession(connector=connector, timeout=self._timeout, trust_env=False)

        async def with_sessions() -> Any:
            async with session(keepalive_timeout=IDLE_S) as kept, session(force_close=True) as single:
                return await work(_Sessions(kept, single))

        return self._loop.run_until_complete(with_sessions())
