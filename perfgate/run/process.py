"""The gate's end of a worker process."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from queue import Empty
from typing import Any, Self

import psutil

from perfgate.run.channel import Channel, worker_command
from perfgate.run.forks import ForkServer
from perfgate.run.side import RefusedError, Side, SideError, WorkerLaunch
from perfgate.system.scratch import Process, Scratch, log_tail

TEARDOWN_S = 10.0


class WorkerProcess:
    """One side's worker: sends it requests, suspends it, and ends it with its children."""

    def __init__(self, side: Side, scratch: Scratch, server: ForkServer | None = None) -> None:
        self.side, self._scratch, self._log = side, scratch, scratch.new_path("log")
        self.launch = side.launched_as(WorkerLaunch)
        self._asked: list[str] = []
        self._is_hung = False
        self._strays: list[psutil.Process] = []  # Descendants that have left its process group.
        env = {**side.env, **scratch.mark} if self.launch.may_spawn else side.env
        with self._log.open("wb") as log:
            self._process: Process = (server and server.fork(side, env, self._log)) or scratch.spawn(
                worker_command(side.interpreter),
                cwd=side.root,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._channel = Channel(self._process.stdin, self._process.stdout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.find_children()
        for stray in self._strays:
            with suppress(psutil.Error):
                stray.kill()
            self._scratch.forget(stray.pid)
        self._scratch.stop(self._process)

    def find_children(self) -> None:
        """Notes the descendants that a signal to its process group would miss."""
        with suppress(psutil.Error):
            for child in psutil.Process(self._process.pid).children(recursive=True) if self.launch.may_spawn else ():
                with suppress(OSError):
                    if child not in self._strays and (
                        sys.platform == "win32" or os.getpgid(child.pid) != self._process.pid
                    ):
                        self._strays.append(child)
                        self._scratch.watch(child.pid)

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        self.send(do, **arguments)
        return self.reply()

    def send(self, do: str, **arguments: Any) -> None:
        self._asked.append(do)
        self._channel.send(do, **arguments)

    def reply(self) -> dict[str, Any]:
        doing, timeout = self.launch.activities.get(self._asked.pop(0), "profiling"), self.side.timeout_s
        try:
            reply = self._channel.reply(timeout)
        except Empty:
            self._is_hung = True
            message = f"the worker hung for {timeout:.0f} s while {doing}. If it is only slow, raise `timeout`"
            raise SideError(self.side.role, message) from None
        if reply is None:
            raise SideError(self.side.role, f"the worker {self._death()} while {doing}{log_tail(self._log)}")
        if "error" in reply:
            reason = reply["error"].replace(f"{self.side.root}/", "").strip()
            raise RefusedError(self.side.role, f"{doing} failed: {reason}")
        return reply

    def close_quietly(self) -> None:
        """Asks for its teardown, and gives that and any earlier request a little time."""
        self.send("close")
        with suppress(Empty):
            for _ in self._asked if not self._is_hung else ():
                self._channel.reply(min(TEARDOWN_S, self.side.timeout_s))

    @property
    def pid(self) -> int:
        return self._process.pid

    def peak_bytes_on_windows(self) -> int:
        # A venv's python.exe is only a launcher, so the interpreter may be its child.
        return max(int(getattr(each.memory_info(), "peak_wset", 0)) for each in self._family())

    def set_suspended(self, suspended: bool) -> None:
        if sys.platform != "win32":
            with suppress(OSError):
                os.killpg(self._process.pid, signal.SIGSTOP if suspended else signal.SIGCONT)
        with suppress(psutil.Error):
            for each in {*self._strays, *(self._family() if sys.platform == "win32" else ())}:
                with suppress(psutil.Error):
                    each.suspend() if suspended else each.resume()

    def _family(self) -> list[psutil.Process]:
        process = psutil.Process(self._process.pid)
        return [process, *process.children()] if psutil.WINDOWS else [process]

    def _death(self) -> str:
        try:
            status = self._process.wait(5)
        except subprocess.TimeoutExpired:
            return "stopped answering"
        if status >= 0:
            return f"exited with status {status}"
        if -status == getattr(signal, "SIGKILL", None):
            return "was killed (SIGKILL), most likely for lack of memory,"
        return f"crashed ({signal.strsignal(-status)})"
