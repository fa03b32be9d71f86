"""The one error that users see."""

import errno
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TypeVar

SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
# CI systems put the names of commits, branches and jobs in these, and errors need to give them.
PUBLIC_NAME = re.compile(r"(GITHUB|RUNNER|CI|GIT)_")
SHORTEST_SECRET = 6
Done = TypeVar("Done")
Fault = TypeVar("Fault", bound=Exception)


class PerfgateError(Exception):
    """The gate could not do its job. The message names the cause and the fix."""

    def __init__(self, message: str) -> None:
        super().__init__(redacted(message))


# The errors that end one case, and not the run.
FAILURES = (PerfgateError, OSError, MemoryError)


def attempt(
    kinds: type[Fault] | tuple[type[Fault], ...], step: Callable[..., Done], *arguments: object
) -> Done | Fault:
    """Calls `step`, and returns an error of these kinds instead of raising it."""
    try:
        return step(*arguments)
    except kinds as error:
        return error


def redacted(text: str) -> str:
    """Replaces the values of environment variables with their names. Errors quote programs, and reports get shared."""
    # Python's repr escapes a value, and pytest cuts out its middle.
    ends = [end for pair in re.findall(r"([^\s'\"]{4,})\.\.\.([^\s'\"]{4,})", text) for end in pair]
    found = []
    for name, line in ((name, line) for name, value in os.environ.items() for line in value.splitlines()):
        escaped = repr(line)[1:-1]
        forms = [form for form in (line, escaped) if form in text]
        forms += [end for end in ends if escaped.startswith(end) or escaped.endswith(end)]
        if forms and _may_be_secret(name, line):
            found += [(form, name) for form in forms]
    for form, name in sorted(found, key=lambda pair: -len(pair[0])):
        text = text.replace(form, f"${name}")
    return text


def _may_be_secret(name: str, value: str) -> bool:
    if len(value) < SHORTEST_SECRET or os.path.lexists(value):
        return False
    if SECRET_NAME.search(name):
        return True
    is_word_or_version = re.fullmatch(r"[A-Za-z][a-z]*|[\d.]+", value)
    is_an_argument = value in shlex.join(sys.argv)
    return not (is_word_or_version or is_an_argument or PUBLIC_NAME.match(name))


def first_line(error: BaseException | str) -> str:
    """For a place with no room for the output of a program that failed."""
    return str(error).partition("\n")[0]


def closest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The known word that `word` most likely misspells."""
    by_folded = {name.casefold(): name for name in known}
    matches = get_close_matches(word.casefold(), by_folded, n=1, cutoff=cutoff)
    return by_folded[matches[0]] if matches else None


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the closest known word, or else lists them."""
    names = list(known)
    if match := closest(word, names):
        return f"Did you mean '{match}'?"
    return f"Choose from: {', '.join(names[:20])}." if names else "There are none to choose from."


def explain(error: BaseException) -> str:
    """Describes any error for the user."""
    if isinstance(error, MemoryError):
        return "perfgate ran out of memory. Use smaller inputs or a shorter trace"
    if isinstance(error, OSError):
        fix = ". Free some space, or point TMPDIR at a larger disk" if error.errno == errno.ENOSPC else ""
        cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error)
        return redacted(cause + fix)
    return redacted(str(error))
