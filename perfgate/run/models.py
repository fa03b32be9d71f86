"""Samples models. A new pair of workers gives one sample to each of the cases that it serves."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.measures import FIRST_ITEM, LOAD_TIME, MEMORY, PER_ITEM, THROUGHPUT, Measure
from perfgate.normalize.onnx_origins import NodeOrigins
from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import Profiling, Role, Sample, as_values, values_of_runs
from perfgate.options import RunOptions
from perfgate.run.coverage import ProfiledModel, changing_shapes, has_random_ops, unexercised
from perfgate.run.forks import ForkServer, fork_server_for, python_fork_server
from perfgate.run.inputs.common import CommonFeed, Loaded
from perfgate.run.inputs.feed import Feed
from perfgate.run.optimised import trace_origins
from perfgate.run.outputs import Saved, differences, discard, with_randomness
from perfgate.run.pair import Pair, Replies, Runs
from perfgate.run.profiles import ProfiledRuns, read_profiles
from perfgate.run.python_checks import check_files_read
from perfgate.run.sampler import Outcomes, Sampler, Samples, Subject
from perfgate.run.schedule import ROBUST_ROUNDS, SLOW_RUN_US, VERY_SLOW_RUN_US, Plan, is_steady
from perfgate.stats.arrays import Floats
from perfgate.system.scratch import Scratch
from perfgate.traces.trace import EventCapError

TIMING_S = 0.04  # For each side of a pair, at the least.
PROFILING_S = {Profiling.COUNTS: 0.01, Profiling.TIMES: 0.03}
MOST_PROFILED_RUNS = 100
MOST_EXTENSIONS = 3


@dataclass
class _Known:
    """What a subject's earlier pairs have shown."""

    feeds: dict[Role, Feed] = field(default_factory=dict)
    timing_plan: Plan | None = None
    cap_hits: int = 0
    base_outputs: list[Saved] | None = None  # Of the first pair, until the second has been compared with them.


class _SubjectError(Exception):
    def __init__(self, subject: Subject, error: PerfgateError) -> None:
        self.subject, self.error = subject, error


