"""Finds out why LiteRT refused a model, which it often says only in its log."""

from __future__ import annotations

import os
import re
import tempfile
from typing import Callable

from .api import StatusError
from .interpreted import INTERPRETER_ERRORS

REFUSALS = (StatusError, *INTERPRETER_ERRORS)
LOGGED_ERROR = re.compile(r"^ERROR: (?:\[\S+\] )?(.+)", re.MULTILINE)
MAX_LINES = 4  # The first is the cause, and each caller above it adds one.
STDERR = 2


def reason_for(attempt: Callable[[], object]) -> str:
    """Repeats a failed attempt and returns the errors that it logs. Capturing all along would lose a crash's log."""
    raised = ""
    with tempfile.TemporaryFile() as log:
        stderr = os.dup(STDERR)
        os.dup2(log.fileno(), STDERR)
        try:
            attempt()
        except REFUSALS as error:
            raised = str(error)
        finally:
            os.dup2(stderr, STDERR)
            os.close(stderr)
        log.seek(0)
        logged = LOGGED_ERROR.findall(log.read().decode(errors="replace"))
    lines = dict.fromkeys(" ".join(line.split()).rstrip(".") for line in [*logged[:MAX_LINES], raised])
    return ". ".join(filter(None, lines))
