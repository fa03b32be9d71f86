"""One worker for each side, taking turns in short blocks."""

import random
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perfgate.normalize.sample import Role
from perfgate.run.forks import ForkServer
from perfgate.run.ports import refuse_a_shared_port
from perfgate.run.process import WorkerProcess
from perfgate.run.schedule import Plan, turn_orders
from perfgate.run.side import Side, SideError
from perfgate.stats.arrays import Floats
from perfgate.system.cores import choose_cores
from perfgate.system.scratch import Scratch

Replies = dict[Role, dict[str, Any]]


class Runs(NamedTuple):
    """One side's runs in microseconds, in the order that they were made."""

    times: Floats
    waits: Floats  # For a core. They are left out of the other times.
    doubts: Floats  # The part of each wait that may have been the run's own time.
    cpu_times: Floats
    preparing: Floats  # Before each run, untimed.
    to_first_item: Floats  # NaN for a run that is no stream, as are the next two.
    to_last_item: Floats
    items: Floats  # A count, as is the next.
    threads: Floats

    @classmethod
    def of(cls, replies: list[dict[str, Any]]) -> "Runs":
        table = np.array([timing for each in replies for timing in each["timings"]], np.float64)
        return cls(*(table / ([1000] * 7 + [1, 1])).T)

    @classmethod
    def one_unknown(cls) -> "Runs":
        return cls(*np.zeros((len(cls._fields), 1)))

    def then(self, later: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self, later, strict=True)))

    def of_each(self, calls: int) -> "Runs":
        """Divides the times of runs that each made that many calls."""
        return self._replace(
            **{name: getattr(self, name) / calls for name in ("times", "waits", "doubts", "cpu_times")}
        )

    @property
    def cost_us(self) -> float:
        """The least that a run has taken, with its preparation."""
        return float((self.times + self.preparing).min())


def slowest_us(runs: Mapping[Role, Runs]) -> float:
    return max(each.cost_us for each in runs.values())


class Pair:
    """One worker for each side. With an anchor there are three, with nothing to compare one, and for a history more."""

    def __init__(
        self,
        sides: Mapping[Role, Side],
        server: ForkServer | None,
        rng: random.Random,
        scratch: Scratch,
        stack: ExitStack,
        in_turn: bool = False,
    ) -> None:
        """Starts the workers. If their start is timed, they do even untimed work `in_turn`."""
        self.sides, self._rng = sides, rng
        order = rng.sample(list(sides), len(sides))
        self.workers = {role: stack.enter_context(WorkerProcess(sides[role], scratch, server)) for role in order}
        launches = [worker.launch for worker in self.workers.values()]
        self.has_pools = any(launch.cores != 1 for launch in launches)
        self._may_spawn = any(launch.may_spawn for launch in launches)
        # Pools spin while they wait, so such sides are suspended between their turns.
        self._suspends = self.has_pools or self._may_spawn
        self._in_turn = in_turn
        specs = {role: {"spec": each.launch.spec} for role, each in self.workers.items()}
        replies = (self._ask_in_turn if in_turn else self._ask_together)("start", specs)
        self.has_coarse_clocks = any(reply["has_coarse_clocks"] for reply in replies.values())
        stack.push(lambda kind, *_: self._tear_down(kind))
        self.runtimes = {role: str(reply["runtime"]) for role, reply in replies.items()}

    def load(self, profile_folder: Path | None, watches: bool = False) -> Replies:
        targets = {
            role: {"profile_to": profile_folder and str(profile_folder / role), "watches": watches}
            for role in self.workers
        }
        return (self._ask_in_turn if self._in_turn else self._ask_together)("load", targets)

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Lets the sides use any core for a while, and then pins them all to the same ones."""
        cores = choose_cores([worker.launch.cores for worker in self.workers.values()], self._rng)
        pins = {role: {"cores": cores[: worker.launch.cores]} for role, worker in self.workers.items()}
        # Threads that a first run starts keep the cores that it had.
        self.ask_untimed("pin", pins if self.has_pools and not self._may_spawn else {r: {"cores": []} for r in pins})
        yield
        self.pin({role: each["cores"] for role, each in pins.items()})  # Some pools start only with the first run.

    def ask_untimed(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        """Asks all sides at the same time, unless their pools would compete or their start is timed."""
        return (self._ask_in_turn if self.has_pools or self._in_turn else self._ask_together)(do, arguments)

    def run_untimed(self, count: int) -> dict[Role, Runs]:
        replies = self.ask_untimed("run", {role: {"count": count} for role in self.workers})
        return {role: Runs.of([reply]) for role, reply in replies.items()}

    def rounds(self, plan: Plan) -> dict[Role, Runs]:
        """Has the sides take turns, with one block of runs each in a round."""
        replies: dict[Role, list[dict[str, Any]]] = {role: [] for role in self.workers}
        for order in turn_orders(list(self.workers), plan.rounds, self._rng):
            for role in order:
                replies[role].append(self.ask(role, "run", count=plan.block, slowdown=self.sides[role].slowdown))
        return {role: Runs.of(blocks) for role, blocks in replies.items()}

    def ask_all(self, do: str) -> Replies:
        replies = self._ask_together(do, {role: {} for role in self.workers})
        for worker in self.workers.values() if self._suspends else ():
            worker.set_suspended(True)
        return replies

    def ask(self, role: Role, do: str, **arguments: object) -> dict[str, Any]:
        worker = self.workers[role]
        if not self._suspends:
            return worker.ask(do, **arguments)
        worker.set_suspended(False)
        try:
            reply = worker.ask(do, **arguments)
        except SideError:
            self.refuse_a_shared_port({})  # It may have waited for the other side's server, which is suspended.
            raise
        worker.set_suspended(True)
        return reply

    def refuse_a_shared_port(self, connected_to: Mapping[Role, Collection[int]]) -> None:
        refuse_a_shared_port({role: worker.pid for role, worker in self.workers.items()}, connected_to)

    def pin(self, cores: Mapping[Role, list[int]]) -> None:
        for worker in self.workers.values():
            worker.find_children()
        (self._ask_in_turn if self._suspends else self._ask_together)("pin", {r: {"cores": cores[r]} for r in cores})

    def resume(self) -> None:
        for worker in self.workers.values() if self._suspends else ():
            worker.set_suspended(False)

    def _tear_down(self, failure: type[BaseException] | None) -> bool:
        """Has each side undo its setup. After a failure, only those that can still answer do, and may fail too."""
        if self._may_spawn and failure is None:
            self._ask_together("close", {role: {} for role in self.workers})
        elif self._may_spawn and failure and issubclass(failure, Exception):
            self.resume()
            for worker in self.workers.values():
                worker.close_quietly()
        return False

    def _ask_in_turn(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        return {role: self.ask(role, do, **arguments[role]) for role in self.workers if role in arguments}

    def _ask_together(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        """Asks all sides at once. The head's reply is read first, so that a fault of every side is reported as its."""
        self.resume()
        for role in (each for each in self.workers if each in arguments):
            self.workers[role].send(do, **arguments[role])
        return {role: self.workers[role].reply() for role in self.sides if role in arguments}
