"""An interpreter that has imported a runtime, from which the workers of every side are forked."""

import os
import re
import subprocess
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import Empty
from typing import Any

from perfgate.run import interpreter
from perfgate.run.channel import Channel
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch, child_environment

SET_AFTER_A_FORK = re.compile(
    r"PYTHONPATH|PERFGATE_(HEAD|OWN)_TREE|(TORCHINDUCTOR|TRITON|JAX_COMPILATION|NUMBA)_CACHE_DIR"
)


def fork_server_for(sides: Collection[Side], scratch: Scratch) -> "ForkServer | None":
    """None if the sides cannot share one. With one each, every side would keep its own address layout in every pair."""
    start_ups = {interpreter.start_up_of(s.python, s.spec["worker"], s.env, s.root) for s in sides if s.spec}
    if not interpreter.may_fork() or len(start_ups) != 1 or any(side.case.benchmark.accelerators for side in sides):
        return None
    start_up, side = start_ups.pop(), next(iter(sides))
    return scratch.once(
        start_up, lambda: ForkServer(side, side.worker_variables, scratch, early=interpreter.take_early(start_up))
    )


def python_fork_server(sides: Collection[Side], modules: Sequence[str], scratch: Scratch) -> "ForkServer | None":
    """One that has imported these libraries, and nothing of any side's own."""
    # A child takes up its own compile caches, and the redirect to its side's tree, once it is forked.
    pythonpath = {name: value for name, value in child_environment().items() if name == "PYTHONPATH"}
    envs = [
        {name: value for name, value in s.env.items() if not SET_AFTER_A_FORK.fullmatch(name)} | pythonpath
        for s in sides
    ]
    start_ups = {interpreter.start_up_of(s.python, "", env, s.root) for s, env in zip(sides, envs, strict=True)}
    if not interpreter.may_fork() or len(start_ups) != 1:
        return None
    side, env = next(iter(sides)), envs[0]
    # One server does for all the commits that are checked out.
    roots = (scratch.directory if each.root.is_relative_to(scratch.directory) else each.root for each in sides)
    trees = sorted({*map(str, roots), *filter(None, (each.env.get("PERFGATE_HEAD_TREE") for each in sides))})
    key = start_ups.pop(), frozenset(modules), *trees
    return scratch.once(key, lambda: ForkServer(side, env, scratch, {"modules": list(modules), "trees": trees}))


class ForkServer:
    def __init__(
        self,
        side: Side,
        env: Mapping[str, str],
        scratch: Scratch,
        facts: Mapping[str, object] | None = None,
        early: "subprocess.Popen[bytes] | None" = None,
    ) -> None:
        """Whatever keeps it from working, a fresh interpreter will either avoid or explain."""
        assert side.spec
        self._scratch, self._timeout_s = scratch, side.case.benchmark.timeout_s
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        process = early or scratch.spawn(interpreter.worker_command(side.python), cwd=side.root, env=env, **pipes)
        if not early:
            with suppress(OSError):
                interpreter.ask_to_preload(process, side.spec["worker"], **(facts or {}))
        scratch.stop_at_the_end(process)
        self._channel = Channel(process.stdin, process.stdout)
        self._is_alive = True

    @cached_property
    def _can_fork(self) -> bool:
        """Waits for its imports."""
        return bool(self._reply().get("can_fork"))

    def fork(self, side: Side, log: Path) -> "ForkedProcess | None":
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
        pid = self.ask("fork", env=side.worker_variables, **places).get("pid")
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
