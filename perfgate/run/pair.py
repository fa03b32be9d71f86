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
    waits: Floats  # For a core. They are left out of `times`.

    @classmethod
    def of(cls, replies: list[dict[str, Any]]) -> "Runs":
        return cls(*(np.array([ns for each in replies for ns in each[key]]) / 1000 for key in ("times_ns", "waits_ns")))

    def then(self, later: "Runs") -> "Runs":
        return Runs(*map(np.concatenate, zip(self, later, strict=True)))


class Pair:
    """With an anchor there are three workers, and with nothing to compare only one."""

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
        # Thread pools spin while they wait, so then a side is frozen between its turns.
        self.has_pools = any(side.cores_needed != 1 for side in sides.values())
        replies = self._ask_together("start", {role: {"spec": side.spec} for role, side in sides.items()})
        self.runtimes = {role: str(reply["runtime"]) for role, reply in replies.items()}

    def load(self, profile_folder: Path | None, alone: bool = False) -> Replies:
        """Side by side, unless the load itself is being timed."""
        targets = {role: {"profile_to": profile_folder and str(profile_folder / role)} for role in self.workers}
        return (self._ask_in_turn if alone else self._ask_together)("load", targets)

    def warm_up(self, feeds: Mapping[Role, Feed], briefly: bool = False) -> dict[Role, Runs]:
        """Side by side, unless pools would compete. Ends with both sides on the same cores."""
        ask = self._ask_in_turn if self.has_pools else self._ask_together
        cores = choose_cores([side.cores_needed for side in self._sides.values()], self._rng)
        pins = {role: {"cores": cores[: side.cores_needed]} for role, side in self._sides.items()}
        ask("pin", pins if self.has_pools else {role: {"cores": []} for role in pins})
        ask("feed", {role: {"files": feeds[role].files} for role in self.workers})
        replies = [ask("run", {role: {"count": 1} for role in self.workers})]
        # Every side makes as many runs, since runs can leave state behind.
        if count := 0 if briefly else more_warmup(min(reply["times_ns"][0] for reply in replies[0].values()) / 1000):
            replies.append(ask("run", {role: {"count": count} for role in self.workers}))
        ask("pin", pins)  # Some pools start only with the first run.
        return {role: Runs.of([each[role] for each in replies]) for role in self.workers}

    def rounds(self, plan: Plan) -> dict[Role, Runs]:
        replies: dict[Role, list[dict[str, Any]]] = {role: [] for role in self.workers}
        for order in turn_orders(list(self.workers), plan.rounds, self._rng):
            for role in order:
                replies[role].append(self.ask(role, "run", count=plan.block, stretch=self._sides[role].stretch))
        return {role: Runs.of(blocks) for role, blocks in replies.items()}

    def end_profile(self) -> dict[Role, Path]:
        ask = self._ask_in_turn if self.has_pools else self._ask_together
        return {role: Path(reply["path"]) for role, reply in ask("end_profile", {r: {} for r in self.workers}).items()}

    def ask(self, role: Role, do: str, **arguments: object) -> dict[str, Any]:
        worker = self.workers[role]
        if not self.has_pools:
            return worker.ask(do, **arguments)
        worker.set_frozen(False)
        reply = worker.ask(do, **arguments)
        worker.set_frozen(True)
        return reply

    def thaw(self) -> None:
        for worker in self.workers.values() if self.has_pools else ():
            worker.set_frozen(False)

    def _ask_in_turn(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        return {role: self.ask(role, do, **arguments[role]) for role in self.workers}

    def _ask_together(self, do: str, arguments: Mapping[Role, Mapping[str, object]]) -> Replies:
        """The head's reply is read first, so that a fault which every side has is reported as its own."""
        self.thaw()
        for role, worker in self.workers.items():
            worker.send(do, **arguments[role])
        return {role: self.workers[role].reply() for role in self._sides}
