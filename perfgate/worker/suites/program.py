"""Runs a whole program, as a suite with one case."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from subprocess import DEVNULL, PIPE

from ..contract import CaseSpec, Outcome, Traits, WorkerError
from ..logs import output_of
from ..usage import LOG_VARIABLE, own_log
from .workload import Measure, SuiteWorkload, Target

# Linux counts a parent's memory in its child's peak. So a small shell forks the program, and leaves it to the worker.
THROUGH_A_SHELL = 'exec 3<&0; { read _ <&3; exec "$@" 3<&-; } & echo $!'
PIPE_BYTES = 1 << 16


class Program(SuiteWorkload):
    """A program whose run is one process, from its start to its end."""

    def _run_case(self, case: CaseSpec, measure: Measure) -> Outcome:
        self._env = bytecode_variables(self._python["bytecode"])
        self._peak_bytes: int | None = None
        self._is_warm = False
        own_log().add("started", self._words[0])
        with tempfile.TemporaryFile() as self._log:
            measure(Target(self._run_program, traits=Traits(can_profile=False, runs_in_children=True)))
        return Outcome("ran", peak_bytes=self._peak_bytes)

    def _run_program(self) -> None:
        self._log.seek(0)
        self._log.truncate()
        if self._is_warm or sys.platform == "win32":
            with self._start(self._words, DEVNULL) as program:
                _discard_output(program)
            status = program.returncode
        else:
            status = self._run_for_its_memory()
        self._is_warm = True
        if status:
            raise WorkerError(f"the program ended with status {status}{output_of(self._log)}")

    def _start(self, words: list[str], stdin: int) -> subprocess.Popen[bytes]:
        """Starts it with its output in a pipe, as some programs skip their work for /dev/null. The first run logs."""
        env = self._env if self._is_warm else {**self._env, LOG_VARIABLE: os.environ[LOG_VARIABLE]}
        return subprocess.Popen(words, stdin=stdin, stdout=PIPE, stderr=self._log, env=env, bufsize=0)

    def _run_for_its_memory(self) -> int:
        if sys.platform == "linux":
            program = self._start(["/bin/sh", "-c", THROUGH_A_SHELL, "sh", *self._words], PIPE)
            assert program.stdin and program.stdout
            pid = int(program.stdout.readline())
            program.wait()
            program.stdin.close()
        else:
            program = self._start(self._words, DEVNULL)
            pid = program.pid
        _discard_output(program)
        _, status, usage = os.wait4(pid, 0)
        self._peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def _discard_output(program: subprocess.Popen[bytes]) -> None:
    assert program.stdout
    with program.stdout as pipe:
        while pipe.read(PIPE_BYTES):
            pass


def bytecode_variables(folder: str) -> dict[str, str]:
    """Gives the variables of a timed Python. It logs nothing, and each side compiles its modules once."""
    kept = {name: value for name, value in os.environ.items() if name not in ("PYTHONDONTWRITEBYTECODE", LOG_VARIABLE)}
    return {**kept, "PYTHONPYCACHEPREFIX": folder}
