"""Shows on stderr what a run is doing."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from perfgate.cli.output import print_err
from perfgate.options import Progress, RunOptions
from perfgate.text import and_more, one_line

SECONDS_BETWEEN_LINES = 1.0  # Quicker pairs would flood a log.


def _sampled(cases: Sequence[str], number: int, least_s: float, most_s: float) -> str:
    left = (
        f"{least_s:.0f} s left, or up to {most_s:.0f} s if unclear" if most_s > least_s + 1 else f"{least_s:.0f} s left"
    )
    return f"{and_more(cases)}: pair {number} done, about {left}"


class _InALog(Progress):
    def __init__(self) -> None:
        self._last_line = time.monotonic()

    def step(self, doing: str) -> None:
        print_err(one_line(doing))
        self._last_line = time.monotonic()

    def sampled(self, cases: Sequence[str], number: int, least_s: float, most_s: float) -> None:
        if time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self.step(_sampled(cases, number, least_s, most_s))


class _OnOneLine(Progress):
    def __init__(self, draw: Callable[[str], None]) -> None:
        self._draw = draw

    def step(self, doing: str) -> None:
        self._draw(one_line(doing))

    def sampled(self, cases: Sequence[str], number: int, least_s: float, most_s: float) -> None:
        self.step(_sampled(cases, number, least_s, most_s))


@contextmanager
def showing_progress(options: RunOptions) -> Iterator[RunOptions]:
    """A terminal's line is redrawn only when told, so that nothing competes with a measurement."""
    if not sys.stderr.isatty():
        yield replace(options, progress=_InALog())
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(
        console=Console(stderr=True), auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as live:
        yield replace(options, progress=_OnOneLine(lambda text: live.update(Text(text, "dim"), refresh=True)))
