"""Escapes, shortens and searches text that comes from users."""

import re
from collections.abc import Sequence

# Control characters, line separators, overrides of text direction, and what XML 1.0 forbids.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A CI runner obeys `::` at the start of a line, and `##[` anywhere in one.
LOG_COMMAND = re.compile(r"^(\s*:)(?=:)|(##(?:vso)?)(?=\[)", re.MULTILINE)
CONFLICT_MARKER = re.compile(rb"^(<{7}|>{7})( |\r?$)", re.MULTILINE)


def one_line(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def lines(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


def for_log(text: str) -> str:
    """Escapes what a CI runner would obey as a command. Apply it last, when the line starts are final."""
    return LOG_COMMAND.sub(lambda match: f"{match[0]}\\", text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def conflict_line(content: bytes) -> int | None:
    marker = CONFLICT_MARKER.search(content)
    return line_at(content, marker.start()) if marker else None


def line_at(content: bytes, position: int) -> int:
    return content.count(b"\n", 0, position) + 1


def and_more(names: Sequence[str], most: int = 1, separator: str = ", ") -> str:
    """Lists the first few names, and counts the rest."""
    last_separator = separator if separator == "; " else " "
    return separator.join(names[:most]) + (f"{last_separator}and {len(names) - most} more" if names[most:] else "")
