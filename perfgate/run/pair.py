"""One worker for each side, taking turns in short blocks."""

from collections.abc import Container, Mapping, Sequence
from random import Random
from typing import NamedTuple

import numpy as np

from perfgate.normalize.sample import Role
from perfgate.run.channel import Call, Reply, call
from perfgate.run.family import ProcessFamily
from perfgate.run.process import WorkerProcess
from perfgate.run.schedule import Plan, turn_orders
from perfgate.stats.arrays import Floats
from perfgate.worker.serve import Ran, Requests
from perfgate.worker.stopwatch import Timing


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
    def of(cls, timings: Sequence[Timing], calls: int = 1) -> "Runs":
        """The first four fields are for one of the `calls` that each run made."""
        table = np.array(timings, np.float64) / ([1000] * 8 + [1, 1])
        table[:, :4] /= calls
        return cls(*table.T)


class Pair:
    """One worker for each side. With an anchor there are three, with nothing to compare one, and for a history more."""

    def __init__(
        self, workers: Mapping[Role, WorkerProcess], servers: Mapping[Role, ProcessFamily], rng: Random, in_turn: bool
    ) -> None:
        """If the workers are to work `in_turn`, they do so even when nothing is timed."""
        self.workers = workers
        self._order = rng.sample(list(workers), len(workers))
        self._rng = rng
        self.has_pools = any(worker.launch.cores != 1 for worker in workers.values())
        self._in_turn = in_turn or any(worker.side.turn for worker in workers.values())
        # Pools spin while they wait, so such workers are suspended between their turns, as servers are.
        self._to_suspend = list(servers.items())
        if len(workers) > 1 and (self.has_pools or any(worker.launch.may_spawn for worker in workers.values())):
            self._to_suspend += [(role, worker.family) for role, worker in workers.items()]

    def ask(self, role: Role, request: Call[Reply]) -> Reply:
        """Asks one side, which is awake only meanwhile."""
        self._set_suspended([role], False)
        reply = self.workers[role].ask(request)
        self._set_suspended([role], True)
        return reply

    def ask_each(self, requests: Mapping[Role, Call[Reply]], computes: bool = False) -> dict[Role, Reply]:
        """Asks all sides at the same time, unless their start is timed, or their pools would compete."""
        if self._in_turn or (computes and self.has_pools):
            return {role: self.ask(role, requests[role]) for role in self._order}
        self.resume()
        for role in self._order:
            self.workers[role].send(requests[role])
        # The head's reply is read first, so that a fault of every side is reported as its.
        return {role: worker.reply(requests[role]) for role, worker in self.workers.items()}

    def ask_all(self, request: Call[Reply], computes: bool = False) -> dict[Role, Reply]:
        return self.ask_each(dict.fromkeys(self.workers, request), computes)

    def run_untimed(self, count: int, loops: int = 1) -> dict[Role, Ran]:
        return self.ask_all(call(Requests.run, count, loops, 0.0), computes=True)

    def rounds(self, plan: Plan, loops: int) -> dict[Role, list[Timing]]:
        """Has the sides take turns, with one block of runs each in a round."""
        timings: dict[Role, list[Timing]] = {role: [] for role in self.workers}
        self.suspend()
        for order in turn_orders(list(self.workers), plan.rounds, self._rng):
            for role in order:
                request = call(Requests.run, plan.block, loops, self.workers[role].side.slowdown)
                timings[role] += self.ask(role, request).timings
        return timings

    def pin(self, cores: list[int]) -> None:
        """Confines each side to as many of these cores as it is to have. No cores lets go."""
        for worker in self.workers.values():
            worker.pin(cores[: worker.launch.cores] if worker.launch.load is None else cores)

    def suspend(self) -> None:
        self._set_suspended(self.workers, True)

    def resume(self) -> None:
        self._set_suspended(self.workers, False)

    def _set_suspended(self, roles: Container[Role], is_suspended: bool) -> None:
        for role, family in self._to_suspend:
            if role in roles:
                family.set_suspended(is_suspended)
