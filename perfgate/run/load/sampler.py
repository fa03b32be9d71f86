"""Samples sides under load. Each sample has new clients and new servers, which take turns."""

import time
from abc import abstractmethod
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache

from perfgate.measures import (
    COLD_START,
    CPU_TIME,
    ERRORS,
    FIRST_ITEM,
    LATENCY,
    LOAD_TIME,
    MEAN,
    MEMORY,
    P95,
    P99,
    PER_ITEM,
    THROUGHPUT,
    Measure,
)
from perfgate.normalize.sample import Profiling, Role, Sample, as_values
from perfgate.run.child_memory import ChildMemory
from perfgate.run.driver import Driver
from perfgate.run.load.launch import LoadLaunch
from perfgate.run.load.plan import LoadPlan
from perfgate.run.load.servers import Servers, as_perfgates
from perfgate.run.load.turns import Turns
from perfgate.run.load.values import Traffic
from perfgate.run.outputs import OutputComparison
from perfgate.run.pair import Pair
from perfgate.run.sampler import OneByOne, Samples, Subject
from perfgate.run.side import RefusedError, Side, SideError
from perfgate.run.timing import first_run
from perfgate.stats.arrays import Floats
from perfgate.system.cores import choose_cores
from perfgate.units import plural
from perfgate.worker.contract import RequestSpec, Spec

TIMING_S = 0.8  # For each side of a pair, at the least.
SHARE_OF_THE_START = 0.25  # A pair that is slow to start is worth timing for longer.
# In a busy server, a timer moves time from one part of a request to another, and leaves the whole as it is.
BY_SLICES, BY_WHOLE_TURNS = (LATENCY, MEAN, THROUGHPUT, CPU_TIME), (P95, P99, FIRST_ITEM, PER_ITEM)
FAILED_IN_SLICES = (
    "Requests failed while the servers took a turn in slices, which can itself cause that. "
    "The turn was taken again whole, as were all later ones."
)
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
        self._sides, self._send_their_own = subject.sides, set[Role]()
        self.may_slice = len(subject.sides) > 1
        self.suits_slices = False  # As far as the latest turns have shown.

    def requests_of(self, role: Role) -> list[RequestSpec]:
        """Gives the head's if it can, so that a change to lighter requests hides nothing."""
        own, heads = _own_requests(self._sides[role]), _own_requests(self._sides[Role.HEAD])
        return heads if own and heads and role not in self._send_their_own else own

    def let_send_its_own(self, role: Role) -> None:
        self._send_their_own.add(role)

    def note_slicing(self, did_suit: bool) -> None:
        self.suits_slices = did_suit and self.may_slice

    def forbid_slicing(self) -> None:
        self.may_slice = False

    def keep_plan(self, plan: LoadPlan) -> LoadPlan:
        self.plan = plan
        return plan


class LoadSampler(OneByOne):
    """Takes no profiles, as requests that overlap have no run to divide among their operators."""

    def __init__(self, driver: LoadDriver) -> None:
        super().__init__(driver.options, driver.scratch)
        self.driver, self.known = driver, cache(_Known)

    def take(self, subject: Subject, profiling: Profiling) -> Samples:
        known = self.known(subject)
        try:
            with ExitStack() as stack:
                return _Visit(self, subject, stack).samples()
        except RefusedError as error:
            if subject.taken or known.requests_of(error.role) == _own_requests(subject.sides[error.role]):
                raise
            known.let_send_its_own(error.role)
            subject.warn(f"The {error.role} refused the head's requests, and was sent those of its own config.")
        return self.take(subject, profiling)


