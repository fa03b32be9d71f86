"""Temporary files and child processes that cannot outlive the gate, however it ends."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import IO, Any, Protocol, Self

from perfgate.errors import PerfgateError
from perfgate.system import janitor

TOKEN_VARIABLES = (
    "GITHUB_TOKEN",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "ACTIONS_RUNTIME_TOKEN",
    "ACTIONS_ID_TOKEN_REQUEST_TOKEN",
)
# A git hook sets these, and they would point a child's git at the user's index.
GIT_LOCATION_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
WITHHELD_VARIABLES = {*TOKEN_VARIABLES, *GIT_LOCATION_VARIABLES}
MARK_VARIABLE = "PERFGATE_RUN"  # By this, the janitor finds descendants even once they have lost their parent.
LOG_TAIL_BYTES = 2000
NEW_PROCESS_GROUP = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)  # Windows has this, and no sessions.
DETACHED: dict[str, Any] = {"start_new_session": True, "creationflags": NEW_PROCESS_GROUP}  # Out of Ctrl-C's reach.


class Process(Protocol):
    pid: int
    stdin: IO[bytes] | None
    stdout: IO[bytes] | None

    def wait(self, timeout: float | None = None) -> int: ...


def child_environment() -> dict[str, str]:
    """This process's environment without the GitHub token, under whatever name it is held."""
    tokens = [token for name in TOKEN_VARIABLES if len(token := os.environ.get(name, "")) >= 8]
    kept = {name: value for name, value in os.environ.items() if name not in WITHHELD_VARIABLES}
    for token in tokens:
        kept = {name: value for name, value in kept.items() if token not in value}
    return kept | {"ORT_DISABLE_TELEMETRY": "1"}


class Scratch:
    """A second process holds the list of what to clean up, and does so when this one lets go or dies."""

    def __enter__(self) -> Self:
        self.directory = Path(tempfile.mkdtemp(prefix="perfgate-")).resolve()
        self.started_ns = self.directory.stat().st_ctime_ns  # By the clock that dates files.
        self._numbers = count()
        self._lasting: list[Process] = []
        command = [sys.executable, "-I", "-S", janitor.__file__]
        self._janitor = subprocess.Popen(command, stdin=PIPE, stdout=DEVNULL, env=child_environment(), **DETACHED)
        self.remove_later(self.directory)
        self._notify("marked", f"{MARK_VARIABLE}={self.directory}")
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._lasting:
            self.stop(process)
        self._janitor.communicate()

    def new_path(self, stem: str) -> Path:
        return self.directory / f"{stem}-{next(self._numbers)}"

    def new_directory(self, stem: str) -> Path:
        path = self.new_path(stem)
        path.mkdir()
        return path

    def remove_later(self, path: Path) -> None:
        self._notify("remove", str(path))

    def restore_later(self, path: Path, content: bytes) -> None:
        """Gives a file its old content back however the gate ends, unless something else has written it since."""
        self._notify("restore", [str(path), content.hex(), str(path.stat().st_mtime_ns)])

    @contextmanager
    def setting_aside(self, path: Path) -> Iterator[None]:
        """Hides a file for a while. It comes back however the gate ends, unless a new one has taken its place."""
        aside = path.with_name(f".{path.name}.{os.getpid()}.aside")
        self._notify("set aside", [str(aside), str(path)])
        path.rename(aside)
        try:
            yield
        finally:
            janitor.put_back(aside, path)

    def spawn(self, command: str | Sequence[str], env: Mapping[str, str], **options: Any) -> "subprocess.Popen[bytes]":
        """Starts a program, or a shell if `command` is text. Every process from here is handed to `stop`."""
        options["env"] = {**env, MARK_VARIABLE: str(self.directory)}
        try:
            process = subprocess.Popen(command, shell=isinstance(command, str), **DETACHED, **options)
        except OSError as error:
            raise PerfgateError(f"cannot start '{command[0]}': {error.strerror}. Check its path") from error
        self.watch(process.pid)
        return process

    def watch(self, pid: int) -> None:
        """Of a process that leads its own group."""
        self._notify("started", pid)

    def stop_at_the_end(self, process: Process) -> None:
        self.watch(process.pid)
        self._lasting.append(process)

    def stop(self, process: Process) -> None:
        janitor.kill_tree(process.pid)
        process.wait()
        for pipe in filter(None, (process.stdin, process.stdout)):
            with suppress(OSError):
                pipe.close()
        self.forget(process.pid)

    def forget(self, pid: int) -> None:
        self._notify("stopped", pid)

    def run(
        self,
        what: str,
        command: str | Sequence[str],
        cwd: Path,
        env: Mapping[str, str],
        timeout_s: float,
        stdout: Path | None = None,
    ) -> Path:
        """Runs a program to its end, and returns the file with its output. That is quoted if it fails."""
        log = self.new_path("log")
        with log.open("ab") as errors, (stdout or log).open("ab") as output:
            process = self.spawn(command, cwd=cwd, env=env, stdin=DEVNULL, stdout=output, stderr=errors)
        try:
            status = process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            fix = "If it is only slow, raise `timeout`"
            raise PerfgateError(f"{what} did not end within {timeout_s:.0f} s. {fix}{log_tail(log)}") from None
        finally:
            self.stop(process)
        if status:
            raise PerfgateError(f"{what} failed with exit status {status}{log_tail(log) or log_tail(stdout or log)}")
        return log

    def _notify(self, news: str, subject: object) -> None:
        assert self._janitor.stdin
        self._janitor.stdin.write(json.dumps([news, subject]).encode() + b"\n")
        self._janitor.stdin.flush()


def log_tail(log: Path, heading: str = ". Its last output:") -> str:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        lines = stream.read().decode(errors="replace").strip().splitlines()[-12:]
    return f"{heading}\n" + "\n".join(lines) if lines else ""
