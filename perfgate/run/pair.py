"""One worker for each side, taking turns in short blocks."""

import random
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from perfgate.normalize.sample import Role
from perfgate.run.forks import ForkServer
from perfgate.run.inputs.feed import Feed
from perfgate.run.outputs import Saved
from perfgate.run.process import WorkerProcess
from perfgate.run.schedule import Plan, more_warmup, turn_orders
from perfgate.run.side import Side
from perfgate.stats.arrays import Floats
from perfgate.system.cores import choose_cores
from perfgate.system.scratch import Scratch

Replies = dict[Role, dict[str, Any]]


class Runs(NamedTuple):
    """Microseconds, in the order that the runs were made."""

    times: Floats
    waits: Floats  # For a core. They are left out of the other times.
    to_first_item: Floats  # NaN for a run that is no stream, as are the next two.
    to_last_item: Floats
    items: Floats  # A count.

    @classmethod
    def of(cls, replies: list[dict[str, Any]]) -> "Runs":
        table = np.array([timing for each in replies for timing in each["timings"]], np.float64)
        return cls(*(table / [1000, 1000, 1000, 1000, 1]).T)

    def then(self, later: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self, later, strict=True)))


class Pair:
    """With an anchor there are three workers, with nothing to compare one, and for a history several."""

    def __init__(
        self,
        sides: Mapping[Role, Side],
        server: ForkServer | None,
        rng: random.Random,
        scratch: Scratch,
        stack: ExitStack,
    ) -> None:
        self._sides, self._rng = sides, rng
        order = rng.sample(list(sides), len(sides))
        self.workers = {role: stack.enter_context(WorkerProcess(sides[role], scratch, server)) for role in order}
        self.has_pools = any(side.cores_needed != 1 for side in sides.values())
        self.is_python = bool(sides[Role.HEAD].case.benchmark.python)
        # Pools spin while they wait, and Python code may start anything, so such sides are frozen between turns.
        self._freezes = self.has_pools or self.is_python
        self.outputs: dict[Role, list[Saved]] = {}  # Those that were saved last.
        replies = self._ask_together("start", {role: {"spec": side.spec} for role, side in sides.items()})
        self.runtimes = {role: str(reply["runtime"]) for role, reply in replies.items()}

    def load(self, profile_folder: Path | None, alone: bool = False, watches: bool = False) -> Replies:
        """Side by side, unless the load itself is being timed."""
        targets = {
            role: {"profile_to": profile_folder and str(profile_folder / role), "watches": watches}
            for role in self.workers
        }
        return (self._ask_in_turn if alone else self._ask_together)("load", targets)

    def warm_up(
        self, feeds: Mapping[Role, Feed], briefly: bool = False, outputs_to: Path | None = None
    ) -> dict[Role, Runs]:
        """Side by side, unless pools would compete. Ends with both sides on the same cores."""
        ask = self._ask_in_turn if self.has_pools else self._ask_together
        cores = choose_cores([side.cores_needed for side in self._sides.values()], self._rng)
        pins = {role: {"cores": cores[: side.cores_needed]} for role, side in self._sides.items()}
        # Threads that a first run starts keep the cores that it had.
        ask("pin", pins if self.has_pools and not self.is_python else {role: {"cores": []} for role in pins})
        ask("feed", {role: {"files": feeds[role].files} for role in self.workers})
        if outputs_to:
            for role in self.workers:
                (outputs_to / role).mkdir()
            replies = [ask("save_outputs", {role: {"folder": str(outputs_to / role)} for role in self.workers})]
            self.outputs = {role: reply["outputs"] for role, reply in replies[0].items()}
        else:
            replies = [ask("run", {role: {"count": 1} for role in self.workers})]
        if self.is_python and not briefly:
            replies.append(ask("settle", {role: {} for role in self.workers}))
        # Every side makes as many runs, since runs can leave state behind.
        quickest_us = min(Runs.of([reply]).times.min() for reply in replies[-1].values())
        if not briefly and (count := more_warmup(quickest_us) - (2 if self.is_python else 0)) > 0:
            replies.append(ask("run", {role: {"count": count} for role in self.workers}))
        for worker in self.workers.values() if self.is_python else ():
            worker.find_children()
        (self._ask_in_turn if self._freezes else ask)("pin", pins)  # Some pools start only with the first run.
        return {role: Runs.of([each[role] for each in replies]) for role in self.workers}

    def rounds(self, plan: Plan) -> dict[Role, Runs]:
        replies: dict[Role, list[dict[str, Any]]] = {role: [] for role in self.workers}
        for order in turn_orders(list(self.workers), plan.rounds, self._rng):
            for role in order:
                replies[role].append(self.ask(role, "run", count=plan.block, stretch=self._sides[role].stretch))
        return {role: Runs.of(blocks) for role, blocks in replies.items()}

    def end_profile(self) -> dict[Role, Path]:
        return {role: Path(reply["path"]) for role, reply in self.ask_all("end_profile").items()}

    def ask_all(self, do: str) -> Replies:
        replies = self._ask_together(do, {role: {} for role in self.workers})
        for worker in self.workers.values() if self._freezes else ():
            worker.set_frozen(True)
        return replies

    def ask(self, role: Role, do: str, **arguments: object) -> dict[str, Any]:
        worker = self.workers[role]
        if not self._freezes:
            return worker.ask(do, **arguments)
        worker.set_frozen(False)
        reply = worker.ask(do, **arguments)
        worker.set_frozen(True)
        return reply

    def thaw(self) -> None:
        for worker in self.workers.values() if self._freezes else ():
            worker.set_frozen(False)

    def _ask_in_turn(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        return {role: self.ask(role, do, **arguments[role]) for role in self.workers}

    def _ask_together(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        """The head's reply is read first, so that a fault which every side has is reported as its own."""
        self.thaw()
        for role, worker in self.workers.items():
            worker.send(do, **arguments[role])
        return {role: self.workers[role].reply() for role in self._sides}
