"""Runs each case once, in a process that has not yet run any changed code.

A case that runs changed code may leave its result behind, in a cache or a fixture, for later cases to use unseen. So
cases run in a fork of the process that collected them, and each one that is hit gets the fork replaced.
"""

from __future__ import annotations

import os
from contextlib import suppress
from multiprocessing import Pipe
from typing import Any, Callable

from ..contract import Outcome
from ..forking import can_fork
from .tracer import ChangeTracer


class Tryouts:
    """Tries cases, and says which are affected. Without a tracer, or once this process is hit, all are."""

    def __init__(self, run: Callable[[str], Outcome], close: Callable[[], None], tracer: ChangeTracer | None) -> None:
        self._run, self._close, self._tracer = run, close, tracer
        self._child: tuple[int, Any] | None = None  # Its id, and the connection to it.

    def run(self, name: str) -> Outcome:
        if not self._child and self._tracer and not self._tracer.is_hit and can_fork():
            self._fork()
        if not self._child:
            return self._run_here(name)
        try:
            self._child[1].send(name)
            outcome: Outcome = self._child[1].recv()
        except (EOFError, OSError):
            outcome = Outcome(state="failed", message="its process crashed or exited", is_affected=True)
        if outcome["is_affected"] or outcome["state"] == "too slow":
            self.close()
        return outcome

    def close(self) -> None:
        if self._child:
            (pid, connection), self._child = self._child, None
            connection.close()
            os.waitpid(pid, 0)

    def _run_here(self, name: str) -> Outcome:
        if self._tracer:
            self._tracer.begin_case()
        outcome = self._run(name)
        outcome["is_affected"] = self._tracer is None or self._tracer.end_case()
        if self._tracer and outcome["state"] == "too slow":  # The tracer may be what made it so.
            self._tracer.give_up()
            was_hit, outcome = outcome["is_affected"], self._run(name)
            outcome["is_affected"] = was_hit or outcome["state"] != "too slow"
        return outcome

    def _fork(self) -> None:
        parents, childs = Pipe()
        if pid := os.fork():
            childs.close()
            self._child = pid, parents
            return
        try:
            parents.close()
            with suppress(EOFError):
                while True:
                    childs.send(self._run_here(childs.recv()))
            self._close()
        finally:
            os._exit(0)