class ModelSampler(Sampler):
    """Its subjects must differ in nothing but their inputs."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self.origins: dict[Role, NodeOrigins] = {}
        self.known: dict[Subject, _Known] = {}
        self.profiles_fit_together = True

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
        shared_s = time.monotonic() - visit.started - sum(visit.seconds.values())
        for subject in served:
            subject.taken += 1
            subject.seconds += visit.seconds[subject] + shared_s / len(served)
        return samples

    def needs_a_fresh_process(self, subject: Subject) -> bool:
        return self.options.records or any(each.needs_a_fresh_process for each in subject.head.case.measures)


class _Visit:
    """The life of one pair of workers."""

    def __init__(self, sampler: ModelSampler, wanted: Mapping[Subject, Profiling], stack: ExitStack) -> None:
        self.sampler, self.wanted, self.scratch = sampler, wanted, sampler.scratch
        self.known = {subject: sampler.known.setdefault(subject, _Known()) for subject in wanted}
        self.seconds, self.started = dict.fromkeys(wanted, 0.0), time.monotonic()
        self.start_up_s = 0.0
        self.first = first = next(iter(wanted))
        self.is_fresh = sampler.needs_a_fresh_process(first)
        self.pair = Pair(first.sides, self._server(), sampler.rng, self.scratch, stack)
        self.warm: tuple[Subject, float] | None = None  # The subject that was fed last, and its run's microseconds.
        self.warm_up_runs = 0
        self.has_outputs: set[Subject] = set()
        self.settings: dict[Role, dict[str, str]] = {}  # Some show only under the profiler.

    def _server(self) -> ForkServer | None:
        sides, modules = self.first.sides.values(), self.first.shared_modules
        if self.is_fresh:
            return None
        if self.first.head.case.benchmark.python:  # Its first pair shows which libraries it imports.
            return None if modules is None else python_fork_server(sides, modules, self.scratch)
        return fork_server_for(sides, self.scratch)

    def samples(self) -> dict[Subject, Samples]:
        to_profile = [each for each, need in self.wanted.items() if need is not Profiling.NOTHING]
        folder = self.scratch.new_directory("profiles") if to_profile and self._can_profile_first() else None
        is_timed = folder is None and any(each is LOAD_TIME for each in self.first.head.case.measures)
        watches = self.pair.is_python and not self.first.taken
        loads = self.pair.load(folder, alone=is_timed, watches=watches)
        self.start_up_s = time.monotonic() - self.started
        for subject in (each for each, known in self.known.items() if not known.feeds):
            with self._serving(subject):
                self._choose_feeds(subject, loads)
        profiles = self._profile_together(to_profile) if folder else {}
        # A pair that is dear to start is worth timing for longer.
        seconds = max(TIMING_S, max(load["load_ns"] for load in loads.values()) / 4e9 / len(self.wanted))
        found = {}
        for subject in self.wanted:
            with self._serving(subject):
                found[subject] = self._timed(subject, seconds, loads if is_timed or len(loads) == 1 else {})
        if watches:
            self._check_files_read()
        for subject in to_profile:
            with self._serving(subject):
                self._attach(subject, profiles.get(subject) or self._profile_apart(subject), found[subject])
        if to_place := [
            each for each in to_profile if self.wanted[each] is Profiling.TIMES or each.head.case.has_modules
        ]:
            trace_origins(self.pair, self.first.sides, self.sampler.origins, [found[e] for e in to_place], self.scratch)
        return found

    def _check_files_read(self) -> None:
        check_files_read(self.first.sides, {role: each["files"] for role, each in self.pair.ask_all("uses").items()})

    def _share_its_libraries(self) -> None:
        """Starts the server of the later pairs, to import while this one is measured."""
        uses = self.pair.ask_all("uses")
        everywhere = set.intersection(*(set(each["modules"]) for each in uses.values()))
        self.first.shared_modules = [name for name in uses[Role.HEAD]["modules"] if name in everywhere]
        self._server()

    def _can_profile_first(self) -> bool:
        """That saves a load. A thread pool would go on keeping statistics, which slows it."""
        runtimes = (side.case.benchmark.model_runtime for side in self.first.sides.values())
        is_plain = all(each.runs_plainly_after_a_profile for each in runtimes) and (
            self.pair.is_python or not self.pair.has_pools
        )
        return is_plain and not self.is_fresh and self.sampler.profiles_fit_together

    @contextmanager
    def _serving(self, subject: Subject) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        except PerfgateError as error:
            raise _SubjectError(subject, error) from error
        self.seconds[subject] += time.monotonic() - started

    def _choose_feeds(self, subject: Subject, loads: Replies) -> None:
        if self.pair.is_python:
            self.known[subject].feeds = dict.fromkeys(subject.sides, Feed({}, []))
            return
        self.pair.thaw()
        loaded = {r: Loaded(self.pair.workers[r], side, loads[r]["inputs"]) for r, side in subject.sides.items()}
        common = CommonFeed(loaded, self.sampler.options.seed or 0, self.scratch)
        self.known[subject].feeds = common.feeds
        common.describe(subject.findings)

    def _warm_up(self, subject: Subject, briefly: bool = False) -> float:
        # The first pair gives both sides' outputs, and the second shows whether the base agrees with itself.
        wants_outputs = subject.taken < 2 and Role.BASE in subject.sides and subject not in self.has_outputs
        folder = self.scratch.new_directory("outputs") if wants_outputs else None
        runs = self.pair.warm_up(self.known[subject].feeds, briefly, folder)
        if self.pair.is_python and subject.shared_modules is None:
            self._share_its_libraries()
        if folder:
            self.has_outputs.add(subject)
            self._compare_outputs(subject)
        self.warm = subject, max(1.0, float(np.mean([each.times.min() for each in runs.values()])))
        self.warm_up_runs = len(runs[Role.HEAD].times)
        return self.warm[1]

    def _compare_outputs(self, subject: Subject) -> None:
        known, findings, saved = self.known[subject], subject.findings, self.pair.outputs
        if not subject.taken:
            budget = subject.head.case.benchmark.budgets.outputs
            findings.outputs = differences(saved[Role.HEAD], saved[Role.BASE], (budget and budget.rtol) or 0.0)
            known.base_outputs = saved.pop(Role.BASE)
        elif known.base_outputs is not None:
            findings.outputs = with_randomness(findings.outputs, known.base_outputs, saved[Role.BASE])
            discard(known.base_outputs)
            known.base_outputs = None
        for each in saved.values():
            discard(each)

    def _timed(self, subject: Subject, seconds: float, lone_loads: Replies) -> Samples:
        known, measures = self.known[subject], subject.head.case.measures
        started = time.monotonic()
        is_warm = self.warm and self.warm[0] is subject and self.warm[1] >= SLOW_RUN_US
        run_us = self.warm[1] if self.warm and is_warm else self._warm_up(subject)
        least = max((measure.least_runs for measure in measures), default=1)
        plan = known.timing_plan = known.timing_plan or Plan.fit(run_us, seconds, least)
        samples, overhead_s = {}, self.start_up_s / len(self.wanted) + time.monotonic() - started
        for role, runs in self._steady_rounds(plan, overhead_s, subject.patience).items():
            status = self.pair.ask(role, "status")
            peak = status["peak_bytes"] or self.pair.workers[role].peak_bytes_on_windows()
            load_us = lone_loads[role]["load_ns"] / 1000 if lone_loads else None
            others = as_values({LOAD_TIME: load_us, MEMORY: peak if len(self.wanted) == 1 else None})
            others |= _of_a_stream(runs, plan)
            samples[role] = Sample(
                values_of_runs(_blocks(runs.times, plan)) | others,
                runtime=self.pair.runtimes[role],
                settings=status["settings"],
                inputs=known.feeds[role].ids,
                threads=subject.sides[role].case.benchmark.threads or os.cpu_count() or 1,
                waited_share=float(runs.waits.sum() / (runs.waits.sum() + runs.times.sum())),
            )
        return samples

    def _steady_rounds(self, plan: Plan, overhead_s: float, patience: float) -> dict[Role, Runs]:
        """A disturbed pair runs on, for as long as that is cheaper than starting another."""
        started, runs = time.monotonic(), self.pair.rounds(plan)
        others = [role for role in runs if role not in (Role.HEAD, Role.ANCHOR)]
        for _ in range(MOST_EXTENSIONS if others else 0):
            head, *rest = (np.median(_blocks(runs[role].times, plan), axis=1) for role in (Role.HEAD, *others))
            is_long = len(head) >= ROBUST_ROUNDS and time.monotonic() - started > overhead_s * patience
            if is_long or all(is_steady(head, each, patience) for each in rest):
                break
            runs = {role: runs[role].then(more) for role, more in self.pair.rounds(plan).items()}
        return runs

    def _profiled_runs(self, subject: Subject) -> ProfiledRuns:
        need, is_capped = self.wanted[subject], self.known[subject].cap_hits > 0
        run_us = self._warm_up(subject, briefly=is_capped)
        if self.pair.is_python:
            self.pair.ask_all("begin_profile")
        elif is_capped:
            return ProfiledRuns(dict.fromkeys(subject.sides, Runs(*np.zeros((5, 1)))), [False])
        plan = Plan.fit(run_us, PROFILING_S[need], most_runs=MOST_PROFILED_RUNS)
        # It takes two runs to see whether shapes vary.
        is_brief = run_us >= (SLOW_RUN_US if need is Profiling.COUNTS else VERY_SLOW_RUN_US)
        if is_capped or (is_brief and not has_random_ops(subject.head.graph)):
            plan = Plan(0, 1, 1)
        dropped = ([True] * plan.dropped + [False] * plan.timed) * plan.rounds
        return ProfiledRuns(self.pair.rounds(plan), dropped, self.warm_up_runs)

    def _profile_together(self, subjects: list[Subject]) -> dict[Subject, dict[Role, Profile]]:
        made = []
        for subject in subjects:
            with self._serving(subject):
                made.append(self._profiled_runs(subject))
        try:
            return dict(zip(subjects, self._read(subjects[0], made), strict=True))
        except EventCapError:
            self.sampler.profiles_fit_together = False
            return {}

    def _profile_apart(self, subject: Subject) -> dict[Role, Profile]:
        known = self.known[subject]
        while known.cap_hits < 2:
            self.pair.load(self.scratch.new_directory("profiles"))
            try:
                return self._read(subject, [self._profiled_runs(subject)])[0]
            except EventCapError:
                known.cap_hits += 1
                fate = "one cold run a process was profiled" if known.cap_hits == 1 else "there are no op times"
                subject.findings.warnings.append(f"The model's runs overflow the profiler's cap on events, so {fate}.")
        return {}

    def _read(self, first: Subject, made: list[ProfiledRuns]) -> list[dict[Role, Profile]]:
        self.settings = {role: self.pair.ask(role, "status")["settings"] for role in first.sides}
        traces = self.pair.end_profile()
        for role, trace in traces.items():
            self.sampler.keep(trace, first, role)
        return read_profiles(traces, made)

    def _attach(self, subject: Subject, profiles: Mapping[Role, Profile], samples: Samples) -> None:
        for role, profile in profiles.items():
            if role not in self.sampler.origins:
                self.sampler.origins[role] = NodeOrigins(subject.sides[role].graph)
            samples[role].profile, profile.origin_by_name = profile, self.sampler.origins[role]
            samples[role].settings |= self.settings[role]
        if profiles and not subject.taken:
            findings = subject.findings
            models = {role: ProfiledModel(subject.sides[role].graph, profile) for role, profile in profiles.items()}
            findings.unexercised = unexercised(models[Role.HEAD], models.get(Role.BASE), findings.inputs)
            if warning := changing_shapes(models[Role.HEAD], findings.inputs):
                findings.warnings.append(warning)


def _blocks(values: Floats, plan: Plan) -> Floats:
    """A row of timed runs for each round."""
    return values.reshape(-1, plan.block)[:, plan.dropped :]


def _of_a_stream(runs: Runs, plan: Plan) -> dict[Measure, Floats]:
    """Only those that every run gives."""
    with np.errstate(divide="ignore", invalid="ignore"):
        per_item = np.where(runs.items > 1, (runs.to_last_item - runs.to_first_item) / (runs.items - 1), np.nan)
    found = {FIRST_ITEM: runs.to_first_item, PER_ITEM: per_item, THROUGHPUT: runs.items / runs.times * 1e6}
    by_round = {measure: np.median(_blocks(values, plan), axis=1) for measure, values in found.items()}
    return {measure: values for measure, values in by_round.items() if np.isfinite(values).all()}
