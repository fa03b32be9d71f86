"""Runs a whole program, as a suite with one case."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from typing import Any

from ..contract import Hold, Outcome, WorkerError
from ..logs import output_of
from .workload import Measure, SuiteWorkload, Target

USAGE_VARIABLE = "PERFGATE_USAGE"
# Linux counts a parent's memory in its child's peak. So a small shell forks the program, and leaves it to the worker.
THROUGH_A_SHELL = 'exec 3<&0; { read _ <&3; exec "$@" 3<&- >/dev/null; } & echo $!'


class Model(SuiteWorkload):
    """A program whose run is one process, from its start to its end."""

    _peak_bytes = 0
    _usage_log: str | None = None

    def _collect(self, files: list[str] | None, hold: Hold) -> None:
        self._env = bytecode_variables(self._python["bytecode"])
        hold({"cases": []})

    def _run_case(self, name: str, measure: Measure, is_tryout: bool) -> Outcome:
        with tempfile.TemporaryFile() as self._log:
            self._is_first = True
            measure(Target(self._run_program, can_profile=False))
        return Outcome(state="ran", peak_bytes=self._peak_bytes)

    def _run_program(self) -> None:
        self._log.seek(0)
        self._log.truncate()
        if self._is_first:  # It is a warm-up, so it can take longer.
            self._is_first, status = False, self._run_and_watch()
        else:
            quiet = subprocess.DEVNULL
            status = subprocess.call(self._words, stdin=quiet, stdout=quiet, stderr=self._log, env=self._env)
        if status:
            raise WorkerError(f"the program ended with status {status}{output_of(self._log)}")

    def _run_and_watch(self) -> int:
        """Makes a run that notes the program's peak memory, and in a side's first process what it imports."""
        env, pipe, quiet = dict(self._env), subprocess.PIPE, subprocess.DEVNULL
        if self._process.watch:
            env[USAGE_VARIABLE] = self._usage_log = f"{self._python['bytecode']}-usage-{os.getpid()}"
        if sys.platform != "linux":
            return subprocess.call(self._words, stdin=quiet, stdout=quiet, stderr=self._log, env=env)
        words = ["/bin/sh", "-c", THROUGH_A_SHELL, "sh", *self._words]
        with subprocess.Popen(words, stdin=pipe, stdout=pipe, stderr=self._log, env=env) as shell:
            assert shell.stdout
            pid = int(shell.stdout.readline())
            shell.wait()
        _, status, usage = os.wait4(pid, 0)
        self._peak_bytes = usage.ru_maxrss * 1024
        return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)

    def uses(self) -> dict[str, Any]:
        return {**super().uses(), "log": self._usage_log}


def bytecode_variables(folder: str) -> dict[str, str]:
    """Gives variables under which each side compiles its Python once. Else only the head might find bytecode."""
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    return {**kept, "PYTHONPYCACHEPREFIX": folder}
