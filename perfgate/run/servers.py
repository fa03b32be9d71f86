"""Starts a new server for each side, and stops it."""

import os
import signal
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from subprocess import DEVNULL
from typing import Any

from perfgate.run.family import ProcessFamily, set_affinity
from perfgate.run.side import RefusedError, Side, SideError, WorkerLaunch, blaming
from perfgate.system.scratch import Scratch, log_tail
from perfgate.worker.forking import adopt_orphans
from perfgate.worker.stopwatch import Stopwatch

LOOPBACK = "127.0.0.1"
POLL_S = 0.005
OTHER_PORT_S = 15  # A server may open a port for its own use some time before it serves.
STOP_S = 3
DYING_S = 0.1  # A server closes its connections a little before it ends.
UNAVAILABLE = 503


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


class ServerProcess:
    """One side's server, on a port of its own."""

    def __init__(self, side: Side, port: int, variables: Mapping[str, str], scratch: Scratch) -> None:
        launch = side.launched_as(WorkerLaunch)
        assert launch.server
        self._side = side
        self._server = launch.server
        self._env = {**launch.server.env, **variables, "PORT": str(port)}
        self._scratch = scratch
        self._log = scratch.new_path("log")
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self.ready_us = 0.0  # How long it took to be ready, if that was timed.

    def start(self, cores: list[int], stack: ExitStack) -> None:
        """Starts it on these cores, by which libraries size their pools."""
        words = [word.replace("{port}", str(self.port)) for word in self._server.words]
        options: dict[str, Any] = {"cwd": self._side.root, "env": self._env, "stdin": DEVNULL}
        if sys.platform == "linux":
            options["preexec_fn"] = partial(_prepare_child, cores)
        with blaming(self._side.role), self._log.open("ab") as log:
            self.family = ProcessFamily(self._scratch.spawn(words, stdout=log, stderr=log, **options), self._scratch)
        stack.callback(self._stop)

    def time_its_start(self, cores: list[int], stack: ExitStack) -> None:
        """Starts it, and suspends it once it is ready."""

        def get_ready() -> None:
            self.start(cores, stack)
            self.wait_until_ready()
            self.family.set_suspended(True)

        (timing,) = Stopwatch(only_polls=True).time(get_ready, 1)
        self.ready_us = timing.own / 1000

    def wait_until_ready(self) -> None:
        started = time.monotonic()
        timeout_s = self._side.timeout_s
        is_told_the_port = any("{port}" in word for word in self._server.words)
        while why := self._why_not_ready(max(0.1, started + timeout_s - time.monotonic())):
            self.raise_if_dead(0)
            waited = time.monotonic() - started
            may_be_elsewhere = waited > timeout_s or (waited > OTHER_PORT_S and not is_told_the_port)
            if may_be_elsewhere and (ports := self.family.listening_ports()) and self.port not in ports:
                where = f"the server listens on port {min(ports)}, and not on {LOOPBACK}:{self.port}"
                raise self._error(f"{where}. Have it take its port from {{port}} or $PORT")
            if waited > timeout_s:
                late = f"the server was not ready after {timeout_s:.0f} s: {why}"
                raise self._error(f"{late}. If it is only slow, raise `timeout`")
            time.sleep(max(POLL_S, waited / 100))

    def raise_if_dead(self, patience_s: float) -> None:
        if ending := self.family.how_it_ended(patience_s):
            hint = "" if self.family.process.wait() else ". Keep it in the foreground"
            raise self._error(f"the server {ending.rstrip(',')}{hint}")

    def explained(self, error: SideError) -> SideError:
        """Adds the end of the server's log to its client's error. If the server has died, that is raised instead."""
        self.raise_if_dead(DYING_S)
        log = log_tail(self._log, "\nThe server's last output:")
        return type(error)(error.role, error.reason + log)

    def _why_not_ready(self, timeout_s: float) -> str | None:
        path = self._server.ready
        try:
            socket.create_connection((LOOPBACK, self.port), timeout_s).close()
            if not (path or self._side.launched_as(WorkerLaunch).is_perfgates):
                return None  # It need not speak HTTP.
            with closing(HTTPConnection(LOOPBACK, self.port, timeout=timeout_s)) as connection:
                connection.request("GET", path or "/")
                status = connection.getresponse().status
        except (OSError, HTTPException) as error:
            return f"{LOOPBACK}:{self.port} gave '{error}'"
        # Some servers accept connections at once, and are unavailable until their model has loaded.
        is_ready = 200 <= status < 300 if path else status != UNAVAILABLE
        return None if is_ready else f"{path or '/'} answered {status}"

    def _error(self, reason: str) -> RefusedError:
        return RefusedError(self._side.role, reason + log_tail(self._log))

    def _stop(self) -> None:
        """Asks it to stop, which lets a container stop too, and kills whatever is left."""
        self.family.find_strays()
        self.family.set_suspended(False)
        if not self.family.how_it_ended(0):
            with suppress(OSError):
                os.kill(self.family.process.pid, signal.SIGTERM)
            self.family.how_it_ended(STOP_S)
        self.family.kill()


def _prepare_child(cores: list[int]) -> None:
    adopt_orphans()
    set_affinity([0], cores)
