"""Reads what a server's reply holds: its outputs, a stream's items, its tokens, or an error in spite of its status."""

from __future__ import annotations

import re
from codecs import BOM_UTF8
from contextlib import suppress
from typing import Any, Dict

import msgspec

from ..contract import TokenUsage, WorkerError

LONGEST_QUOTE = 300
_FIELDS = msgspec.json.Decoder(Dict[str, msgspec.Raw])
# Where OpenAI's completions and chats, and the servers that follow them, put what was generated.
_GENERATED = ["text", "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "audio"]
_GENERATED += ["thinking", "partial_json", "response"]  # Anthropic's and Ollama's.
_WITHOUT_CONTENT = re.compile(r"ping|heartbeat|keep.?alive|(message|content_block)_(start|stop)|response\..*")
_GIVEN_UP = ("abort", "aborted", "error", "cancelled", "canceled")
_CLOSING = ("done", "stop", "finished", "finish_reason", "generated_text")  # As in Ollama, llama.cpp and TGI.


def quoted(body: bytes) -> str:
    return body[:LONGEST_QUOTE].decode(errors="replace").strip()


def parsed(body: bytes) -> Any:
    """Gives JSON as its value, other text as text, and anything else as bytes."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):
        return msgspec.json.decode(body)
    with suppress(UnicodeDecodeError):
        return body.decode()
    return body


def traits_of(body: bytes) -> set[str]:
    """Names what a reply has, such as a JSON object's fields, whose values it skips. Raises if it is an error."""
    try:
        fields = _FIELDS.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return {"a body"} if body else set()
    error, errors = (name in fields and _is_an_error(parsed(bytes(fields[name]))) for name in ("error", "errors"))
    if error:
        raise WorkerError(f"the server answered with an error: {quoted(body)}")
    # `errors` may be what the model is asked to find, so it counts only if it is unusual.
    return {"a body", *fields, *(() if errors else ["an empty `errors`"])}


def _is_an_error(value: Any) -> bool:
    """A number under that name may be a result, such as a model's loss."""
    if isinstance(value, list):
        return any(map(_is_an_error, value))
    return value is True or (isinstance(value, (str, dict)) and bool(value))


def closes_a_stream(event: Any) -> bool:
    """Whether a stream's last event says that it is complete."""
    return item_in(event) is None or (isinstance(event, dict) and any(map(event.get, _CLOSING)))


def outputs_of(body: bytes) -> Any:
    """Of a completion, only the choices are outputs. Its id and its timings differ every time."""
    value = parsed(body)
    return {"choices": value["choices"]} if isinstance(value, dict) and "choices" in value else value


def item_in(event: Any) -> Any:
    """Gives what one parsed event adds to a stream, or None if it holds nothing that was generated."""
    if not isinstance(event, dict):
        return None if event in ("[DONE]", "") else event
    if _is_an_error(event.get("error")) or event.get("type") in ("error", "response.failed"):
        raise WorkerError(f"the server's stream ended with an error: {quoted(msgspec.json.encode(event))}")
    if isinstance(event.get("choices"), list):
        return "".join(_text_in(choice.get("delta", choice)) for choice in _objects(event["choices"])) or None
    if "type" in event and "delta" in event:
        return _text_in(event["delta"]) or None
    part = event.get("message", event)
    is_empty = isinstance(part, dict) and not part.keys().isdisjoint(_GENERATED) and not _text_in(part)
    return None if is_empty or _WITHOUT_CONTENT.fullmatch(str(event.get("type"))) else event


def _text_in(part: Any) -> str:
    return "".join(str(part[key]) for key in _GENERATED if part.get(key)) if isinstance(part, dict) else str(part or "")


def _objects(values: Any) -> list[dict[str, Any]]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list) else []


def usage_in(events: list[Any], is_varied: bool) -> TokenUsage:
    """Reads the counts of tokens in a reply's events. Raises if the server gave the completion up.

    If a request `is_varied`, its user has chosen how much of the prompt may be cached.
    """
    counts: dict[str, Any] = {}
    for event in _objects(events):
        for choice in _objects(event.get("choices")):
            if choice.get("finish_reason") in _GIVEN_UP:
                raise WorkerError(f"the server gave up, with the finish_reason '{choice['finish_reason']}'")
        for holder in _objects([event, event.get("message"), event.get("response")]):
            for part in _objects([holder, holder.get("timings"), holder.get("usage")]):
                for fields in _objects([part, part.get("prompt_tokens_details"), part.get("input_tokens_details")]):
                    counts.update({name: value for name, value in fields.items() if type(value) is int})

    def first(*names: str) -> int:
        return next((counts[name] for name in names if name in counts), 0)

    cached = first("cached_tokens", "cache_read_input_tokens", "cache_n")
    # llama.cpp and Anthropic count only the rest of the prompt.
    rest = first("prompt_n") or first("prompt_tokens", "input_tokens") - first("cached_tokens")
    is_cached = cached > rest and (rest <= 1 or not is_varied)
    return TokenUsage(first("completion_tokens", "output_tokens", "predicted_n", "eval_count"), is_cached)


class EventReader:
    """Divides a stream into the data of its events: server-sent events, or else lines."""

    def __init__(self, is_sse: bool) -> None:
        self._is_sse = is_sse
        self._rest = b""
        self._follows_a_cr = False
        self._type = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        unread = chunk[1:] if self._follows_a_cr and chunk.startswith(b"\n") else chunk
        self._follows_a_cr = chunk.endswith(b"\r")
        *lines, self._rest = re.split(rb"\r\n|\r|\n", self._rest + unread)
        return [event for line in lines if (event := self._read(line.lstrip(BOM_UTF8)))]

    def _read(self, line: bytes) -> bytes | None:
        if not self._is_sse:
            return line
        if not line:
            return self._dispatch()
        name, _, value = line.partition(b":")
        if name in (b"event", b"error"):
            self._type = value.strip() if name == b"event" else name
        if name in (b"data", b"error"):
            self._data.append(value[1:] if value.startswith(b" ") else value)
        return None

    def _dispatch(self) -> bytes | None:
        data = b"\n".join(self._data)
        kind = self._type
        self._data = []
        self._type = b""
        if kind == b"error":
            raise WorkerError(f"the server's stream ended with an error: {quoted(data)}")
        if kind.startswith((b"message_", b"content_block_")) and isinstance(event := parsed(data), dict):
            return msgspec.json.encode({"type": kind.decode(errors="replace"), **event})
        return None if kind in (b"ping", b"heartbeat") else data
