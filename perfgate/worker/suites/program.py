"""Runs a whole program, as a suite with one case."""

from __future__ import annotations

import hashlib
import os
import subprocess
import sys
import tempfile
import threading
from io import FileIO
from subprocess import DEVNULL, PIPE
from typing import IO

from ..contract import CaseSpec, Outcome, Traits, WorkerError
from ..usage import LOG_VARIABLE, own_log
from .workload import Measure, SuiteWorkload, Target

# Linux counts a parent's memory in its child's peak. So a small shell forks the program, and leaves it to the worker.
THROUGH_A_SHELL = 'exec 3<&0; { read _ <&3; exec "$@" 3<&-; } & echo $! >&2'
PIPE_BYTES = 1 << 16
LONGEST_OUTPUT = 2000


class Program(SuiteWorkload):
    """A program whose run is one process, from its start to its end."""

    def _run_case(self, case: CaseSpec, measure: Measure) -> Outcome:
        self._words = self._spec["words"]
        self._env = bytecode_variables(self._python["bytecode"])
        self._peak_bytes: int | None = None
        self._is_warm = False
        own_log().add("started", self._words[0])
        # Some programs skip their work if their output is /dev/null.
        unread, self._pipe = os.pipe()
        threading.Thread(target=_discard, args=[unread], daemon=True).start()
        with tempfile.TemporaryFile() as self._log, FileIO(self._pipe, "w"):
            measure(Target(self._run_program, traits=Traits(runs_in_children=True)))
        return Outcome("ran", peak_bytes=self._peak_bytes)

    def outputs(self) -> str:
        """Makes a run, and returns a hash of what it printed."""
        self.run()
        printed = subprocess.run(self._words, stdin=DEVNULL, capture_output=True, env=self._env, check=False).stdout
        return hashlib.sha256(printed).hexdigest()

    def _run_program(self) -> None:
        self._log.seek(0)
        self._log.truncate()
        if self._is_warm:
            status = self._start(self._words, DEVNULL, self._env).wait()
        else:
            self._is_warm = True
            status = self._run_and_watch({**self._env, LOG_VARIABLE: os.environ[LOG_VARIABLE]})
        if status:
            raise WorkerError(f"the program ended with status {status}{output_of(self._log)}")

    def _start(self, words: list[str], stdin: int, env: dict[str, str]) -> subprocess.Popen[bytes]:
        return subprocess.Popen(words, stdin=stdin, stdout=self._pipe, stderr=self._log, env=env)

    def _run_and_watch(self, env: dict[str, str]) -> int:
        """Makes an untimed run, which logs the program's modules and gives its peak memory."""
        if sys.platform == "win32":
            return self._start(self._words, DEVNULL, env).wait()
        if sys.platform == "linux":
            with self._start(["/bin/sh", "-c", THROUGH_A_SHELL, "sh", *self._words], PIPE, env) as shell:
                shell.wait()
                self._log.seek(0)
                pid = int(self._log.read().split()[-1])
                self._log.truncate(self._log.seek(0))
        else:
            program = self._start(self._words, DEVNULL, env)
            pid = program.pid
        _, status, usage = os.wait4(pid, 0)
        self._peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _discard(pipe: int) -> None:
    with FileIO(pipe) as stream:
        while stream.read(PIPE_BYTES):
            pass


def bytecode_variables(folder: str) -> dict[str, str]:
    """Gives the variables of a timed Python. It logs nothing, and each side compiles its modules once."""
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", LOG_VARIABLE)}
    return {**kept, "PYTHONPYCACHEPREFIX": folder}


def output_of(log: IO[bytes]) -> str:
    """Quotes the end of a program's output for an error."""
    log.seek(max(0, log.seek(0, os.SEEK_END) - LONGEST_OUTPUT))
    text = log.read().decode(errors="replace").strip()
    return text and f". Its last output:\n{text}"
