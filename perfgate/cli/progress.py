"""Shows on stderr what a run is doing."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from perfgate.cli.output import print_err
from perfgate.options import Progress, RunOptions
from perfgate.text import one_line


class _InALog(Progress):
    def step(self, doing: str) -> None:
        print_err(one_line(doing))

    def sample(self, case: str, number: int) -> None:
        if number == 1:
            self.step(f"measuring {case}")


class _OnOneLine(Progress):
    def __init__(self, draw: Callable[[str], None]) -> None:
        self._draw = draw

    def step(self, doing: str) -> None:
        self._draw(one_line(doing))

    def sample(self, case: str, number: int) -> None:
        self.step(f"{case}: sample {number}")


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
