"""The gate's end of a worker process."""

import json
import signal
import subprocess
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, Self

import psutil

import perfgate.worker
from perfgate.run.side import Side, SideError
from perfgate.system.scratch import Scratch, log_tail
from perfgate.worker.serve import REPLY_MARK

# Imports the worker's folder under a name that no user's module has, and leaves the rest of perfgate out of reach.
BOOTSTRAP = """
import importlib.util, sys
sys.path[:] = filter(None, sys.path)
spec = importlib.util.spec_from_file_location("perfgate_worker", sys.argv[1])
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
importlib.import_module("perfgate_worker.serve").main()
"""
DOING = {
    "start": "starting the runtime",
    "load": "loading the model",
    "feed": "setting the inputs",
    "run": "running the model",
}


class RefusedError(SideError):
    """The runtime raised an error. The worker is still alive."""


class WorkerProcess:
    def __init__(self, side: Side, scratch: Scratch) -> None:
        self.side, self._scratch, self._log = side, scratch, scratch.new_path("log")
        self._replies: SimpleQueue[bytes | None] = SimpleQueue()
        self._asked: list[str] = []
        with self._log.open("wb") as log:
            self._process = scratch.spawn(
                [side.python, "-X", "utf8", "-c", BOOTSTRAP, perfgate.worker.__file__],
                cwd=side.root,
                # numpy's own pool would spin on the cores that are being measured.
                env={**side.env, "OPENBLAS_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        threading.Thread(target=self._listen, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._scratch.stop(self._process)

    def ask(self, do: str, **arguments: Any) -> dict[str, Any]:
        self.send(do, **arguments)
        return self.reply()

    def send(self, do: str, **arguments: Any) -> None:
        assert self._process.stdin
        self._asked.append(do)
        with suppress(OSError):  # If it has died, `reply` says how.
            self._process.stdin.write(json.dumps({"do": do, **arguments}).encode() + b"\n")
            self._process.stdin.flush()

    def reply(self) -> dict[str, Any]:
        doing, timeout = DOING.get(self._asked.pop(0), "profiling"), self.side.case.benchmark.timeout_s
        try:
            line = self._replies.get(timeout=timeout)
        except Empty:
            message = f"the worker hung for {timeout:.0f} s while {doing}. If it is only slow, raise `timeout`"
            raise SideError(self.side.role, message) from None
        if line is None:
            raise SideError(self.side.role, f"the worker {self._death()} while {doing}{log_tail(self._log)}")
        reply: dict[str, Any] = json.loads(line)
        if "error" in reply:
            reason = reply["error"].replace(f"{self.side.root}/", "").strip()
            raise RefusedError(self.side.role, f"{doing} failed: {reason}")
        return reply

    def peak_bytes_on_windows(self) -> int:
        # A venv's python.exe is only a launcher, so the interpreter may be its child.
        return max(int(getattr(each.memory_info(), "peak_wset", 0)) for each in self._family())

    def set_frozen(self, frozen: bool) -> None:
        with suppress(psutil.Error):
            for each in self._family():
                each.suspend() if frozen else each.resume()

    def _family(self) -> list[psutil.Process]:
        process = psutil.Process(self._process.pid)
        return [process, *process.children()] if psutil.WINDOWS else [process]

    def _listen(self) -> None:
        assert self._process.stdout
        mark = REPLY_MARK.encode()
        with suppress(OSError, ValueError):
            for line in self._process.stdout:
                if line.startswith(mark):
                    self._replies.put(line[len(mark) :])
        self._replies.put(None)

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


def runtime_version(side: Side, scratch: Scratch) -> str:
    with WorkerProcess(side, scratch) as worker:
        return str(worker.ask("start", spec=side.spec)["runtime"])
