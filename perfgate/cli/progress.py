"""Shows on stderr what a run is doing."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from perfgate.cli.output import print_err
from perfgate.options import Progress, RunOptions
from perfgate.text import one_line

if TYPE_CHECKING:
    from perfgate.project import Project

SECONDS_BETWEEN_LINES = 5.0  # More would flood a log.


class _Display(Progress):
    """Shows each step, and the parts of it that finish at least `interval_s` after the last line."""

    def __init__(self, show: Callable[[str], None], interval_s: float = 0.0) -> None:
        self._show, self._interval_s, self._last_line = show, interval_s, time.monotonic()

    def step(self, doing: str) -> None:
        self._show(one_line(doing))
        self._last_line = time.monotonic()

    def went_on(self, done: str) -> None:
        if time.monotonic() - self._last_line >= self._interval_s:
            self.step(done)


@contextmanager
def showing_progress(options: RunOptions) -> Iterator[RunOptions]:
    """Yields the options with a progress display. It has no refresh thread, which would disturb measurements."""
    if not sys.stderr.isatty():
        yield replace(options, progress=_Display(print_err, SECONDS_BETWEEN_LINES))
        return
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()) as live:
        yield replace(options, progress=_Display(lambda text: live.update(Text(text, "dim"), refresh=True)))


@contextmanager
def opened(options: RunOptions, warns: bool = True) -> "Iterator[Project]":
    """Opens the project with its progress shown, and prints its config's warnings."""
    from perfgate.project import open_project

    with showing_progress(options) as shown, open_project(shown) as project:
        for warning in project.config.warnings if warns else ():
            print_err(f"warning: {warning}")
        yield project
