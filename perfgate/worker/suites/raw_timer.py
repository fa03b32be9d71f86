"""Runs the code of a `timeraw_` benchmark in a new interpreter, whose start and setup are not timed."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import textwrap
from typing import Any, Callable, Mapping

from ..contract import PythonSpec, WorkerError
from ..logs import output_of
from .program import bytecode_variables

# timeit reads its timer right before and right after the statement. This one tells the worker, and waits for it.
SCRIPT = """
import os, sys, timeit
orders, news = os.dup(0), os.dup(1)
os.dup2(2, 1)
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
def timer():
    os.write(news, b".")
    return len(os.read(orders, 1))
timeit.timeit(sys.argv[1], sys.argv[2], timer, int(sys.argv[3]))
"""


class RawTimer:
    """`start` readies an interpreter, and `run` has it run the statement."""

    def __init__(self, code: Callable[[], Any], number: int, env: Mapping[str, object], python: PythonSpec) -> None:
        self._code, self._number = code, number
        self._env = bytecode_variables(python["bytecode"])
        self._env["PYTHONPATH"] = os.pathsep.join(filter(None, (self._env.get("PYTHONPATH"), *python["import_from"])))
        self._env.update({str(name): str(value) for name, value in env.items()})
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> RawTimer:
        self._log = tempfile.TemporaryFile()
        return self

    def __exit__(self, *_: object) -> None:
        self._end()
        self._log.close()

    def start(self) -> Callable[[], None]:
        self._end()
        code = self._code()
        statement, setup = map(textwrap.dedent, code if isinstance(code, tuple) else (code, ""))
        words = [sys.executable, "-c", SCRIPT, statement, setup, str(self._number)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(words, 0, stdin=pipe, stdout=pipe, stderr=self._log, env=self._env)
        self._wait_for_news()
        return self.run

    def run(self) -> None:
        assert self._process and self._process.stdin
        os.write(self._process.stdin.fileno(), b".")
        self._wait_for_news()

    def _wait_for_news(self) -> None:
        assert self._process and self._process.stdout
        if not self._process.stdout.read(1):
            raise WorkerError(f"its code failed{output_of(self._log)}")

    def _end(self) -> None:
        if self._process:
            self._process.communicate()
            self._process = None
