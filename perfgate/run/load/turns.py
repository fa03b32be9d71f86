"""Has the sides of one pair take turns under load."""

import time
from dataclasses import replace

from perfgate.normalize.sample import Role
from perfgate.run.channel import call
from perfgate.run.load.plan import LoadPlan
from perfgate.run.load.values import QUARTERS, TakenTurn, Traffic
from perfgate.run.schedule import turn_orders
from perfgate.run.session import Session
from perfgate.run.side import SideError
from perfgate.system.cores import choose_cores
from perfgate.units import plural
from perfgate.worker.contract import FILLING_S
from perfgate.worker.serve import Requests

TIMING_S = 0.8  # For each side of a pair, at the least.
LEAST_GROWTH_BYTES = 500  # For each request.
SHARE_OF_THE_START = 0.25  # A pair that is slow to start is worth timing for longer.


class Turns:
    """Takes turns with a session's clients, and with their servers if they have any."""

    def __init__(self, session: Session) -> None:
        assert session.launch.load
        self._session = session
        self._servers = session.servers
        self.load = session.launch.load

    def warm_up(self, plan: LoadPlan | None, start_up_s: float, min_requests: int) -> LoadPlan:
        """Pins the sides, and takes a turn or two. Without a plan, it makes one from how quick the slowest was."""
        self._pin()
        smallest = LoadPlan.smallest(self.load.clients, self.load.rate)
        if plan is None:
            seconds = max(TIMING_S, SHARE_OF_THE_START * start_up_s)
            plan = self._fitted_after(smallest, seconds, min_requests)
            if plan.clients and not plan.is_slow:
                plan = self._fitted_after(plan, seconds, min_requests)
        elif not plan.is_slow:
            self._take(replace(plan, rounds=1) if plan.clients else smallest)
        if self._servers:
            self._pin()  # Some pools start only under load.
        return plan

    def timed(self, plan: LoadPlan) -> dict[Role, Traffic]:
        before = {role: server.family.processor_us() for role, server in self._servers.items()}
        found = {}
        for role, turns in self._take(plan).items():
            cpu_us: float | None = sum(turn.cpu_us for turn in turns)
            if self._servers:
                start, end = before[role], self._servers[role].family.processor_us()
                cpu_us = None if start is None or end is None else end - start
            found[role] = Traffic(turns, cpu_us)
            if not found[role].answered:
                raise SideError(role, f"every request failed. The first: {found[role].errors[0]}")
        return found

    def timed_once_full(self, plan: LoadPlan) -> dict[Role, Traffic]:
        """Starts again for a while as long as a server's memory grows, since a cache may be filling."""
        deadline = time.monotonic() + FILLING_S * len(self._session.sides)
        while True:
            is_last = time.monotonic() >= deadline
            traffic = self.timed(replace(plan, rounds=max(plan.rounds, QUARTERS)))  # Growth is read between turns.
            if is_last or all((side.growth() or 0) < LEAST_GROWTH_BYTES for side in traffic.values()):
                return traffic

    def _fitted_after(self, plan: LoadPlan, seconds: float, min_requests: int) -> LoadPlan:
        slowest_us = max(turns[0].span_us for turns in self._take(replace(plan, rounds=1)).values())
        return LoadPlan.fit(plan.clients, plan.rate, plan.timed / slowest_us * 1e6, seconds, min_requests)

    def _take(self, plan: LoadPlan) -> dict[Role, list[TakenTurn]]:
        session = self._session
        taken: dict[Role, list[TakenTurn]] = {role: [] for role in session.sides}
        session.pair.suspend()
        for order in turn_orders(list(taken), plan.rounds, session.rng):
            request = call(Requests.apply_load, plan.turn(session.rng))
            for role in order:
                turn = TakenTurn(session.pair.ask(role, request), plan, session.sides[role].slowdown)
                if turn.errors and not self.load.tolerates_failures:
                    failed = f"{len(turn.errors)} of {plural(turn.made, 'request')} failed under load"
                    fix = "To allow some, add an `errors` budget"
                    raise SideError(role, f"{failed}. {fix}. The first: {turn.errors[0]}")
                turn.resident_bytes = self._servers[role].family.resident_bytes() if self._servers else None
                taken[role].append(turn)
        return taken

    def _pin(self) -> None:
        session = self._session
        for server in self._servers.values():
            server.family.pin(session.server_cores)
        needed = session.launch.cores * self.load.clients
        session.pair.pin(session.client_cores if self._servers else choose_cores([needed], session.rng))
