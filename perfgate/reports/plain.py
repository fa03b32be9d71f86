"""Keeps text from models, traces and configs from being read as anything but text."""

import re

# Control characters, line separators, overrides of text direction, and what XML 1.0 forbids.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A CI runner obeys `::` at the start of a line, and `##[` anywhere in one.
LOG_COMMAND = re.compile(r"^(\s*:)(?=:)|(##(?:vso)?)(?=\[)", re.MULTILINE)


def one_line(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def lines(text: str) -> str:
    return "\n".join(map(one_line, text.split("\n")))


def for_log(text: str) -> str:
    """Applied last, as only the finished text shows where lines start."""
    return LOG_COMMAND.sub(lambda match: f"{match[0]}\\", text)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