def _own_requests(side: Side) -> list[RequestSpec]:
    return side.launched_as(LoadLaunch).spec.get("requests", [])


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
        self._turns = Turns(self._pair, servers, self._rng)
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
            to_send = Spec(
                url=self._servers.url(role), requests=self._known.requests_of(role), timeout_s=side.timeout_s
            )
            launch = replace(launch, spec=launch.spec | to_send)
        return as_perfgates(side, launch) if launch.is_perfgates else replace(side, launch=launch)

    def _under_load(self) -> Samples:
        with self._memory.watching() if self._is_fresh else nullcontext():
            plan = self._warm_up()
        whole, sliced = self._timed(plan)
        for role, traffic in (each for each in whole.items() if each[1].is_all_failures):
            raise SideError(role, f"every request failed. The first: {traffic.errors[0]}")
        # Unless every side streams, throughput counts requests on all.
        items = self._launch.items or (None if all(each.streams_items for each in (whole or sliced).values()) else 1)
        samples = {}
        for role in self._pair.sides:
            values = whole[role].values(items) if whole else {}
            if sliced:
                in_slices = sliced[role].values(items)
                values = {ERRORS: in_slices[ERRORS]} | values | {measure: in_slices[measure] for measure in BY_SLICES}
            samples[role] = self._sample(role, values, not sliced and whole[role].is_client_bound)
        return samples

    def _timed(self, plan: LoadPlan) -> tuple[dict[Role, Traffic], dict[Role, Traffic]]:
        """Gives the traffic of whole turns and of a sliced one. Either may be empty."""
        turns, known, subject = self._turns, self._known, self._subject
        needs_whole = any(each in BY_WHOLE_TURNS for each in subject.measures)
        whole = turns.whole(plan) if needs_whole or not known.suits_slices else {}
        is_tried = plan.is_slow and known.may_slice and (not whole or turns.were_paced_by_cores(whole))
        sliced = turns.sliced(plan.in_one_turn()) if is_tried else {}
        if any(each.errors for each in sliced.values()):  # To a server with a deadline, they look twice as long.
            known.forbid_slicing()
            subject.warn(FAILED_IN_SLICES)
        known.note_slicing(bool(sliced) and turns.were_paced_by_cores(sliced))
        return (whole, sliced) if known.suits_slices else (whole or turns.whole(plan), {})

    def _warm_up(self) -> LoadPlan:
        """Sets the clients up, and runs them alone and then under load. Gives the plan that every pair shares."""
        subject, pair, launch, servers = self._subject, self._pair, self._launch, self._servers
        pair.load(None, watches=not subject.taken)
        first = first_run(pair, subject, self._known.outputs, self._scratch)
        self._driver.check_setup(pair, subject)
        self._driver.warm_up(pair, first)
        self._driver.prepare_forks(pair, subject)
        self._pin()
        if (plan := self._known.plan) is None:
            plan = self._known.keep_plan(self._planned())
        elif not plan.is_slow:
            self._turns.untimed(replace(plan, rounds=1) if launch.clients else LoadPlan.smallest(0, launch.rate))
        if servers:
            self._pin()  # Some pools start only under load.
        return plan

    def _planned(self) -> LoadPlan:
        """Takes a turn or two, which warm the sides up, to learn how quick the slowest is."""
        clients, rate = self._launch.clients, self._launch.rate
        seconds = max(TIMING_S, SHARE_OF_THE_START * (time.monotonic() - self._started))
        least = max((measure.min_runs for measure in self._subject.measures), default=1)

        def after(plan: LoadPlan) -> LoadPlan:
            traffic = self._turns.whole(replace(plan, rounds=1))
            slowest_us = max(each.turns[0].span_us for each in traffic.values())
            fitted = LoadPlan.fit(clients, rate, plan.timed / slowest_us * 1e6, seconds, least)
            self._known.note_slicing(fitted.is_slow and self._turns.were_paced_by_cores(traffic))
            return fitted

        rough = after(LoadPlan.smallest(clients, rate))
        return rough if rate or rough.is_slow else after(rough)

    def _pin(self) -> None:
        if self._servers:
            self._servers.pin()
        wanted = self._launch.cores * self._launch.clients
        cores = self._servers.client_cores if self._servers else choose_cores([wanted], self._rng)
        self._pair.pin(dict.fromkeys(self._pair.sides, cores))

    def _sample(self, role: Role, values: dict[Measure, Floats], is_client_bound: bool) -> Sample:
        status, servers = self._pair.ask(role, "status"), self._servers
        phases = {name: ns / 1000 for name, ns in status["phases"].items()}
        others: dict[Measure, float | None] = {}
        if not servers:
            peak = status["peak_bytes"] or self._pair.workers[role].peak_bytes_on_windows()
            children = max(self._memory.peak(role), status["ended_children_bytes"])
            others[MEMORY] = peak + children if peak and self._is_fresh else None
        elif servers.ask(role, "inspect")["holds_its_port"]:
            others[MEMORY] = servers.peak_bytes(role)
        else:
            values = {measure: each for measure, each in values.items() if measure is not CPU_TIME}
            self._subject.warn(ELSEWHERE)
        if servers:
            phases = {"load": self._ready_us[role], "first run": phases["first run"]}
        if self._times_the_start:
            others |= {LOAD_TIME: phases["load"], COLD_START: sum(phases.values())}
        return Sample(
            values | as_values(others),
            runtime=self._pair.runtimes[role],
            settings=status["settings"],
            phases=phases,
            is_client_bound=bool(servers) and is_client_bound,
        )


def _cores_note(servers: Servers) -> str:
    if not servers.client_cores:
        return "The server and its client were not given separate cores."
    return f"The server had {plural(len(servers.cores), 'core')}, and its client another."
