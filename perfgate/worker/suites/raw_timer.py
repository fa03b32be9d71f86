"""Runs the code of a `timeraw_` benchmark in a new interpreter, whose start and setup are not timed."""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
import textwrap
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import IO, Callable, Iterator, Mapping

from ..contract import PythonSpec, WorkerError
from ..logs import output_of
from .program import bytecode_variables
from .workload import Call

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


@contextmanager
def raw_timer(call: Call, number: int, env: Mapping[str, object], python: PythonSpec) -> Iterator[Callable[[], Call]]:
    """Gives a function that readies a new interpreter, and returns the call which has that run the statement."""
    variables = bytecode_variables(python["bytecode"])
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, (variables.get("PYTHONPATH"), *python["import_from"])))
    variables.update({str(name): str(value) for name, value in env.items()})

    def start() -> Call:
        interpreter.close()
        code = call()
        statement, setup = map(textwrap.dedent, code if isinstance(code, tuple) else (code, ""))
        words = [sys.executable, "-c", SCRIPT, statement, setup, str(number)]
        process = subprocess.Popen(words, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=variables)
        interpreter.callback(process.communicate)
        _wait_for_news(process, log)
        return partial(_run, process, log)

    with tempfile.TemporaryFile() as log, ExitStack() as interpreter:
        yield start


def _run(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    assert process.stdin
    os.write(process.stdin.fileno(), b".")
    _wait_for_news(process, log)


def _wait_for_news(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    assert process.stdout
    if not process.stdout.read(1):
        raise WorkerError(f"its code failed{output_of(log)}")
