"""Interpreters that have made their slow imports, from which workers are forked."""

import os
import re
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from queue import Empty
from subprocess import DEVNULL, PIPE, TimeoutExpired
from typing import IO

from perfgate.normalize.sample import Role
from perfgate.run.channel import Call, Channel, Reply, call, command_of
from perfgate.run.side import Side, WorkerLaunch
from perfgate.system.scratch import Scratch, child_environment
from perfgate.worker.contract import WorkerError
from perfgate.worker.serve import Requests
from perfgate.worker.usage import LOG_VARIABLE

# The shell's and the CI system's variables, which differ between the sides of almost every run.
UNREAD_AT_START = re.compile(r"(OLD)?PWD|PATH|_|(GITHUB|RUNNER|CI|GIT|WORKSPACE|BUILD|SYSTEM|BUILDKITE|CIRCLE)(_.*)?")
OWN_FOLDERS = {"TMPDIR", "TEMP", "TMP", "HOME", "XDG_CACHE_HOME", "HF_MODULES_CACHE"}
SEARCH_PATHS = ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD")


class ForkServers:
    """The fork servers of one run."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._started: dict[object, ForkServer] = {}
        self._lock = threading.Lock()

    def for_sides(self, sides: Mapping[Role, Side]) -> dict[Role, "ForkServer"]:
        """Finds what each side's worker can be forked from.

        Those that run none of their own code share one server, if it starts them as they would start themselves.
        With one for each side, every side would keep its own address layout in every pair.
        """
        if sys.platform != "linux" or os.environ.get("PERFGATE_FORK") == "0":
            return {}
        first = next(iter(sides.values()))
        if first.launched_as(WorkerLaunch).may_spawn:
            return {role: self._server(role, side, is_shared=False) for role, side in sides.items()}
        keys = set(map(_key_of, sides.values()))
        if len(keys) > 1 or _searches_cwd(command_of(first)[1]):
            return {}
        return dict.fromkeys(sides, self._server(keys.pop(), first, is_shared=True))

    def _server(self, key: object, side: Side, is_shared: bool) -> "ForkServer":
        with self._lock:
            if not is_shared and key in self._started and self._started[key].made_from != _start_of(side):
                self._started.pop(key).stop()
            if key not in self._started:
                self._started[key] = ForkServer(side, is_shared, self._scratch)
            return self._started[key]


def _start_of(side: Side) -> object:
    return command_of(side), side.launched_as(WorkerLaunch).spec


def _key_of(side: Side) -> object:
    """Returns a key that is equal for the sides whose interpreters start alike."""
    command, env = command_of(side)
    read = frozenset(item for item in env.items() if not (item[0] in OWN_FOLDERS or UNREAD_AT_START.fullmatch(item[0])))
    return side.launched_as(WorkerLaunch).spec["worker"], *command, read


def _searches_cwd(env: Mapping[str, str]) -> bool:
    """Whether a search path has an empty or relative entry, which starts from the working directory."""
    paths = filter(None, map(env.get, SEARCH_PATHS))
    return any(not entry.startswith("/") for path in paths for entry in path.split(":"))


class ForkServer:
    """An interpreter that forks workers. It never raises: a fresh interpreter will avoid or explain its faults."""

    def __init__(self, side: Side, is_shared: bool, scratch: Scratch) -> None:
        """Unless it `is_shared`, it is that side's own worker up to the end of its imports."""
        self.made_from = _start_of(side)
        self._is_shared = is_shared
        self._scratch = scratch
        self._timeout_s = side.timeout_s
        self._is_alive = True
        self._lock = threading.Lock()  # Sides may be started from different threads.
        command, env = command_of(side)
        if is_shared:
            env = {name: value for name, value in env.items() if name not in OWN_FOLDERS}
            env |= {name: value for name, value in child_environment().items() if name in OWN_FOLDERS}
        env[LOG_VARIABLE] = os.devnull
        cwd = scratch.directory if is_shared else side.root
        process = scratch.spawn(command, cwd=cwd, env=env, stdin=PIPE, stdout=PIPE, stderr=DEVNULL)
        os.sched_setaffinity(process.pid, os.sched_getaffinity(os.getpid()))  # It serves every lane.
        scratch.stop_at_the_end(process)
        self.stop = process.kill
        self._channel = Channel(process.stdin, process.stdout)
        self._channel.send(call(Requests.preload, side.launched_as(WorkerLaunch).spec))

    def fork(self, cwd: Path, env: dict[str, str], log: Path) -> "ForkedProcess | None":
        requests = self._scratch.new_path("requests")
        replies = self._scratch.new_path("replies")
        try:
            os.mkfifo(requests)
            os.mkfifo(replies)
        except OSError:
            return None
        # Opened like this, neither waits for its other end.
        stdin = os.open(requests, os.O_RDWR)
        stdout = os.open(replies, os.O_RDONLY | os.O_NONBLOCK)
        place = (str(cwd), env) if self._is_shared else None
        pid = self.ask(call(Requests.fork, str(requests), str(replies), str(log), env[LOG_VARIABLE], place), 0)
        requests.unlink()
        replies.unlink()
        if not pid:
            os.close(stdin)
            os.close(stdout)
            return None
        os.set_blocking(stdout, True)
        self._scratch.watch(pid)
        return ForkedProcess(self, pid, stdin, stdout)

    def ask(self, request: Call[Reply], if_dead: Reply) -> Reply:
        with self._lock:
            if self._is_alive:
                self._channel.send(request)
                try:
                    return self._channel.reply(request, self._timeout_s)
                except (Empty, EOFError, WorkerError):
                    self._is_alive = False
        return if_dead


class ForkedProcess:
    """As much of a `subprocess.Popen` as a worker's owner needs."""

    def __init__(self, server: ForkServer, pid: int, stdin: int, stdout: int) -> None:
        self.pid = pid
        self.stdin: IO[bytes] | None = os.fdopen(stdin, "wb")
        self.stdout: IO[bytes] | None = os.fdopen(stdout, "rb")
        self._server = server
        self._status: int | None = None

    def wait(self, timeout: float | None = None) -> int:
        deadline = time.monotonic() + (timeout or 0)
        while self._status is None:
            self._status = self._server.ask(call(Requests.reap, self.pid, timeout is None), 1)
            if self._status is None:
                if time.monotonic() > deadline:
                    raise TimeoutExpired("worker", timeout or 0)
                time.sleep(0.01)
        return self._status
