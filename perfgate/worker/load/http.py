"""Sends the config's requests to a server. It runs under perfgate's own interpreter, which has aiohttp."""

from __future__ import annotations

import asyncio
import re
import socket
from contextlib import suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Awaitable, Callable

import aiohttp

from ..contract import Answer, CaseSpec, RequestSpec, Spec, Streamed, TokenUsage, Turn, WorkerError, Workload
from .loops import Clients, most_requests
from .replies import EventReader, closes_a_stream, item_in, outputs_of, parsed, quoted, traits_of, usage_in

IDLE_S = 1  # Servers close a connection that has been idle for two seconds or more.
LINE_STREAMS = ("application/x-ndjson", "application/jsonl", "application/x-jsonlines", "application/stream+json")
NUMBER = "{n}"
ONLY_A_NUMBER = re.compile(r'(?<!\\)"\{n\}"(?!:)')  # A JSON value.
CLOSING_S = (0.03, 0.5)  # How long a server may take to drop a connection after its reply: usually, and if crowded.


class _Request:
    """One of the config's requests, with what its replies have shown."""

    session: aiohttp.ClientSession

    def __init__(self, url: str, spec: RequestSpec) -> None:
        self.url = url
        self.spec = spec
        self.file = Path(spec["file"]).read_bytes() if spec["file"] else None
        self.closes = False  # Whether the server drops the connection after its reply.
        self._usual_traits: set[str] | None = None  # Those of its first reply, which was made without any load.

    def require_the_usual(self, traits: set[str], body: bytes) -> None:
        self._usual_traits = traits if self._usual_traits is None else self._usual_traits
        if lacking := self._usual_traits - traits:
            raise WorkerError(f"unlike the first reply, this one lacks {', '.join(sorted(lacking))}: {quoted(body)}")


class _Exchange:
    """One sending of a request, and what came back."""

    def __init__(self, request: _Request, number: int, keeps_outputs: bool = False) -> None:
        def filled(text: str) -> str:
            return text.replace(NUMBER, str(number))

        spec = request.spec
        text = spec["text"] or ""
        self.request = request
        self._url = request.url + filled(spec["path"])
        self._headers = {name: filled(value) for name, value in spec["headers"].items()}
        self._body = request.file or filled(ONLY_A_NUMBER.sub(NUMBER, text)).encode() or None
        self._is_varied = NUMBER in text
        self._keeps_outputs = keeps_outputs
        self.outputs: Any = None
        self.usage = TokenUsage()

    async def make(self) -> Streamed | None:
        """Sends the request, and reads all of its reply."""
        spec = self.request.spec
        session = self.request.session
        try:
            async with session.request(
                spec["method"], self._url, data=self._body, headers=self._headers, allow_redirects=False
            ) as reply:
                return await self._read(reply)
        except asyncio.TimeoutError:
            why = f"there was no whole reply within {session.timeout.total:.0f} s. If it is only slow, raise `timeout`"
        except (WorkerError, aiohttp.ClientError, OSError, ValueError) as error:
            why = Workload.describe(error)
        raise WorkerError(f"{spec['method']} {spec['path']}: {why}")

    async def _read(self, reply: aiohttp.ClientResponse) -> Streamed | None:
        if 300 <= reply.status < 400:
            raise WorkerError(f"the server redirects to {reply.headers.get('Location')}. Give the final `path`")
        if reply.status >= 400:
            raise WorkerError(f"the server answered {reply.status} {reply.reason}: {quoted(await reply.read())}")
        if (is_sse := reply.content_type == "text/event-stream") or reply.content_type in LINE_STREAMS:
            return await self._read_events(reply, EventReader(is_sse))
        start = await reply.content.readany()
        first_ns = perf_counter_ns()
        body = start + await reply.content.read()
        traits = traits_of(body)
        self.request.require_the_usual(traits, body)
        self.outputs = outputs_of(body) if self._keeps_outputs else None
        if traits & {"choices", "content", "output", "eval_count"}:  # Other replies may be large, and are not parsed.
            self.usage = usage_in([parsed(body)], self._is_varied)
        # Audio, for one, has a first byte. Its chunks are of any size, so they are not counted.
        is_chunked = body and reply.content_length is None and reply.content_type != "application/json"
        return Streamed(0, first_ns, first_ns, 0) if is_chunked else None

    async def _read_events(self, reply: aiohttp.ClientResponse, reader: EventReader) -> Streamed:
        events: list[Any] = []
        items: list[Any] = []
        first_ns = last_ns = 0
        has_ended = False
        while not has_ended:
            chunk = await reply.content.readany()
            now = perf_counter_ns()
            has_ended = not chunk
            for event in map(parsed, reader.feed(chunk or b"\n\n")):
                events.append(event)
                if (item := item_in(event)) is not None:
                    items.append(item)
                    first_ns = first_ns or now
                    last_ns = now
        if not items:
            raise WorkerError("the server's stream gave no items")
        traits = {"a closing event"} if closes_a_stream(events[-1]) else set()
        self.request.require_the_usual(traits, str(events[-1]).encode())
        self.outputs = {"text": "".join(items)} if all(isinstance(item, str) for item in items) else {"items": items}
        self.usage = usage_in(events, self._is_varied)
        return Streamed(len(items), first_ns, last_ns, 0)


