"""One new server for each side, each in the care of a worker."""

import os
import random
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfgate.normalize.sample import Role
from perfgate.run.child_memory import ChildMemory, largest_peak
from perfgate.run.forks import fork_server_for
from perfgate.run.load.launch import LoadLaunch, Server
from perfgate.run.pair import Pair
from perfgate.run.ports import LOOPBACK, free_ports
from perfgate.run.side import Side, SideError, WorkerLaunch
from perfgate.system.cores import share_cores
from perfgate.system.scratch import Scratch, child_environment
from perfgate.worker.contract import ServerSpec, Spec

ACTIVITIES = {
    **dict.fromkeys(("start", "load"), "starting the server"),
    **dict.fromkeys(("inspect", "pin", "processor_time", "status", "uses"), "serving"),
    "close": "stopping the server",
}
DYING_S = 0.1  # A server closes its connections a little before it ends.
GRACE_S = 10  # A worker reports a server that is late before it counts as hung itself.


def as_perfgates(side: Side, launch: WorkerLaunch) -> Side:
    """Makes a side whose worker runs under perfgate's own interpreter, with nothing of the side's code."""
    env = child_environment() | {"OPENBLAS_NUM_THREADS": "1"}  # A pool of threads would forbid a fork.
    python, timeout_s = sys.executable, side.timeout_s + GRACE_S
    return replace(side, launch=launch, interpreter=python, shared_python=python, env=env, timeout_s=timeout_s)


def _server_of(side: Side) -> Server:
    server = side.launched_as(LoadLaunch).server
    assert server
    return server


class Servers:
    """Starts the sides' servers, and keeps each suspended except in its own turn."""

    def __init__(
        self,
        sides: Mapping[Role, Side],
        rng: random.Random,
        scratch: Scratch,
        stack: ExitStack,
        *,
        times_the_start: bool,
        logs_usage: bool,
    ) -> None:
        self.ports = dict(zip(sides, free_ports(len(sides)), strict=True))
        self.usage_logs = {role: scratch.new_path("usage") for role in sides if logs_usage}
        self.cores, self.client_cores = share_cores(_server_of(sides[Role.HEAD]).cores, rng)
        # Servers that start together do so on different cores, but on as many as they will have.
        allowed = [*self.cores, *self.client_cores]
        starts = (allowed[place % 2 :][: len(self.cores)] for place in rng.sample(range(len(sides)), len(sides)))
        hosts = {
            role: self._host(side, self.ports[role], cores, self.usage_logs.get(role), times_the_start, scratch)
            for (role, side), cores in zip(sides.items(), starts, strict=True)
        }
        self._pair = Pair(hosts, fork_server_for(hosts.values(), scratch), rng, scratch, stack, times_the_start)
        self.memory = ChildMemory({role: worker.pid for role, worker in self._pair.workers.items()})

    @staticmethod
    def _host(side: Side, port: int, cores: list[int], log: Path | None, compiles: bool, scratch: Scratch) -> Side:
        server = _server_of(side)
        env = {**server.env, **scratch.mark, **({server.usage_variable: str(log)} if log else {})}
        env["PYTHONDONTWRITEBYTECODE"] = "" if compiles else "1"
        if compiles:  # Else only the head might find bytecode, and start sooner.
            env["PYTHONPYCACHEPREFIX"] = server.bytecode
        spec = Spec(runtime="server", worker="load.host", extra="", model="", threads=0)
        spec["server"] = ServerSpec(
            words=server.words,
            env=env,
            cwd=os.fspath(side.root),
            port=port,
            cores=cores,
            ready=server.ready,
            speaks_http=side.launched_as(LoadLaunch).is_perfgates,
            timeout_s=side.timeout_s,
        )
        launch = WorkerLaunch(spec=spec, cores=1, activities=ACTIVITIES, may_spawn=True)
        return as_perfgates(side, launch)

    def start(self) -> dict[Role, float]:
        """Waits until all are ready, and gives the microseconds that each took."""
        loads = self._pair.load(None)
        self._pair.resume()
        return {role: reply["load_ns"] / 1000 for role, reply in loads.items()}

    def url(self, role: Role) -> str:
        return f"http://{LOOPBACK}:{self.ports[role]}"

    def pin(self) -> None:
        """Confines every server to the same cores, and suspends it."""
        self._pair.pin(dict.fromkeys(self.ports, self.cores))

    @contextmanager
    def awake(self, role: Role) -> Iterator[None]:
        self._pair.workers[role].set_suspended(False)
        yield
        self._pair.workers[role].set_suspended(True)

    def ask(self, role: Role, do: str) -> dict[str, Any]:
        return self._pair.ask(role, do)

    def resume(self) -> None:
        self._pair.resume()

    def peak_bytes(self, role: Role) -> int | None:
        return max(self.memory.peak(role), largest_peak(self._pair.workers[role].pid)) or None

    def explained(self, error: SideError) -> SideError:
        """Adds the end of the server's log to its client's error. If the server has died, that is raised instead."""
        time.sleep(DYING_S)
        log = self.ask(error.role, "inspect")["log"].replace(". Its last", "\nThe server's last", 1)
        return type(error)(error.role, error.reason + log)
