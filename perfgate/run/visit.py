"""One case in one session: enter, warm up, rounds, profile, leave."""

import os
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field

import numpy as np

from perfgate.measures import (
    COLD_START,
    COMPILE_TIME,
    COMPILES,
    CPU_TIME,
    FIRST_CALL,
    GRAPH_BREAKS,
    LATENCY,
    LOAD_TIME,
    MEMORY,
    MEMORY_GROWTH,
    RUN_MEMORY,
    Measure,
)
from perfgate.normalize.sample import Effort, Role, Sample, as_values
from perfgate.printed_units import fault_in, values_in
from perfgate.run import family, timing
from perfgate.run.channel import call
from perfgate.run.load.plan import LoadPlan
from perfgate.run.load.turns import Turns
from perfgate.run.load.values import count_for, tokens_of, with_first_items
from perfgate.run.outputs import OutputComparison
from perfgate.run.pair import Runs
from perfgate.run.sampler import Samples, Subject
from perfgate.run.schedule import Plan, more_warmup
from perfgate.run.session import Session
from perfgate.run.side import RefusedError, SideError
from perfgate.run.timing import ONE_CALL, ONE_RUN, Batch, Pace
from perfgate.system.cores import choose_cores
from perfgate.units import plural
from perfgate.worker.contract import CaseSpec, Workload
from perfgate.worker.serve import Requests, Status

EXTRA_SENDINGS = 3
REQUESTS_TO_SEE_GROWTH = 1000  # A leak first fills the holes in a server's heap.
BLOCK_S, BLOCK_TO_SEE_GROWTH_S = 0.05, 0.3  # Of runs whose memory is measured.
ELSEWHERE = (
    "The server's port is held by a process that it did not start, such as a container's. That process is not pinned "
    "or suspended, and its memory and processor time are not known."
)


@dataclass
class Learnt:
    """What earlier pairs have shown of one subject."""

    outputs: OutputComparison
    comparing: threading.Lock = field(default_factory=threading.Lock)
    pace: Pace | None = None
    load_plan: LoadPlan | None = None
    files: dict[Role, str] = field(default_factory=dict)  # Where each side's suite defines it.
    has_asked_for_calls: bool = False
    can_profile: bool = True
    overflows: bool = False  # Whether a whole profile of it has more events than the profiler keeps.