async def _without_a_retry(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """Fails a request whose connection breaks, where aiohttp would silently send a GET again."""
    try:
        return await send(request)
    except (aiohttp.ClientOSError, aiohttp.ServerDisconnectedError) as error:
        raise WorkerError(Workload.describe(error)) from error


class HttpClient(Workload):
    """A client whose run makes each request once."""

    @staticmethod
    def version(spec: Spec) -> str:
        return "a server"

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._loop = asyncio.new_event_loop()

    def set_up(self, case: CaseSpec) -> None:
        self._requests = [_Request(case["url"], request) for request in case["requests"]]
        self._untried = list(self._requests)
        self._in_turn = cycle(range(len(self._requests)))
        self._timeout = aiohttp.ClientTimeout(total=case["timeout_s"])

    def run(self) -> None:
        self.outputs()

    def outputs(self) -> Any:
        exchanges = [_Exchange(request, number, True) for number, request in enumerate(self._requests, 1)]
        for exchange in exchanges:
            self._connected(exchange.make)
        return tuple(exchange.outputs for exchange in exchanges) if exchanges[1:] else exchanges[0].outputs

    def take_turn(self, turn: Turn) -> Callable[[], list[Answer]]:
        while self._untried:
            self._connected(partial(self._see_if_it_closes, _Exchange(self._untried.pop(), 0)))
        places = list(islice(self._in_turn, most_requests(turn)))
        exchanges = [_Exchange(self._requests[place], n) for n, place in enumerate(places, turn["first_number"])]

        async def take() -> list[Answer]:
            answers = await Clients(turn, str).in_tasks(lambda place: exchanges[place].make())
            return [one._replace(usage=exchanges[one.place].usage, place=places[one.place]) for one in answers]

        return partial(self._connected, take)

    async def _see_if_it_closes(self, exchange: _Exchange) -> None:
        """llama-server closes the connection after a stream without saying so, and the next request would fail."""
        for wait_s in CLOSING_S:
            with suppress(WorkerError):  # If it fails again, it will under load too, where it is counted.
                await exchange.make()
                first = self._last_socket
                await asyncio.sleep(wait_s)
                await exchange.make()
                exchange.request.closes = first.fileno() < 0
                return

    def _new_socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        self._last_socket = socket.socket(*address[:3])
        return self._last_socket

    def _connected(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Connects anew, as a server that was suspended closes idle connections when it wakes."""

        def session(**reuse: Any) -> aiohttp.ClientSession:
            connector = aiohttp.TCPConnector(limit=0, socket_factory=self._new_socket, **reuse)
            return aiohttp.ClientSession(
                connector=connector, timeout=self._timeout, trust_env=False, middlewares=[_without_a_retry]
            )

        async def in_sessions() -> Any:
            async with session(keepalive_timeout=IDLE_S) as keeping, session(force_close=True) as closing:
                for request in self._requests:
                    request.session = closing if request.closes else keeping
                return await work()

        return self._loop.run_until_complete(in_sessions())
