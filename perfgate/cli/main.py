"""The entry point: lists the commands, and turns every way of ending into a message and a status."""

import atexit
import gc
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from typer import Exit, Option, Typer

from perfgate.cli.arguments import with_groups_spread
from perfgate.cli.commands import bisect, calibrate, check, comment, compare, demo, history, init, report, show, update
from perfgate.cli.output import empty_old_reports, print_err, print_out
from perfgate.errors import FAILURES, explain, redacted
from perfgate.version import __version__

COULD_NOT_RUN = 2

app = Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (check, update, show, compare, init, report, comment, calibrate, bisect, history, demo):
    app.command()(with_groups_spread(command))


def _print_version(asked: bool) -> None:
    if asked:
        print_out(f"perfgate {__version__}")
        raise Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
def _root(
    _version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A performance regression gate for ML models and libraries.

    Exit status: 0 pass, accepted or inconclusive; 1 a budget failed; 2 the gate could not do its job.
    """


class Interrupted(BaseException):
    """Raised on SIGINT or SIGTERM."""

    def __init__(self, number: int) -> None:
        super().__init__(f"interrupted by {signal.Signals(number).name}")
        self.number = number


def _interrupt(number: int, _frame: object) -> None:
    raise Interrupted(number)


def main() -> None:
    if sys.getfilesystemencoding() == "ascii":  # Paths with other letters could not even be opened.
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _interrupt)
    # Most objects come from imports and never die, so looking for cycles among them is wasted, at exit too.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    sys.exit(run_command())


def run_command(arguments: Sequence[str] | None = None) -> int:
    """Runs the command line and returns its exit status. By default the arguments are the process's own."""
    status = COULD_NOT_RUN
    try:
        empty_old_reports(sys.argv[1:] if arguments is None else arguments)
        app(arguments, prog_name="perfgate")
        return 0
    except SystemExit as end:
        return int(end.code or 0)
    except Interrupted as stop:
        message, status = str(stop), 128 + stop.number
    except FAILURES as error:
        message = explain(error)
    except Exception:
        # Python's own status would be 1, which means that a budget failed.
        message = f"this is a bug in perfgate {__version__}. Please report it:\n{redacted(traceback.format_exc())}"
    with suppress(OSError):
        print_err(f"error: {message}")
    return status
