"""Samples sides under load. Each sample has new clients and new servers, which take turns."""

import time
from abc import abstractmethod
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache

from perfgate.measures import COLD_START, CPU_TIME, LOAD_TIME, MEMORY, Measure
from perfgate.normalize.sample import Profiling, Role, Sample, as_values
from perfgate.run.child_memory import ChildMemory
from perfgate.run.driver import Driver
from perfgate.run.load.launch import LoadLaunch
from perfgate.run.load.plan import LoadPlan
from perfgate.run.load.servers import Servers, as_perfgates
from perfgate.run.load.values import TakenTurn, Traffic
from perfgate.run.outputs import OutputComparison
from perfgate.run.pair import Pair
from perfgate.run.sampler import OneByOne, Samples, Subject
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Side, SideError
from perfgate.run.timing import first_run
from perfgate.system.cores import choose_cores
from perfgate.units import plural
from perfgate.worker.contract import Turn

TIMING_S = 0.8  # For each side of a pair, at the least.
ELSEWHERE = (
    "The server's port is held by a process that it did not start, such as a container's. That process is not pinned "
    "or suspended, and its memory and processor time are not known."
)


class LoadDriver(Driver):
    """A kind's part in a pair under load."""

    @abstractmethod
    def check_servers(self, servers: Servers, subject: Subject) -> None:
        """Raises SideError if what the first pair's servers have used shows that they cannot be compared."""


class _Known:
    """What earlier pairs have shown of one subject."""

    def __init__(self, subject: Subject) -> None:
        self.outputs = OutputComparison(subject.rtol)
        self.plan: LoadPlan | None = None

    def keep_plan(self, plan: LoadPlan) -> LoadPlan:
        self.plan = plan
        return plan


class LoadSampler(OneByOne):
    """Takes no profiles, as requests that overlap have no run to divide among their operators."""

    def __init__(self, driver: LoadDriver) -> None:
        super().__init__(driver.options, driver.scratch)
        self.driver, self.known = driver, cache(_Known)

    def take(self, subject: Subject, profiling: Profiling) -> Samples:
        with ExitStack() as stack:
            return _Visit(self, subject, stack).samples()


