"""Samples sides that run in workers. A new pair of workers gives one sample to each of the cases that it serves."""

import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.measures import COLD_START, CPU_TIME, LOAD_TIME, MEMORY
from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import Profiling, Role, Sample
from perfgate.normalize.start_up import LineCost
from perfgate.run.child_memory import ChildMemory
from perfgate.run.coverage import ProfiledModel, changing_shapes, has_random_ops, unexercised
from perfgate.run.driver import Driver
from perfgate.run.outputs import OutputComparison
from perfgate.run.pair import Pair, Runs
from perfgate.run.profiles import ProfiledRuns, divide_traces
from perfgate.run.sampler import Outcomes, Sampler, Samples, Subject
from perfgate.run.schedule import SLOW_RUN_US, VERY_SLOW_RUN_US, Plan
from perfgate.run.side import SideError, under_the_profiler
from perfgate.run.timing import first_run, steady_rounds, timed_sample
from perfgate.traces.trace import EventCapError

TIMING_S = 0.04  # For each side of a pair, at the least.
PROFILING_S = {Profiling.COUNTS: 0.01, Profiling.TIMES: 0.03}
COARSE_CLOCK_S = 0.5  # For `cpu_time`, where its clock ticks about every 10 ms.
MIN_RUN_US = 10  # Reading the clocks takes about this long, so no plan may count on quicker runs.


class _SubjectError(Exception):
    def __init__(self, subject: Subject, error: PerfgateError) -> None:
        self.subject, self.error = subject, error


class _Known:
    """What earlier pairs have shown of one subject."""

    def __init__(self, subject: Subject) -> None:
        self.input_ids: Mapping[Role, tuple[str, ...]] | None = None
        self.outputs, self.cap_hits = OutputComparison(subject.rtol), 0
        self._plan: Plan | None = None

    def keep_inputs(self, ids: Mapping[Role, tuple[str, ...]]) -> None:
        self.input_ids = ids

    def first_plan(self, plan: Plan) -> Plan:
        """Gives the first plan that it was offered, so that every pair is timed alike."""
        self._plan = self._plan or plan
        return self._plan

    def count_cap_hit(self) -> None:
        self.cap_hits += 1


