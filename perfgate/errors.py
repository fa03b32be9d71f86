"""The one error that users see."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class PerfgateError(Exception):
    """The gate could not do its job. The message names the cause and the fix."""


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
    """Words for a failure of the machine, which any step can meet."""
    if isinstance(error, MemoryError):
        return "perfgate ran out of memory. Use smaller inputs or a shorter trace"
    if isinstance(error, OSError):
        fix = ". Free some space, or point TMPDIR at a larger disk" if error.errno == errno.ENOSPC else ""
        return f"{error.filename}: {error.strerror}{fix}" if error.filename else f"{error.strerror or error}{fix}"
    return str(error)
