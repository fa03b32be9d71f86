"""The life of one pair of workers: they start and load once, and then enter and leave one case after another."""

import os
import random
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Self

from perfgate.normalize.sample import Role
from perfgate.run.channel import call
from perfgate.run.pair import Pair
from perfgate.run.process import WorkerProcess
from perfgate.run.side import Side, SideError, WorkerLaunch, raise_for
from perfgate.run.usage import Usage
from perfgate.system.cores import share_cores
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import CaseSpec, Outcome
from perfgate.worker.serve import Requests
from perfgate.worker.usage import LOG_VARIABLE, PROBE_VARIABLE, UsageLog

if TYPE_CHECKING:
    from perfgate.run.servers import ServerProcess

MEMORY_POLL_S = 0.02
# An idle pool that spins would pass for work, and would hold the other probe up.
OF_A_PROBE = {PROBE_VARIABLE: "1", "OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
WITHOUT_CACHES = {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1", "JAX_ENABLE_COMPILATION_CACHE": "false"}


@dataclass(frozen=True, kw_only=True)
class Purpose:
    """What a session is for. By default it times runs, and has no hook."""

    is_probe: bool = False
    is_fresh: bool = False  # Whether its memory or its start counts, so that it may not be forked.
    is_brief: bool = False
    times_the_start: bool = False
    has_empty_caches: bool = False  # Those of compilers.
    profile_folder: Path | None = None  # If the profiler must run from the load on.
    files: Mapping[Role, list[str]] = field(default_factory=dict)  # The only ones of a suite that need collecting.
    is_as_probed: bool = False  # Whether a suite's case comes after all earlier ones, under the probe's hash seed.


class Session:
    """One worker for each side, and for a server's client the server too. Entering it starts and loads them."""

    def __init__(self, sides: Mapping[Role, Side], purpose: Purpose, rng: random.Random, scratch: Scratch) -> None:
        self.sides = sides
        self.purpose = purpose
        self.rng = rng
        self.scratch = scratch
        self.launch = next(iter(sides.values())).launched_as(WorkerLaunch)
        self.servers: dict[Role, ServerProcess] = {}
        self.logs = {role: scratch.new_path("usage") for role in sides}  # Of what each side's processes have used.
        self.is_spent = False  # Whether a case has left its workers unfit for another.
        self.is_between_cases = True  # If not, after an error it is of no further use.

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, _: object) -> None:
        self._stack.__exit__(kind, error, None)

    def _start(self, stack: ExitStack) -> None:
        purpose = self.purpose
        order = self.rng.sample(list(self.sides), len(self.sides))
        if self.launch.server:
            self._start_servers(order, self.launch.server.cores, stack)
        workers = self._start_workers(order, stack)
        servers = {role: server.family for role, server in self.servers.items()}
        self.pair = Pair(workers, servers, self.rng, purpose.times_the_start)
        self.started = self.pair.ask_each({role: call(Requests.start, workers[role].launch.spec) for role in order})
        stack.push(self._close)
        is_watched = purpose.is_fresh and self.launch.may_spawn
        self._watched = servers or {role: workers[role].family for role in order if is_watched}
        loads = {}
        for role in self.sides:
            profile_to = str(purpose.profile_folder / role) if purpose.profile_folder else None
            loads[role] = call(Requests.load, profile_to, purpose.files.get(role))
        with self.watching_memory():
            self.loaded = self.pair.ask_each(loads)

    def _start_servers(self, order: list[Role], wanted_cores: int | None, stack: ExitStack) -> None:
        """They all get the same cores in the end, and their clients another."""
        from perfgate.run.servers import ServerProcess, free_ports

        self.server_cores, self.client_cores = share_cores(wanted_cores, self.rng)
        allowed = [*self.server_cores, *self.client_cores]
        variables = {PROBE_VARIABLE: "1"} if self.purpose.is_probe else {}
        for place, (role, port) in enumerate(zip(order, free_ports(len(order)), strict=True)):
            variables[LOG_VARIABLE] = str(self.logs[role])
            server = self.servers[role] = ServerProcess(self.sides[role], port, variables, self.scratch)
            if self.purpose.times_the_start:
                server.time_its_start(self.server_cores, stack)
            else:  # They start on different cores, but on as many as they will have.
                server.start(allowed[place % 2 :][: len(self.server_cores)], stack)
        if not self.purpose.times_the_start:
            for role in self.sides:
                self.servers[role].wait_until_ready()

    def _start_workers(self, order: list[Role], stack: ExitStack) -> dict[Role, WorkerProcess]:
        purpose = self.purpose
        # A side's own fork server gives all of its workers one layout, so it serves only short pairs.
        is_fresh = (purpose.is_fresh and not self.servers) or (self.launch.may_spawn and not purpose.is_brief)
        parents = self.launch.forks.for_sides(self.sides) if self.launch.forks and not is_fresh else {}
        variables = dict(OF_A_PROBE) if purpose.is_probe else {}
        if purpose.has_empty_caches:
            variables |= WITHOUT_CACHES
        if not (purpose.is_probe or purpose.is_as_probed):
            # One hash seed for all pairs would turn the luck of a dict's layout into a difference between the sides.
            variables["PYTHONHASHSEED"] = str(self.rng.randrange(1, 2**32))
        workers = {}
        for role in order:
            side = self.sides[role]
            is_ours = side.launched_as(WorkerLaunch).is_perfgates  # Then what it loads is no part of the side.
            variables[LOG_VARIABLE] = os.devnull if is_ours else str(self.logs[role])
            workers[role] = stack.enter_context(WorkerProcess(side, self.scratch, parents.get(role), variables))
        return {role: workers[role] for role in self.sides}

    def peak_of_children(self, role: Role) -> int | None:
        """Returns 0 for a side whose children are not watched."""
        return self._watched[role].peak_of_children() if role in self._watched else 0

    @contextmanager
    def watching_memory(self) -> Iterator[None]:
        """Polls the children's memory if it counts, since a child's figures vanish when it ends."""
        is_over = threading.Event()

        def poll() -> None:
            while not is_over.wait(MEMORY_POLL_S):
                for family in self._watched.values():
                    family.peak_of_children()

        with ExitStack() as stack:
            if self.purpose.is_fresh and self._watched:
                thread = threading.Thread(target=poll, daemon=True)
                thread.start()
                stack.callback(thread.join)
                stack.callback(is_over.set)
            yield

    def enter(self, cases: Mapping[Role, CaseSpec]) -> dict[Role, Outcome]:
        """Has each side set its case up."""
        self.is_between_cases = False
        if self.servers:
            cases = {role: cases[role] | CaseSpec(url=server.url) for role, server in self.servers.items()}
        conditions = CaseSpec(after_all=self.purpose.is_as_probed, is_alone=self.purpose.is_fresh)
        requests = {role: call(Requests.enter, case | conditions) for role, case in cases.items()}
        return self._checked(self.pair.ask_each(requests, computes=True))

    def leave(self) -> dict[Role, Outcome]:
        """Lets each side's case make its own checks and its teardown."""
        return self._checked(self.pair.ask_all(call(Requests.leave), computes=True))

    def _checked(self, outcomes: dict[Role, Outcome]) -> dict[Role, Outcome]:
        self.is_between_cases = all(outcome.state != "entered" for outcome in outcomes.values())
        self.is_spent |= any(outcome.is_spent for outcome in outcomes.values())
        for role, side in self.sides.items():
            raise_for(outcomes[role], side)
        return outcomes

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Adds what a server has said to its client's error."""
        try:
            yield
        except SideError as error:
            if self.servers:
                raise self.servers[error.role].explained(error) from None
            raise

    def log_what_is_held(self) -> None:
        """Notes the files that each side's processes hold now, and in a probe the ports on which they listen."""
        workers = {role: worker for role, worker in self.pair.workers.items() if not worker.launch.is_perfgates}
        for owners in (workers, self.servers):
            for role, owner in owners.items():
                owner.family.log_held_files(self.logs[role])
                if self.purpose.is_probe:
                    UsageLog(self.logs[role]).add("listening", *map(str, owner.family.listening_ports()))

    def usage(self) -> dict[Role, Usage]:
        """Reads what each side has used. That is complete once the session has ended."""
        return {role: Usage.of_logs([log]) for role, log in self.logs.items()}

    def _close(self, failure: type[BaseException] | None, *_: object) -> None:
        """Has each side undo its setup. After a failure, only those that can still answer do, and may fail too."""
        if failure and not issubclass(failure, Exception):
            return
        self.log_what_is_held()
        if failure is None:
            self.pair.ask_all(call(Requests.close))
        else:
            self.pair.resume()
            for worker in self.pair.workers.values():
                worker.close_quietly()
