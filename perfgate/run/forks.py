"""An interpreter that has imported a runtime, from which the workers of every side are forked."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty
from typing import Any

from perfgate.run.channel import Channel, worker_command
from perfgate.run.side import Side, WorkerLaunch
from perfgate.system.scratch import Scratch, child_environment

# The shell's and the CI system's variables, which differ between the sides of almost every run.
UNREAD_AT_START = re.compile(r"(OLD)?PWD|PATH|_|(GITHUB|RUNNER|CI|GIT|WORKSPACE|BUILD|SYSTEM|BUILDKITE|CIRCLE)(_.*)?")
# These name a side's own folders and environment.
OWN_VARIABLES = ("TMPDIR", "TEMP", "TMP", "HOME", "XDG_CACHE_HOME", "HF_MODULES_CACHE", "VIRTUAL_ENV", "UV_PYTHON")


def fork_server_for(
    sides: Collection[Side], scratch: Scratch, set_after_fork: Collection[str] = (), **preload: list[str]
) -> "ForkServer | None":
    """Gives the server that all these sides can share, if any.

    With one each, every side would keep its own address layout in every pair. The server has the job's values of the
    variables in `set_after_fork`, and passes `preload` to its workload.
    """
    set_after_fork = {*set_after_fork, *OWN_VARIABLES, "UV_PROJECT_ENVIRONMENT", "UV_SYSTEM_PYTHON"}
    jobs = {name: value for name, value in child_environment().items() if name in set_after_fork}
    envs = [{name: value for name, value in side.env.items() if name not in set_after_fork} | jobs for side in sides]
    start_ups = set(map(_start_up, sides, envs))
    if sys.platform != "linux" or os.environ.get("PERFGATE_FORK") == "0" or len(start_ups) != 1:
        return None
    key = start_ups.pop(), *map(frozenset, preload.values())
    return scratch.once(key, lambda: ForkServer(next(iter(sides)), envs[0], scratch, preload))


def _start_up(side: Side, env: Mapping[str, str]) -> object:
    """Gives all that may decide what an interpreter holds once it has imported a runtime."""
    variables = frozenset(item for item in env.items() if not UNREAD_AT_START.fullmatch(item[0]))
    paths = filter(None, map(env.get, ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")))
    # An empty or relative entry in a search path starts from the working directory.
    searches_root = any(not entry.startswith("/") for path in paths for entry in path.split(":"))
    return side.shared_python, side.launched_as(WorkerLaunch).spec["worker"], variables, searches_root and side.root


class ForkServer:
    """An interpreter that forks workers. It never raises: a fresh interpreter will avoid or explain its faults."""

    def __init__(self, side: Side, env: Mapping[str, str], scratch: Scratch, preload: Mapping[str, object]) -> None:
        self._scratch, self._timeout_s, self._is_alive = scratch, side.timeout_s, True
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = scratch.spawn(worker_command(side.shared_python), cwd=side.root, env={**env, **scratch.mark}, **pipes)
        scratch.stop_at_the_end(process)
        self._channel = Channel(process.stdin, process.stdout)
        self._channel.send("preload", worker=side.launched_as(WorkerLaunch).spec["worker"], **preload)

    @cached_property
    def _can_fork(self) -> bool:
        """Waits for the server's imports, and says whether it can be forked after them."""
        return bool(self._reply().get("can_fork"))

    def fork(self, side: Side, env: Mapping[str, str], log: Path) -> "ForkedProcess | None":
        if not self._can_fork:
            return None
        requests, replies = self._scratch.new_path("requests"), self._scratch.new_path("replies")
        try:
            os.mkfifo(requests)
            os.mkfifo(replies)
        except OSError:
            return None
        # Opened like this, neither waits for its other end.
        stdin, stdout = os.open(requests, os.O_RDWR), os.open(replies, os.O_RDONLY | os.O_NONBLOCK)
        places = {"requests": str(requests), "replies": str(replies), "log": str(log), "cwd": str(side.root)}
        pid = self.ask("fork", env=dict(env), **places).get("pid")
        requests.unlink()
        replies.unlink()
        if pid is None:
            os.close(stdin)
            os.close(stdout)
            return None
        os.set_blocking(stdout, True)
        self._scratch.watch(pid)
        return ForkedProcess(self, pid, stdin, stdout)

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        self._channel.send(do, **arguments)
        return self._reply()

    def _reply(self) -> dict[str, Any]:
        with suppress(Empty):
            if self._is_alive and (reply := self._channel.reply(self._timeout_s)) is not None:
                return reply
        self._is_alive = False
        return {}


class ForkedProcess:
    """As much of a `subprocess.Popen` as a worker's owner needs."""

    def __init__(self, server: ForkServer, pid: int, stdin: int, stdout: int) -> None:
        self._server, self.pid = server, pid
        self._status: int | None = None
        self.stdin, self.stdout = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")

    def wait(self, timeout: float | None = None) -> int:
        deadline = time.monotonic() + (timeout or 0)
        while self._status is None:
            self._status = self._server.ask("reap", child=self.pid, waits=timeout is None).get("status", 1)
            if self._status is None:
                if time.monotonic() > deadline:
                    raise subprocess.TimeoutExpired("worker", timeout or 0)
                time.sleep(0.01)
        return int(self._status)
