"""Has the sides of one pair take turns under load."""

import random
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from perfgate.normalize.sample import Role
from perfgate.run.load.launch import LoadLaunch
from perfgate.run.load.plan import LoadPlan
from perfgate.run.load.servers import Servers
from perfgate.run.load.slices import take_in_slices
from perfgate.run.load.values import TakenTurn, Traffic
from perfgate.run.pair import Pair
from perfgate.run.schedule import turn_orders
from perfgate.run.side import SideError
from perfgate.units import plural

SATURATED = 0.95  # Of the time on each of a server's cores.
Taken = dict[Role, list[TakenTurn]]


class Turns:
    """Takes turns with a pair of clients, and with their servers if they have any."""

    def __init__(self, pair: Pair, servers: Servers | None, rng: random.Random) -> None:
        self._pair, self._servers, self._rng = pair, servers, rng

    def untimed(self, plan: LoadPlan) -> Taken:
        taken: Taken = {role: [] for role in self._pair.sides}
        for order in turn_orders(list(taken), plan.rounds, self._rng):
            turn = plan.turn(self._rng)
            for role in order:
                with self._servers.awake(role) if self._servers else nullcontext():
                    taken[role].append(self._checked(role, self._pair.ask(role, "apply_load", turn=turn), plan))
        return taken

    def whole(self, plan: LoadPlan) -> dict[Role, Traffic]:
        return self._traffic(lambda: self.untimed(plan))

    def sliced(self, plan: LoadPlan) -> dict[Role, Traffic]:
        """Takes one turn in slices. Its failed requests are left to the caller."""

        def take() -> Taken:
            assert self._servers
            sides = self._pair.sides
            order = self._rng.sample(list(sides), len(sides))
            replies = take_in_slices(self._pair, self._servers, order, plan.turn(self._rng))
            return {role: [TakenTurn(reply, plan, sides[role].slowdown)] for role, reply in replies.items()}

        return self._traffic(take)

    def were_paced_by_cores(self, traffic: Mapping[Role, Traffic]) -> bool:
        """Whether every server kept all of its cores busy, and so did not wait for a timer, a device or its client."""
        if not (servers := self._servers) or not servers.cores:
            return False
        are_busy = all(each.cores_busy >= SATURATED * len(servers.cores) for each in traffic.values())
        return are_busy and not any(servers.ask(role, "inspect")["has_a_device"] for role in traffic)

    def _traffic(self, take: Callable[[], Taken]) -> dict[Role, Traffic]:
        before, taken, after = self._processor_us(), take(), self._processor_us()
        found = {}
        for role, turns in taken.items():
            cpu_us = after[role] - before[role] if self._servers else sum(turn.cpu_us for turn in turns)
            found[role] = Traffic(turns, cpu_us)
        return found

    def _processor_us(self) -> dict[Role, float]:
        servers = self._servers
        return {role: servers.ask(role, "processor_time")["ns"] / 1000 for role in self._pair.sides} if servers else {}

    def _checked(self, role: Role, reply: Mapping[str, Any], plan: LoadPlan) -> TakenTurn:
        taken = TakenTurn(reply, plan, self._pair.sides[role].slowdown)
        if taken.errors and not self._pair.sides[Role.HEAD].launched_as(LoadLaunch).tolerates_failures:
            failed = f"{len(taken.errors)} of {plural(taken.made, 'request')} failed under load"
            raise SideError(role, f"{failed}. To allow some, add an `errors` budget. The first: {taken.errors[0]}")
        return taken