class Visit:
    """Takes one sample of a subject. Making it enters the case."""

    def __init__(self, session: Session, subject: Subject, learnt: Learnt, cases: Mapping[Role, CaseSpec]) -> None:
        self._session = session
        self._pair = session.pair
        self._subject = subject
        self._learnt = learnt
        self._is_brief = subject.effort is Effort.BRIEF
        self._has_coarse_clocks = any(started.has_coarse_clocks for started in session.started.values())
        self._cores = choose_cores([worker.launch.cores for worker in self._pair.workers.values()], session.rng)
        # The sides warm up on any core, except that the threads which a model's first run starts keep its cores.
        self._pair.pin(self._cores if self._pair.has_pools and not session.launch.may_spawn else [])
        self._entered = time.monotonic()
        with session.watching_memory():
            self.traits = {role: outcome.traits for role, outcome in session.enter(cases).items()}
        self._setup_s = time.monotonic() - self._entered
        learnt.has_asked_for_calls = all(traits.asked_calls for traits in self.traits.values())
        if any(traits.is_single_use for traits in self.traits.values()):
            learnt.pace = ONE_CALL

    def warm_up(self, is_minimal: bool = False, start_up_s: float = 0.0) -> list[Batch]:
        """Makes the untimed runs, which show the case's pace, and then pins the sides to the same cores."""
        session = self._session
        learnt = self._learnt
        self._seconds = self._seconds_to_time(start_up_s)
        with session.watching_memory():
            warm = [] if learnt.pace is ONE_CALL else [self._first_run()]
            if warm and not is_minimal and not session.launch.is_perfgates:
                warm = timing.settle(self._pair, warm[0], learnt.pace)
                can_loop = all(traits.can_loop for traits in self.traits.values())
                pace = learnt.pace = learnt.pace or timing.find_pace(self._pair, warm, can_loop)
                done = len(warm) - 1 if pace.loops == 1 else 0
                count = more_warmup(pace.run_us, self._seconds)
                if self._subject.effort is Effort.PATIENT and session.launch.may_spawn:
                    count = max(count, int(timing.PATIENT_US / max(pace.run_us, timing.LOOP_US)))
                if (count := count - done) > 0:
                    warm.append(self._pair.run_untimed(count, pace.loops))
        if not session.launch.load:
            self._pair.pin(self._cores)  # Some pools start only with the first run.
        return warm

    def _first_run(self) -> Batch:
        """Makes one run of each side, whose outputs are compared in a subject's first two pairs."""
        comparison = self._learnt.outputs
        is_wanted = self._subject.needs_outputs or not self._session.launch.is_suite
        has_outputs = is_wanted and Role.BASE in self._pair.workers
        is_due = has_outputs and not self._session.purpose.profile_folder and comparison.pairs_seen < 2
        if not (is_due and self._learnt.comparing.acquire(blocking=False)):  # Another lane may be doing it.
            return self._pair.run_untimed(1)
        try:
            folders = {role: str(self._session.scratch.new_directory("outputs")) for role in self._pair.workers}
            is_strict = self._subject.needs_outputs
            requests = {role: call(Requests.save_outputs, folder, is_strict) for role, folder in folders.items()}
            first = self._pair.ask_each(requests, computes=True)
            comparison.add({role: ran.outputs for role, ran in first.items()})
        finally:
            self._learnt.comparing.release()
        self._subject.record(outputs=comparison.found)
        return first

    def measure(self, start_up_s: float, is_alone: bool) -> Samples:
        """Warms up and times the case. `start_up_s` is its share of the time that the session took to start."""
        warm = self.warm_up(start_up_s=start_up_s)
        overhead_s = start_up_s + time.monotonic() - self._entered
        samples = self._under_load(overhead_s) if self._session.launch.load else self._timed(overhead_s)
        statuses = self._pair.ask_all(call(Requests.status))
        held = sum((status.peak_bytes or 0) + status.ended_children_bytes for status in statuses.values())
        self._subject.peak_bytes = max(self._subject.peak_bytes, held)
        for role, sample in samples.items():
            first_us = warm[0][role].timings[0].own / 1000 / self.traits[role].calls_in_one if warm else None
            sample.is_forked = self.traits[role].is_forked
            if warm and not warm[0][role].has_compiled and len({ran.imported for ran in warm[0].values()}) == 1:
                sample.values |= as_values({FIRST_CALL: first_us})
            self._add_its_process(sample, role, statuses[role], first_us, is_alone)
        self._add_allocations(samples)
        return samples

    def _add_allocations(self, samples: Samples) -> None:
        """Measures the memory of runs if a budget needs it, and in the first pair finds the lines behind it."""
        pace = self._learnt.pace
        is_in_the_worker = not (self._session.servers or any(each.runs_in_children for each in self.traits.values()))
        is_wanted = {MEMORY, RUN_MEMORY, MEMORY_GROWTH} & {*self._subject.measures}
        if not (is_wanted and is_in_the_worker and pace and pace is not ONE_CALL):
            return
        block_s = BLOCK_TO_SEE_GROWTH_S if MEMORY_GROWTH in self._subject.measures else BLOCK_S
        request = call(Workload.allocations, block_s, not self._subject.taken)
        for role, found in self._pair.ask_all(request, computes=True).items():
            if found:
                samples[role].values |= as_values({RUN_MEMORY: found.peak, MEMORY_GROWTH: max(0, found.growth)})
                samples[role].lines = {RUN_MEMORY: found.peak_line, MEMORY_GROWTH: found.growth_line}

    def leave(self, samples: Samples) -> Samples:
        """Leaves the case, and adds what is known only then: a program's memory, or a value that it returned."""
        for role, outcome in self._session.leave().items():
            if (unit := self.traits[role].unit) is not None and outcome.value is not None:
                if fault := fault_in(outcome.value, unit):
                    raise RefusedError(role, fault)
                returned = as_values(values_in(outcome.value, unit))
                samples[role] = Sample({LATENCY: samples[role].values[LATENCY]} | returned)
            if self.traits[role].runs_in_children:
                children = self._session.peak_of_children(role)
                peak = None if children is None else max(outcome.peak_bytes or 0, children)
                samples[role].values |= as_values({MEMORY: peak or None})
        return samples

    def _timed(self, overhead_s: float) -> Samples:
        subject = self._subject
        pace = self._learnt.pace or ONE_CALL
        plan = ONE_RUN if pace is ONE_CALL else Plan.fit(pace.run_us, self._seconds, subject.min_runs)
        with self._session.watching_memory() if pace is ONE_CALL else nullcontext():
            timed = timing.steady_rounds(self._pair, plan, pace.loops, overhead_s, subject.patience, self._is_brief)
        runs = {role: Runs.of(timed[role], pace.loops * self.traits[role].calls_in_one) for role in timed}
        return {role: self._sample_of(role, runs[role], plan) for role in runs}

    def _seconds_to_time(self, start_up_s: float) -> float:
        """Chooses how long each side runs. A pair that is slow to start is worth timing for longer."""
        seconds = max(timing.BRIEF_S if self._is_brief else timing.TIMING_S, (start_up_s + self._setup_s) / 8)
        if self._session.launch.is_suite:
            seconds = min(seconds, 2 * timing.TIMING_S)
        if self._has_coarse_clocks and CPU_TIME in self._subject.measures:
            seconds = max(seconds, timing.COARSE_CLOCK_S)
        return seconds

    def _sample_of(self, role: Role, runs: Runs, plan: Plan) -> Sample:
        if np.mean(runs.items == 0) >= 0.5:
            fix = "If the first runs use up its input, make it anew for each run (a Python benchmark has `prepare`)"
            raise SideError(role, f"the run's stream gave no items, so no work was timed. {fix}")
        return Sample(
            timing.values_of(runs, plan, self._has_coarse_clocks),
            threads=round(float(np.median(runs.threads))),
            cores=self._pair.workers[role].launch.cores or os.cpu_count() or 1,
            waited_share=float(runs.waits.sum() / (runs.waits.sum() + runs.times.sum())),
            doubt=timing.doubt_of(runs),
        )

    def _under_load(self, overhead_s: float) -> Samples:
        session = self._session
        turns = Turns(session)
        load = turns.load
        # Each request of a list needs enough sendings of its own.
        least = (self._subject.min_runs + EXTRA_SENDINGS) * len(load.labels) or self._subject.min_runs
        least = max(least, REQUESTS_TO_SEE_GROWTH * (MEMORY_GROWTH in self._subject.measures))
        with session.watching_memory():
            plan = self._learnt.load_plan = turns.warm_up(self._learnt.load_plan, overhead_s, least)
        is_about_memory = {MEMORY, MEMORY_GROWTH} & {*self._subject.measures}
        traffic = turns.timed_once_full(plan) if is_about_memory else turns.timed(plan)
        if session.servers and not self._subject.taken:
            self._subject.record(notes=[*self._subject.findings.notes, _cores_note(session)])
        count = count_for(list(traffic.values()))
        inputs = ("tokens",) if count is tokens_of and not load.items else ()  # Older recordings counted events.
        values = with_first_items({role: side.values(count, load.items, load.labels) for role, side in traffic.items()})
        return {
            role: Sample(values[role], inputs=inputs, blind_spot=side.blind_spot if session.servers else "")
            for role, side in traffic.items()
        }

    def _add_its_process(
        self, sample: Sample, role: Role, status: Status, first_us: float | None, is_alone: bool
    ) -> None:
        """Adds what is known of a side's whole process: its runtime, its memory and its start."""
        session = self._session
        has_its_own_start = is_alone and not session.launch.is_suite
        phases = {name: ns / 1000 for name, ns in status.phases.items()} if has_its_own_start else {}
        if session.servers:
            phases = {"load": session.servers[role].ready_us}
        if first_us is not None:
            phases.setdefault("first run", first_us)
        children = session.peak_of_children(role)
        if children is not None and not session.servers:
            children = max(children, status.ended_children_bytes)
        found: dict[Measure, float | None] = {}
        if is_alone and children is not None and not self.traits[role].runs_in_children:
            own = self._own_peak(role, status)
            found[MEMORY] = own and own + children
        if has_its_own_start and (session.purpose.times_the_start or (len(session.sides) == 1 and not session.servers)):
            found[LOAD_TIME] = phases["load"]
            found[COLD_START] = sum(phases.values()) if session.purpose.is_fresh else None
        if (compiled := status.compiled) and not (session.servers or self.traits[role].runs_in_children):
            sample.compiler_events = compiled.events
            if session.purpose.is_fresh:
                found |= {COMPILES: compiled.graphs, GRAPH_BREAKS: compiled.graph_breaks}
                found[COMPILE_TIME] = compiled.microseconds if session.purpose.has_empty_caches else None
        sample.values |= as_values(found)
        for measure in self._unknown_measures(role):
            sample.values.pop(measure, None)
        sample.runtime = session.started[role].runtime
        sample.settings = status.settings
        sample.phases = phases
        sample.child_bytes = children or 0

    def _own_peak(self, role: Role, status: Status) -> int | None:
        if server := self._session.servers.get(role):
            return family.own_peak(server.family.process.pid)
        # On Windows, a virtual environment's python.exe only starts the interpreter.
        members = self._pair.workers[role].family.members()[:2]
        return status.peak_bytes or max(filter(None, map(family.own_peak, members)), default=None)

    def _unknown_measures(self, role: Role) -> set[Measure]:
        """Names the measures whose values would leave out part of the work."""
        if server := self._session.servers.get(role):
            server.raise_if_dead(0)
            if server.port in server.family.listening_ports():
                return set()
            self._subject.warn(ELSEWHERE)
            return {MEMORY, MEMORY_GROWTH, CPU_TIME}
        if family.HAS_PROC:
            return set()
        # Then a worker sees only the children that have ended, and on Windows none.
        is_windows = sys.platform == "win32"
        has_children = len(self._pair.workers[role].family.descendants()) > is_windows
        return {CPU_TIME} if has_children or (is_windows and self.traits[role].runs_in_children) else set()


def _cores_note(session: Session) -> str:
    if not session.client_cores:
        return "The server and its client were not given separate cores."
    return f"The server had {plural(len(session.server_cores), 'core')}, and its client another."
