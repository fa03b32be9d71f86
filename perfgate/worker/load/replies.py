"""Reads what a server's reply holds: its outputs, a stream's items, or an error that its status does not show."""

from __future__ import annotations

from contextlib import suppress
from typing import Any, Dict

import msgspec

from ..contract import WorkerError

LONGEST_QUOTE = 300
_FIELDS = msgspec.json.Decoder(Dict[str, msgspec.Raw])
# Where OpenAI's completions and chats, and the servers that follow them, put what was generated.
_GENERATED = ("text", "content", "reasoning", "reasoning_content", "refusal", "tool_calls", "audio")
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


def closes_a_stream(data: bytes) -> bool:
    """Whether a stream's last event says that it is complete."""
    value = parsed(data)
    return item_in(data) is None or (isinstance(value, dict) and any(value.get(each) for each in _CLOSING))


def outputs_of(body: bytes) -> Any:
    """Of a completion, only the choices are outputs. Its id and its timings differ every time."""
    value = parsed(body)
    return {"choices": value["choices"]} if isinstance(value, dict) and "choices" in value else value


def item_in(data: bytes) -> Any:
    """Gives what one event of a stream adds, or None if it only opens or closes the stream."""
    value = parsed(data)
    if not isinstance(value, dict):
        return None if value in ("[DONE]", "") else value
    if _is_an_error(value.get("error")) or value.get("type") in ("error", "response.failed"):
        raise WorkerError(f"the server's stream ended with an error: {quoted(data)}")
    if isinstance(value.get("choices"), list):
        parts = (each.get("delta", each) for each in value["choices"] if isinstance(each, dict))
        found = [part[key] for part in parts if isinstance(part, dict) for key in _GENERATED if part.get(key)]
        return "".join(map(str, found)) or None
    if str(value.get("type")).startswith("response."):
        return value.get("delta") or None
    return value


class EventReader:
    """Divides a stream into the data of its events: server-sent events, or else lines."""

    def __init__(self, is_sse: bool) -> None:
        self._is_sse, self._rest, self._is_error = is_sse, b"", False
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[bytes]:
        *lines, self._rest = (self._rest + chunk).split(b"\n")
        return [event for line in lines if (event := self._read(line.rstrip(b"\r")))]

    def _read(self, line: bytes) -> bytes | None:
        if not self._is_sse:
            return line
        if not line:
            data, self._data = b"\n".join(self._data), []
            if self._is_error:
                raise WorkerError(f"the server's stream ended with an error: {quoted(data)}")
            return data
        name, _, value = line.partition(b":")
        self._is_error |= name == b"error" or (name, value.strip()) == (b"event", b"error")
        if name in (b"data", b"error"):
            self._data.append(value[1:] if value.startswith(b" ") else value)
        return None
