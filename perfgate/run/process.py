"""The gate's end of a worker process."""

import os
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from itertools import cycle
from pathlib import Path
from queue import Empty
from subprocess import PIPE
from typing import Any, Self

from perfgate.run.channel import Call, Channel, Reply, call, command_of
from perfgate.run.family import ProcessFamily, set_affinity
from perfgate.run.forks import ForkServer
from perfgate.run.side import RefusedError, Side, SideError, WorkerLaunch, blaming
from perfgate.system.scratch import Scratch, log_tail
from perfgate.worker.contract import WorkerError
from perfgate.worker.serve import Requests
from perfgate.worker.tasks import thread_ids
from perfgate.worker.usage import LOG_VARIABLE

TEARDOWN_S = 10.0
GRACE_S = 10  # perfgate's client reports a request that is late before it counts as hung itself.
VERBS = {"start": "starting", "load": "loading", "enter": "setting up", "leave": "finishing", "close": "finishing"}
RUNS_THE_SIDE = {"run", "try_runs", "save_outputs"}


def start_worker(
    side: Side, variables: dict[str, str], log: Path, scratch: Scratch, server: ForkServer | None
) -> tuple[ProcessFamily, Channel]:
    """Starts a worker with some more `variables`, by a fork if that can be done."""
    command, env = command_of(side)
    env |= variables
    with log.open("wb") as output:
        forked = server.fork(side.root, env, log) if server else None
        process = forked or scratch.spawn(command, cwd=side.root, env=env, stdin=PIPE, stdout=PIPE, stderr=output)
    return ProcessFamily(process, scratch), Channel(process.stdin, process.stdout)


class WorkerProcess:
    """One side's worker. Its failures are raised as errors of that side."""

    def __init__(
        self, side: Side, scratch: Scratch, server: ForkServer | None = None, variables: Mapping[str, str] = {}
    ) -> None:
        self.side = side
        self.launch = side.launched_as(WorkerLaunch)
        self._log = scratch.new_path("log")
        self._is_hung = False
        self._older_threads: set[int] = set()
        variables = {LOG_VARIABLE: os.devnull, **variables}
        self.family, self._channel = start_worker(side, variables, self._log, scratch, server)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.family.kill()

    def ask(self, request: Call[Reply]) -> Reply:
        turn = self.side.turn if request.name in RUNS_THE_SIDE else None
        with blaming(self.side.role), turn() if turn else nullcontext():
            self.send(request)
            return self.reply(request)

    def send(self, request: Call[Any]) -> None:
        if request.name == "load":
            self._older_threads = thread_ids(self.family.process.pid)
        self._channel.send(request)

    def reply(self, request: Call[Reply]) -> Reply:
        doing = f"{VERBS.get(request.name, 'running')} the {self.launch.noun}"
        timeout_s = self.side.timeout_s + (GRACE_S if self.launch.is_perfgates else 0)
        try:
            return self._channel.reply(request, timeout_s)
        except Empty:
            self._is_hung = True
            message = f"the worker hung for {timeout_s:.0f} s while {doing}. If it is only slow, raise `timeout`"
            raise SideError(self.side.role, message) from None
        except EOFError:
            ending = self.family.how_it_ended(5) or "stopped answering"
            raise SideError(self.side.role, f"the worker {ending} while {doing}{log_tail(self._log)}") from None
        except WorkerError as error:
            reason = str(error).replace(f"{self.side.root}/", "").strip()
            raise RefusedError(self.side.role, f"{doing} failed: {reason}") from None

    def close_quietly(self) -> None:
        """Asks for its teardown after a failure, and gives that and any earlier request a little time."""
        self.send(request := call(Requests.close))
        with suppress(Empty, EOFError, WorkerError):
            self._channel.reply(request, 0 if self._is_hung else min(TEARDOWN_S, self.side.timeout_s))

    def pin(self, cores: list[int]) -> None:
        """Confines it to some cores. A model's threads get one each, as it is known which of them work."""
        if self.launch.may_spawn:
            self.family.pin(cores)
            return
        main = self.family.process.pid
        set_affinity([main], cores[:1])
        for thread, core in zip(sorted(thread_ids(main) - self._older_threads), cycle(cores[1:])):
            set_affinity([thread], [core])