class WorkerSampler(Sampler):
    """Samples subjects in shared pairs of workers. Those of one call must differ in nothing but their inputs."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.options, driver.scratch)
        self.driver, self.known, self.profiles_fit_together = driver, cache(_Known), True

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        # A kept trace must hold one case only.
        alone = [each for each in wanted if self.needs_a_fresh_process(each) or self.options.keep_traces]
        served = alone[:1] or self.rng.sample(list(wanted), len(wanted))
        try:
            with ExitStack() as stack:
                visit = _Visit(self, {subject: wanted[subject] for subject in served}, stack)
                samples = visit.samples()
        except _SubjectError as fault:
            return {fault.subject: fault.error}
        except PerfgateError as error:
            return dict.fromkeys(served, error)
        self.profiles_fit_together &= not visit.hit_the_cap
        shared_s = time.monotonic() - visit.started - sum(visit.seconds.values())
        for subject in served:
            subject.count_sample(visit.seconds[subject] + shared_s / len(served))
        return samples

    def trace_start_up(self, subject: Subject) -> Mapping[Role, list[LineCost]]:
        with ExitStack() as stack:
            sides = {role: subject.sides[role] for role in (Role.HEAD, Role.BASE) if role in subject.sides}
            pair = Pair(sides, None, self.rng, self.scratch, stack, in_turn=True)
            return {role: [LineCost(*each) for each in pair.ask(role, "trace_start_up")["costs"]] for role in sides}

    def needs_a_fresh_process(self, subject: Subject) -> bool:
        return self.options.records or any(each.needs_a_fresh_process for each in subject.measures)


class _Visit:
    """The life of one pair of workers."""

    def __init__(self, sampler: WorkerSampler, wanted: Mapping[Subject, Profiling], stack: ExitStack) -> None:
        self._sampler, self._driver, self._known, self.scratch = sampler, sampler.driver, sampler.known, sampler.scratch
        self._wanted, self._first = wanted, next(iter(wanted))
        self.seconds, self.started, self.hit_the_cap = dict.fromkeys(wanted, 0.0), time.monotonic(), False
        self._is_fresh = sampler.needs_a_fresh_process(self._first)
        server = None if self._is_fresh else self._driver.fork_server(self._first)
        measures, sides = self._first.measures, self._first.sides
        in_turn = LOAD_TIME in measures or COLD_START in measures
        self._pair, self._times_the_start = Pair(sides, server, sampler.rng, self.scratch, stack, in_turn), in_turn
        self._times_the_start |= len(sides) == 1
        spawning = {role: each.pid for role, each in self._pair.workers.items() if each.launch.may_spawn}
        self._children = ChildMemory(spawning if self._is_fresh else {})
        self._watching = self._children.watching if spawning and self._is_fresh else nullcontext
        self._warm: tuple[Subject, float] | None = None  # The subject that was fed last, and its run's microseconds.
        self._gave_outputs: set[Subject] = set()
        self._settings: dict[Role, dict[str, str]] = {}  # Some show only under the profiler.

    def samples(self) -> dict[Subject, Samples]:
        """Loads the pair, and times and profiles every subject in it."""
        wanted, pair, driver = self._wanted, self._pair, self._driver
        to_profile = [each for each, need in wanted.items() if need is not Profiling.NOTHING]
        # Profiling before timing saves a load.
        profiles_first = not self._is_fresh and self._sampler.profiles_fit_together and driver.can_stop_profiler(pair)
        folder = self.scratch.new_directory("profiles") if to_profile and profiles_first else None
        with self._watching():
            loads = pair.load(folder, watches=not self._first.taken)
        start_up_s = (time.monotonic() - self.started) / len(wanted)
        for subject in (each for each in wanted if self._known(each).input_ids is None):
            with self._serving(subject):
                self._known(subject).keep_inputs(driver.choose_inputs(pair, subject, loads))
        profiles = self._profile_together(to_profile) if folder else {}
        # A pair that is slow to start is worth timing for longer.
        seconds = max(TIMING_S, max(load["load_ns"] for load in loads.values()) / 4e9 / len(wanted))
        found = {}
        for subject in wanted:
            with self._serving(subject):
                found[subject] = self._timed(subject, seconds, start_up_s)
        if not self._first.taken:
            driver.check_first_pair(pair, self._first)
        for subject in to_profile:
            with self._serving(subject):
                found[subject] = self._with_profiles(subject, found[subject], profiles.get(subject))
        if to_locate := [found[each] for each in to_profile if wanted[each] is Profiling.TIMES or each.needs_modules]:
            driver.locate_nodes(pair, to_locate)
        return found

    @contextmanager
    def _serving(self, subject: Subject) -> Iterator[None]:
        """Charges the time and any error to one subject."""
        started = time.monotonic()
        try:
            yield
        except PerfgateError as error:
            raise _SubjectError(subject, error) from error
        self.seconds[subject] += time.monotonic() - started

    def _warm_up(self, subject: Subject, briefly: bool = False) -> tuple[float, int]:
        """Feeds the pair and runs it. Gives a warm run's microseconds, and how many runs the head made."""
        with self._pair.warming_up(), self._watching():
            self._driver.feed(self._pair, subject)
            first = self._first_run(subject)
            self._driver.check_setup(self._pair, subject)
            batches = [first, *([] if briefly else self._driver.warm_up(self._pair, first))]
        if not self._is_fresh:
            self._driver.prepare_forks(self._pair, subject)
        costs = [min(batch[role].cost_us for batch in batches) for role in subject.sides]
        self._warm = subject, max(MIN_RUN_US, float(np.mean(costs)))
        return self._warm[1], sum(len(batch[Role.HEAD].times) for batch in batches)

    def _first_run(self, subject: Subject) -> dict[Role, Runs]:
        if subject in self._gave_outputs:
            return self._pair.run_untimed(1)
        self._gave_outputs.add(subject)
        return first_run(self._pair, subject, self._known(subject).outputs, self.scratch)

    def _timed(self, subject: Subject, seconds: float, start_up_s: float) -> Samples:
        started, pair, warm = time.monotonic(), self._pair, self._warm
        run_us = warm[1] if warm and warm[0] is subject and warm[1] >= SLOW_RUN_US else self._warm_up(subject)[0]
        min_runs = max((measure.min_runs for measure in subject.measures), default=1)
        if pair.has_coarse_clocks and CPU_TIME in subject.measures:
            seconds = max(seconds, COARSE_CLOCK_S)
        plan = self._known(subject).first_plan(Plan.fit(run_us, seconds, min_runs))
        timed = steady_rounds(pair, plan, start_up_s + time.monotonic() - started, subject.patience)
        return {role: self._sample_of(subject, role, runs, plan) for role, runs in timed.items()}

    def _sample_of(self, subject: Subject, role: Role, runs: Runs, plan: Plan) -> Sample:
        pair, worker, is_alone = self._pair, self._pair.workers[role], len(self._wanted) == 1
        if np.mean(runs.items == 0) >= 0.5:
            raise SideError(
                role,
                "the run's stream gave no items, so no work was timed. If the first runs use up its input, "
                "make the input anew in `prepare`",
            )
        status = pair.ask(role, "status")
        phases = {name: ns / 1000 for name, ns in status["phases"].items()} if is_alone else {}
        peak = status["peak_bytes"] or worker.peak_bytes_on_windows() or None
        child_bytes = max(self._children.peak(role), status["ended_children_bytes"])
        others = {
            MEMORY: peak + child_bytes if peak and is_alone else None,
            LOAD_TIME: phases.get("load") if self._times_the_start else None,
            COLD_START: sum(phases.values()) if self._times_the_start and self._is_fresh else None,
        }
        inputs = (self._known(subject).input_ids or {}).get(role, ())
        sample = timed_sample(pair, role, runs, plan, others)
        return replace(sample, settings=status["settings"], inputs=inputs, phases=phases, child_bytes=child_bytes)

    def _profiled_runs(self, subject: Subject) -> ProfiledRuns:
        run_us, warm_up_runs = self._warm_up(subject, briefly=self._known(subject).cap_hits > 0)
        with under_the_profiler():
            return self._runs_after_a_warm_up(subject, run_us, warm_up_runs)

    def _runs_after_a_warm_up(self, subject: Subject, run_us: float, warm_up_runs: int) -> ProfiledRuns:
        need, is_capped = self._wanted[subject], self._known(subject).cap_hits > 0
        if not self._driver.begin_profile(self._pair) and is_capped:
            return ProfiledRuns(dict.fromkeys(subject.sides, Runs.one_unknown()), [False])
        plan = self._driver.profile_plan(run_us, PROFILING_S[need])
        is_brief = run_us >= (SLOW_RUN_US if need is Profiling.COUNTS else VERY_SLOW_RUN_US)
        if is_capped or (is_brief and not has_random_ops(self._driver.origins(subject.head).graph)):
            plan = Plan(0, 1, 1)
        return ProfiledRuns(self._pair.rounds(plan), plan.which_are_dropped, warm_up_runs)

    def _profile_together(self, subjects: list[Subject]) -> dict[Subject, dict[Role, Profile]]:
        made = []
        for subject in subjects:
            with self._serving(subject):
                made.append(self._profiled_runs(subject))
        try:
            return dict(zip(subjects, self._read(subjects[0], made), strict=True))
        except EventCapError:
            self.hit_the_cap = True
            return {}

    def _profile_apart(self, subject: Subject) -> dict[Role, Profile]:
        while (hits := self._known(subject).cap_hits) < 2:
            self._pair.load(self.scratch.new_directory("profiles"))
            try:
                return self._read(subject, [self._profiled_runs(subject)])[0]
            except EventCapError:
                self._known(subject).count_cap_hit()
                fate = "there are no op times" if hits else "one cold run a process was profiled"
                subject.warn(f"The model's runs overflow the profiler's cap on events, so {fate}.")
        return {}

    def _with_profiles(self, subject: Subject, samples: Samples, made: dict[Role, Profile] | None) -> Samples:
        """Adds profiles to samples, taking them now if none were `made`, and notes the work that did not run."""
        if not (profiles := made or self._profile_apart(subject)):
            return samples
        origins = {role: self._driver.origins(side) for role, side in subject.sides.items()}
        if not subject.taken:
            models, inputs = (
                {r: ProfiledModel(origins[r].graph, each) for r, each in profiles.items()},
                subject.findings.inputs,
            )
            subject.record(unexercised=unexercised(models[Role.HEAD], models.get(Role.BASE), inputs))
            if warning := changing_shapes(models[Role.HEAD], inputs):
                subject.warn(warning)
        named = {role: replace(profile, origin_by_name=origins[role]) for role, profile in profiles.items()}
        return {
            r: replace(each, profile=named[r], settings=each.settings | self._settings[r])
            for r, each in samples.items()
        }

    def _read(self, first: Subject, made: list[ProfiledRuns]) -> list[dict[Role, Profile]]:
        self._settings = {role: self._pair.ask(role, "status")["settings"] for role in first.sides}
        traces = {role: Path(reply["path"]) for role, reply in self._pair.ask_all("end_profile").items()}
        for role, trace in traces.items():
            self._sampler.keep(trace, first, role)
        models = {role: Path(worker.launch.spec["model"]) for role, worker in self._pair.workers.items()}
        return divide_traces(traces, made, models)
