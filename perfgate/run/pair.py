"""One worker for each side, taking turns in short blocks."""

import random
from collections.abc import Mapping
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from perfgate.normalize.sample import Role
from perfgate.run.channel import Call, Reply, call
from perfgate.run.forks import ForkServer
from perfgate.run.process import WorkerProcess, command_of
from perfgate.run.schedule import Plan, turn_orders
from perfgate.run.side import Side, WorkerLaunch
from perfgate.stats.arrays import Floats
from perfgate.system.scratch import Scratch
from perfgate.worker.serve import Ran, Requests


class Runs(NamedTuple):
    """One side's runs in microseconds, in the order that they were made."""

    times: Floats
    waits: Floats  # For a core. They are left out of the other times.
    doubts: Floats  # The part of each wait that may have been the run's own time.
    cpu_times: Floats
    preparing: Floats  # Before each run, untimed.
    to_return: Floats  # NaN for a run that is no stream, as are the next three.
    to_first_item: Floats
    to_last_item: Floats
    items: Floats  # A count, as is the next.
    threads: Floats

    @classmethod
    def of(cls, *blocks: Ran) -> "Runs":
        table = np.array([timing for block in blocks for timing in block.timings], np.float64)
        return cls(*(table / ([1000] * 8 + [1, 1])).T)

    def then(self, later: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self, later, strict=True)))

    def of_each(self, calls: int) -> "Runs":
        """Divides the times of runs that each made that many calls."""
        names = ("times", "waits", "doubts", "cpu_times")
        return self._replace(**{name: getattr(self, name) / calls for name in names})


class Pair:
    """One worker for each side. With an anchor there are three, with nothing to compare one, and for a history more."""

    def __init__(
        self,
        sides: Mapping[Role, Side],
        rng: random.Random,
        scratch: Scratch,
        stack: ExitStack,
        variables: Mapping[str, str],
        is_fresh: bool,
        in_turn: bool,
    ) -> None:
        """Starts the workers. If they are to work `in_turn`, they do so even when nothing is timed."""
        self.sides = sides
        self._rng = rng
        launches = [side.launched_as(WorkerLaunch) for side in sides.values()]
        self.has_pools = any(launch.cores != 1 for launch in launches)
        self._in_turn = in_turn or any(side.turn for side in sides.values())
        # Pools spin while they wait, so such sides are suspended between their turns.
        self._suspends = len(sides) > 1 and (self.has_pools or any(launch.may_spawn for launch in launches))
        servers = {} if is_fresh else _fork_servers(sides)
        self.workers = {
            role: stack.enter_context(WorkerProcess(sides[role], scratch, servers.get(role), variables))
            for role in rng.sample(list(sides), len(sides))
        }

    def ask(self, role: Role, request: Call[Reply]) -> Reply:
        """Asks one side, which is awake only meanwhile."""
        self._set_suspended(role, False)
        reply = self.workers[role].ask(request)
        self._set_suspended(role, True)
        return reply

    def ask_each(self, requests: Mapping[Role, Call[Reply]], computes: bool = False) -> dict[Role, Reply]:
        """Asks all sides at the same time, unless their start is timed, or their pools would compete."""
        if self._in_turn or (computes and self.has_pools):
            return {role: self.ask(role, requests[role]) for role in self.workers}
        self.resume()
        for role, worker in self.workers.items():
            worker.send(requests[role])
        # The head's reply is read first, so that a fault of every side is reported as its.
        return {role: self.workers[role].reply(requests[role]) for role in self.sides}

    def ask_all(self, request: Call[Reply], computes: bool = False) -> dict[Role, Reply]:
        return self.ask_each(dict.fromkeys(self.sides, request), computes)

    def run_untimed(self, count: int, loops: int = 1) -> dict[Role, Ran]:
        return self.ask_all(call(Requests.run, count, loops, 0.0), computes=True)

    def rounds(self, plan: Plan, loops: int) -> dict[Role, Runs]:
        """Has the sides take turns, with one block of runs each in a round."""
        blocks: dict[Role, list[Ran]] = {role: [] for role in self.sides}
        self.suspend()
        for order in turn_orders(list(self.workers), plan.rounds, self._rng):
            for role in order:
                blocks[role].append(self.ask(role, call(Requests.run, plan.block, loops, self.sides[role].slowdown)))
        return {role: Runs.of(*ran) for role, ran in blocks.items()}

    def pin(self, cores: list[int]) -> None:
        """Confines each side to as many of these cores as it is to have. No cores lets go."""
        for worker in self.workers.values():
            worker.pin(cores[: worker.launch.cores] if worker.launch.load is None else cores)

    def suspend(self) -> None:
        for role in self.workers:
            self._set_suspended(role, True)

    def resume(self) -> None:
        for role in self.workers:
            self._set_suspended(role, False)

    def _set_suspended(self, role: Role, is_suspended: bool) -> None:
        if self._suspends:
            self.workers[role].family.set_suspended(is_suspended)


def _fork_servers(sides: Mapping[Role, Side]) -> dict[Role, ForkServer | None]:
    """Finds what each side's worker can be forked from. Only those that run none of their own code share that."""
    launches = {role: side.launched_as(WorkerLaunch) for role, side in sides.items()}
    first = next(iter(launches.values()))
    timeout_s = max(side.timeout_s for side in sides.values())
    if not first.forks or len({launch.spec["worker"] for launch in launches.values()}) > 1:
        return {}
    if not first.may_spawn:
        return dict.fromkeys(sides, first.forks.shared_by(list(map(command_of, sides.values())), first.spec, timeout_s))
    return {
        role: first.forks.server(role, side.root, command_of(side), launches[role].spec, timeout_s)
        for role, side in sides.items()
    }
