"""The real command line, git and runtimes, without the cost of a new perfgate process.

A run here spares three things that only the tests of `repo` need: it cleans up without a second process, forks
later workers from an interpreter that earlier tests have used, and times each pair briefly.
"""

import io
import re
import subprocess
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from unittest.mock import patch

import typer.main

from perfgate.cli.main import run_command
from perfgate.judge import measure_checks, stopping
from perfgate.run import forks, profiles, schedule, timing
from perfgate.run.forks import ForkServer
from perfgate.run.load import plan as load_plan
from perfgate.run.load import turns
from perfgate.stats.intervals import MIN_PAIRS
from perfgate.system import janitor
from perfgate.system.scratch import Scratch
from tests.repos import Repo, Run

UNTIL_THE_LAST_TEST = ExitStack()
FORK_SERVERS = {}
parser_of = cache(typer.main.get_command)


class JanitorHere:
    """Runs the janitor's own code on what it was told, once the run is over."""

    def __init__(self):
        self.stdin = io.BytesIO()

    def communicate(self):
        with patch("sys.stdin", self.stdin.getvalue().splitlines()), patch("signal.signal", lambda *_: None):
            janitor.main()


class AnyProcessButTheJanitor(subprocess.Popen):
    def __new__(cls, args, *_, **__):
        return JanitorHere() if isinstance(args, list) and args[-1] == janitor.__file__ else super().__new__(cls)


class ServerScratch(Scratch):
    def watch(self, pid):
        """Each run ends its own workers, whose ids may belong to other programs by the last test."""


class SharedForkServer:
    def __new__(cls, side, is_shared, scratch):
        if not is_shared:
            return ForkServer(side, is_shared, scratch)
        with patch.object(forks, "OWN_FOLDERS", {*forks.OWN_FOLDERS, "PYTEST_CURRENT_TEST"}):
            key = forks._key_of(side)
        if key not in FORK_SERVERS:
            FORK_SERVERS[key] = ForkServer(side, is_shared, UNTIL_THE_LAST_TEST.enter_context(ServerScratch()))
        return FORK_SERVERS[key]


@contextmanager
def quickly():
    """For calls of perfgate in this process."""
    with (
        patch.object(typer.main, "get_command", parser_of),
        patch.object(subprocess, "Popen", AnyProcessButTheJanitor),
        patch.object(forks, "ForkServer", SharedForkServer),
        patch.object(profiles, "PROFILING_S", dict.fromkeys(profiles.PROFILING_S, 0)),
        patch.multiple(turns, TIMING_S=0, SHARE_OF_THE_START=0, FILLING_S=0.5),
        patch.multiple(load_plan, TURN_S=0.01, WAVES=2, ARRIVALS_S=0),
        patch.multiple(timing, TIMING_S=0, BRIEF_S=0, PATIENT_US=0, MAX_EXTENSIONS=0),
        patch.multiple(schedule, BLOCK_US=1_000),
    ):
        yield


def run_here(*arguments, cwd, env=None):
    with (
        quickly(),
        patch.dict("os.environ", env or {}),
        chdir(cwd),
        redirect_stdout(io.StringIO()) as out,
        redirect_stderr(io.StringIO()) as err,
    ):
        status = run_command([str(each) for each in arguments])
    assert "Traceback" not in re.split("Its last output|at the (head|base), ", err.getvalue())[0], err.getvalue()
    return Run(status, out.getvalue(), err.getvalue(), None)


class LiveRepo(Repo):
    """Runs the real command line in this process, on the real samplers."""

    size_precision = 10  # Real timings are noisy, and no test waits to learn the exact size of a failure.
    pairs_to_pass = MIN_PAIRS

    @contextmanager
    def patience(self):
        with (
            patch.object(measure_checks, "SIZE_PRECISION", self.size_precision),
            patch.object(stopping, "PAIRS_TO_PASS", self.pairs_to_pass),
        ):
            yield

    def run(self, *arguments, env=None, cwd="."):
        with self.patience():
            return run_here(*arguments, cwd=self.root / cwd, env=env)

    def gate(self, **options):
        with quickly(), self.patience():
            return super().gate(**options)
