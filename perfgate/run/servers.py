"""Starts a new server for each side, and keeps each suspended except in its own turn."""

import os
import random
import signal
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException
from subprocess import DEVNULL
from typing import Any

from perfgate.normalize.sample import Role
from perfgate.run.family import ProcessFamily, set_affinity
from perfgate.run.side import RefusedError, Server, Side, SideError, WorkerLaunch, blaming
from perfgate.system.cores import share_cores
from perfgate.system.scratch import Scratch, log_tail
from perfgate.worker.forking import adopt_orphans
from perfgate.worker.stopwatch import Stopwatch
from perfgate.worker.usage import LOG_VARIABLE, PROBE_VARIABLE

LOOPBACK = "127.0.0.1"
POLL_S = 0.005
OTHER_PORT_S = 15  # A server may open a port for its own use some time before it serves.
STOP_S = 3
DYING_S = 0.1  # A server closes its connections a little before it ends.
UNAVAILABLE = 503


def free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1] for _ in range(count)]


def _server_of(side: Side) -> Server:
    server = side.launched_as(WorkerLaunch).server
    assert server
    return server


class ServerProcess:
    """One side's server, on a port of its own."""

    def __init__(self, side: Side, port: int, scratch: Scratch, is_probe: bool) -> None:
        self._side = side
        self._server = _server_of(side)
        self._scratch = scratch
        self._log = scratch.new_path("log")
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self.usage_log = scratch.new_path("usage")
        self._env = {**self._server.env, "PORT": str(port), LOG_VARIABLE: str(self.usage_log)}
        if is_probe:
            self._env[PROBE_VARIABLE] = "1"

    def start(self, cores: list[int], stack: ExitStack) -> None:
        """Starts it on these cores, by which libraries size their pools."""
        words = [word.replace("{port}", str(self.port)) for word in self._server.words]
        options: dict[str, Any] = {"cwd": self._side.root, "env": self._env, "stdin": DEVNULL}
        if sys.platform == "linux":
            options["preexec_fn"] = partial(_prepare_child, cores)
        with blaming(self._side.role), self._log.open("ab") as log:
            self.family = ProcessFamily(self._scratch.spawn(words, stdout=log, stderr=log, **options), self._scratch)
        stack.callback(self._stop)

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


class Servers:
    """The servers of one pair. They all get the same cores, and their clients another."""

    def __init__(self, sides: Mapping[Role, Side], rng: random.Random, scratch: Scratch, is_probe: bool) -> None:
        order = rng.sample(list(sides), len(sides))
        ports = dict(zip(order, free_ports(len(order)), strict=True))
        self.by_role = {role: ServerProcess(sides[role], port, scratch, is_probe) for role, port in ports.items()}
        self.cores, self.client_cores = share_cores(_server_of(next(iter(sides.values()))).cores, rng)
        self.ready_us: dict[Role, float] = {}

    def start(self, stack: ExitStack, in_turn: bool) -> None:
        """Starts them. If they start `in_turn`, it times how long each takes to be ready."""
        allowed = [*self.cores, *self.client_cores]
        for place, (role, server) in enumerate(self.by_role.items()):
            if in_turn:
                (timing,) = Stopwatch().time(partial(self._start_alone, server, stack), 1)
                self.ready_us[role] = timing.own / 1000
            else:  # They start on different cores, but on as many as they will have.
                server.start(allowed[place % 2 :][: len(self.cores)], stack)
        self.resume()
        for role in sorted(self.by_role, key=lambda role: role is not Role.HEAD):
            self.by_role[role].wait_until_ready()

    def _start_alone(self, server: ServerProcess, stack: ExitStack) -> None:
        server.start(self.cores, stack)
        server.wait_until_ready()
        server.family.set_suspended(True)

    def pin(self) -> None:
        """Confines every server to the same cores, and suspends it."""
        for server in self.by_role.values():
            server.family.pin(self.cores)
            server.family.set_suspended(True)

    @contextmanager
    def awake(self, role: Role) -> Iterator[None]:
        self.by_role[role].family.set_suspended(False)
        yield
        self.by_role[role].family.set_suspended(True)

    def resume(self) -> None:
        for server in self.by_role.values():
            server.family.set_suspended(False)
