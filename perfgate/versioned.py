"""Decodes the JSON files that perfgate itself writes, which carry a format number."""

import json
from typing import TypeVar

import msgspec

from perfgate.errors import PerfgateError
from perfgate.text import conflict_line
from perfgate.version import __version__

Stored = TypeVar("Stored")


def decode(content: bytes, kind: type[Stored], newest: int, name: str, fix: str) -> Stored:
    """Decodes a file of a known format. Unknown fields are ignored, so adding one needs no new format."""
    what = kind.__name__.lower()
    if line := conflict_line(content):
        raise PerfgateError(f"{name}:{line}: this is a merge-conflict marker. Keep one side of the file; {fix}")
    try:
        data = json.loads(content, object_pairs_hook=_without_duplicates, parse_constant=_not_a_number)
        number = data.get("format") if isinstance(data, dict) else None
        if not isinstance(number, int) or number < 1:
            raise PerfgateError(f"{name} is not a perfgate {what}: it has no format number")
        if number > newest:
            raise PerfgateError(
                f"{name} is a {what} of format {number}, and perfgate {__version__} reads up to format {newest}. "
                "Upgrade perfgate"
            )
        return msgspec.convert(data, kind)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise PerfgateError(f"{name} is not a valid {what} ({error}). Restore it, or {fix}") from error


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    found = dict(pairs)
    if len(found) < len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"duplicate key '{next(key for key in keys if keys.count(key) > 1)}'")
    return found


def _not_a_number(word: str) -> float:
    raise ValueError(f"{word} is not a number")