class _Visit:
    """The life of one pair of clients, and of their servers if they have any."""

    def __init__(self, sampler: LoadSampler, subject: Subject, stack: ExitStack) -> None:
        self._driver, self._rng, self._scratch = sampler.driver, sampler.rng, sampler.scratch
        self._subject, self._known, self._stack = subject, sampler.known(subject), stack
        self._launch, self._started = subject.head.launched_as(LoadLaunch), time.monotonic()
        records, measures = sampler.options.records, subject.measures
        self._is_fresh = records or any(each.needs_a_fresh_process for each in measures)
        self._times_the_start = records or LOAD_TIME in measures or COLD_START in measures
        self._servers: Servers | None = None

    def samples(self) -> Samples:
        subject = self._subject
        if self._launch.server and self._times_the_start and not subject.taken:
            with ExitStack() as stack:  # The first start fills the caches that every later one finds.
                self._new_servers(stack, logs_usage=False).start()
        servers = self._servers = self._new_servers(self._stack, not subject.taken) if self._launch.server else None
        clients = {role: self._client(role, side) for role, side in subject.sides.items()}
        forks = None if self._is_fresh and not servers else self._driver.fork_server(replace(subject, sides=clients))
        self._pair = Pair(clients, forks, self._rng, self._scratch, self._stack, self._times_the_start)
        if servers:
            self._stack.callback(servers.resume)  # A client's teardown may call its server.
        pids = {role: each.pid for role, each in self._pair.workers.items()}
        self._memory = servers.memory if servers else ChildMemory(pids)
        with self._memory.watching() if self._is_fresh else nullcontext():
            self._ready_us = servers.start() if servers else {}
        try:
            samples = self._under_load()
        except SideError as error:
            raise servers.explained(error) if servers else error from None
        if not subject.taken:
            self._driver.check_first_pair(self._pair, subject)
            if servers:
                self._driver.check_servers(servers, subject)
                subject.record(notes=[*subject.findings.notes, _cores_note(servers)])
        return samples

    def _new_servers(self, stack: ExitStack, logs_usage: bool) -> Servers:
        sides, timed = self._subject.sides, self._times_the_start
        return Servers(sides, self._rng, self._scratch, stack, times_the_start=timed, logs_usage=logs_usage)

    def _client(self, role: Role, side: Side) -> Side:
        launch = side.launched_as(LoadLaunch)
        if self._servers:
            launch = replace(launch, spec=launch.spec | {"url": self._servers.url(role)})
        return as_perfgates(side, launch) if launch.is_perfgates else replace(side, launch=launch)

    def _under_load(self) -> Samples:
        pair, servers = self._pair, self._servers
        with self._memory.watching() if self._is_fresh else nullcontext():
            plan = self._warm_up()
        cpu_before = {role: servers.ask(role, "processor_time")["ns"] for role in pair.sides} if servers else {}
        traffic = {role: Traffic(turns) for role, turns in self._rounds(plan).items()}
        for role in (each for each in traffic if traffic[each].is_all_failures):
            raise SideError(role, f"every request failed. The first: {traffic[role].errors[0]}")
        # Unless every side streams, throughput counts requests on all.
        items = self._launch.items or (None if all(each.streams_items for each in traffic.values()) else 1)
        return {role: self._sample(role, each, items, cpu_before.get(role, 0)) for role, each in traffic.items()}

    def _warm_up(self) -> LoadPlan:
        """Sets the clients up, and runs them alone and then under load. Gives the plan that every pair shares."""
        subject, pair, launch, servers = self._subject, self._pair, self._launch, self._servers
        pair.load(None, watches=not subject.taken)
        first = first_run(pair, subject, self._known.outputs, self._scratch)
        self._driver.check_setup(pair, subject)
        self._driver.warm_up(pair, first)
        self._driver.prepare_forks(pair, subject)
        self._pin()
        plan = self._known.plan
        if plan is None:
            plan = LoadPlan.smallest(launch.clients, launch.rate)
            start_up_s, least = time.monotonic() - self._started, max((m.min_runs for m in subject.measures), default=1)
            for _ in range(2):  # The first turn is cold.
                turns = [turn for (turn,) in self._rounds(replace(plan, rounds=1)).values()]
                slowest = min(plan.timed / turn.span_us * 1e6 for turn in turns)
                # A pair that is slow to start is worth timing for longer.
                plan = LoadPlan.fit(launch.clients, launch.rate, slowest, max(TIMING_S, start_up_s / 4), least)
                if not launch.clients:
                    break
            self._known.keep_plan(plan)
        else:
            self._rounds(replace(plan, rounds=1) if launch.clients else LoadPlan.smallest(0, launch.rate))
        if servers:
            self._pin()  # Some pools start only under load.
        return plan

    def _pin(self) -> None:
        if self._servers:
            self._servers.pin()
        wanted = self._launch.cores * self._launch.clients
        cores = self._servers.client_cores if self._servers else choose_cores([wanted], self._rng)
        self._pair.pin(dict.fromkeys(self._pair.sides, cores))

    def _rounds(self, plan: LoadPlan) -> dict[Role, list[TakenTurn]]:
        taken: dict[Role, list[TakenTurn]] = {role: [] for role in self._pair.sides}
        for order in turn_orders(list(taken), plan.rounds, self._rng):
            turn = plan.turn(self._rng)
            for role in order:
                taken[role].append(self._take(role, turn, plan))
        return taken

    def _take(self, role: Role, turn: Turn, plan: LoadPlan) -> TakenTurn:
        with self._servers.awake(role) if self._servers else nullcontext():
            taken = TakenTurn(self._pair.ask(role, "apply_load", turn=turn), plan, self._pair.sides[role].slowdown)
        if taken.errors and not self._launch.tolerates_failures:
            failed = f"{len(taken.errors)} of {plural(taken.made, 'request')} failed under load"
            raise SideError(role, f"{failed}. To allow some, add an `errors` budget. The first: {taken.errors[0]}")
        return taken

    def _sample(self, role: Role, traffic: Traffic, items: int | None, cpu_before_ns: int) -> Sample:
        status, servers = self._pair.ask(role, "status"), self._servers
        phases = {name: ns / 1000 for name, ns in status["phases"].items()}
        others: dict[Measure, float | None] = {}
        if not servers:
            peak = status["peak_bytes"] or self._pair.workers[role].peak_bytes_on_windows()
            children = max(self._memory.peak(role), status["ended_children_bytes"])
            others[MEMORY] = peak + children if peak and self._is_fresh else None
            others[CPU_TIME] = sum(turn.cpu_us for turn in traffic.turns) / traffic.requests or None
        elif servers.ask(role, "inspect")["holds_its_port"]:
            cpu_ns = servers.ask(role, "processor_time")["ns"] - cpu_before_ns
            others = {MEMORY: servers.peak_bytes(role), CPU_TIME: cpu_ns / 1000 / traffic.requests or None}
        elif not self._subject.taken:
            self._subject.warn(ELSEWHERE)
        if servers:
            phases = {"load": self._ready_us[role], "first run": phases["first run"]}
        if self._times_the_start:
            others |= {LOAD_TIME: phases["load"], COLD_START: sum(phases.values())}
        return Sample(
            traffic.values(items) | as_values(others),
            runtime=self._pair.runtimes[role],
            settings=status["settings"],
            phases=phases,
            is_client_bound=bool(servers) and traffic.is_client_bound,
        )


def _cores_note(servers: Servers) -> str:
    if not servers.client_cores:
        return "The server and its client were not given separate cores."
    return f"The server had {plural(len(servers.cores), 'core')}, and its client another."
