"""Sends the config's requests to a server. It runs under perfgate's own interpreter, which has aiohttp."""

from __future__ import annotations

import asyncio
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter_ns
from typing import Any, Awaitable, Callable

import aiohttp

from ..contract import RequestSpec, Spec, Streamed, Turn, WorkerError, Workload
from .loops import most_requests, take_in_tasks
from .replies import EventReader, fields_of, item_in, outputs_of, quoted

LINE_STREAMS = ("application/x-ndjson", "application/jsonl", "application/x-jsonlines", "application/stream+json")


class _Request:
    """One of the config's requests."""

    def __init__(self, url: str, spec: RequestSpec) -> None:
        self._url, self._spec = url + spec["path"], spec
        self._body = Path(spec["file"]).read_bytes() if spec["file"] else spec["text"] and spec["text"].encode()
        self._usual_fields: set[str] | None = None  # Those of its first reply, which was made without any load.

    async def send(self, session: aiohttp.ClientSession, outputs: list[Any] | None = None) -> Streamed | None:
        """Makes the request and reads all of its reply, which it adds to any `outputs`."""
        spec = self._spec
        try:
            async with await self._start(session) as reply:
                return await self._read(reply, outputs)
        except (WorkerError, aiohttp.ClientError, OSError, ValueError) as error:
            why = error if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"
            raise WorkerError(f"{spec['method']} {spec['path']}: {why}") from None

    async def _start(self, session: aiohttp.ClientSession) -> aiohttp.ClientResponse:
        """Sends it again if the server had closed a connection that was kept, as llama-server does after a stream."""
        method, headers = self._spec["method"], self._spec["headers"]
        while True:
            attempt = {"was_kept": False}
            try:
                return await session.request(
                    method,
                    self._url,
                    data=self._body,
                    headers=headers,
                    allow_redirects=False,
                    trace_request_ctx=attempt,
                )
            except aiohttp.ClientConnectionError:
                if not attempt["was_kept"]:
                    raise

    async def _read(self, reply: aiohttp.ClientResponse, outputs: list[Any] | None) -> Streamed | None:
        if 300 <= reply.status < 400:
            raise WorkerError(f"the server redirects to {reply.headers.get('Location')}. Give the final `path`")
        if reply.status >= 400:
            raise WorkerError(f"the server answered {reply.status} {reply.reason}: {quoted(await reply.read())}")
        if (is_sse := reply.content_type == "text/event-stream") or reply.content_type in LINE_STREAMS:
            return await _read_events(reply, EventReader(is_sse), outputs)
        start = await reply.content.readany()
        first_ns, body = perf_counter_ns(), start + await reply.content.read()
        fields = fields_of(body) or ({"a body"} if body else set())
        self._usual_fields = fields if self._usual_fields is None else self._usual_fields
        if lacking := self._usual_fields - fields:
            raise WorkerError(f"unlike the first reply, this one lacks {', '.join(sorted(lacking))}: {quoted(body)}")
        if outputs is not None:
            outputs.append(outputs_of(body))
        # Audio, for one, has a first byte. Its chunks are of any size, so they are not counted.
        is_chunked = body and reply.content_length is None and reply.content_type != "application/json"
        return Streamed(0, first_ns, first_ns, 0) if is_chunked else None


async def _read_events(reply: aiohttp.ClientResponse, reader: EventReader, outputs: list[Any] | None) -> Streamed:
    items: list[Any] = []
    first_ns = last_ns = 0
    while True:
        chunk = await reply.content.readany()
        now, events = perf_counter_ns(), reader.feed(chunk or b"\n\n")
        if new := [item for item in map(item_in, events) if item is not None]:
            items += new
            first_ns, last_ns = first_ns or now, now
        if not chunk:
            break
    if not items:
        raise WorkerError("the server's stream gave no items")
    if outputs is not None:
        outputs.append({"text": "".join(items)} if all(isinstance(each, str) for each in items) else {"items": items})
    return Streamed(len(items), first_ns, last_ns, 0)


async def _note_a_kept_connection(_session: object, context: Any, _details: object) -> None:
    context.trace_request_ctx["was_kept"] = True


class Model(Workload):
    """A client whose run makes each request once."""

    @staticmethod
    def version(spec: Spec) -> str:
        return "a server"

    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        self._requests = [_Request(spec["url"], each) for each in spec["requests"]]
        self._in_turn, self._loop = cycle(self._requests), asyncio.new_event_loop()

    def settings(self) -> dict[str, str]:
        return {}

    def run(self) -> None:
        self.outputs()

    def outputs(self) -> Any:
        found: list[Any] = []

        async def send_each(session: aiohttp.ClientSession) -> None:
            for request in self._requests:
                await request.send(session, found)

        self._in_a_session(send_each)
        return found[0] if len(found) == 1 else tuple(found)

    def take_turn(self, turn: Turn) -> Callable[[], Any]:
        requests = list(islice(self._in_turn, most_requests(turn)))
        return lambda: self._in_a_session(
            lambda session: take_in_tasks(turn, [partial(each.send, session) for each in requests], str)
        )

    def _in_a_session(self, work: Callable[[aiohttp.ClientSession], Awaitable[Any]]) -> Any:
        """Connects anew, as a server that was suspended closes idle connections when it wakes."""

        async def in_a_session() -> Any:
            unlimited, patient, hooks = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(), aiohttp.TraceConfig()
            hooks.on_connection_reuseconn.append(_note_a_kept_connection)
            async with aiohttp.ClientSession(
                connector=unlimited, timeout=patient, trust_env=False, trace_configs=[hooks]
            ) as session:
                return await work(session)

        return self._loop.run_until_complete(in_a_session())

    def end_profile(self) -> str:
        raise WorkerError("a server cannot be profiled")
