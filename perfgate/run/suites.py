"""Samples the cases of a suite. Each new pair of workers collects it, and then enters one case after another."""

import math
import time
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.measures import CPU_TIME, MEMORY
from perfgate.normalize.sample import Profiling, Role, as_values
from perfgate.run import workers
from perfgate.run.child_memory import ChildMemory
from perfgate.run.driver import Driver
from perfgate.run.exploration import Exploration
from perfgate.run.pair import Pair, Replies, Runs, slowest_us
from perfgate.run.profiles import ProfiledRuns, divide_traces
from perfgate.run.sampler import Outcomes, Sampler, Samples, Subject
from perfgate.run.schedule import LONG_RUN_US, VERY_SLOW_RUN_US, Plan
from perfgate.run.side import ProfilerError, Side, SideError, under_the_profiler
from perfgate.run.suite_tryouts import WorkerExploration, tryout_of
from perfgate.run.timing import steady_rounds, timed_sample
from perfgate.worker.contract import Listed

LOOP_US = 200  # A quicker call is repeated within each run, so that reading the clocks adds little.
ONE_RUN = Plan(0, 1, 1)
USED_UP_RATIO, USED_UP_US = 10, 100


class Pace(NamedTuple):
    """How a case is timed. Its first pair decides that for all."""

    loops: int
    run_us: float
    plan: Plan


class _Known:
    """What earlier pairs have shown of one case."""

    def __init__(self, _subject: Subject) -> None:
        self.pace: Pace | None = None
        self.has_asked_for_calls = self.is_single_use = False

    def note_entries(self, entries: Replies) -> None:
        self.has_asked_for_calls |= all(each["asked_calls"] for each in entries.values())
        self.is_single_use |= any(each["is_single_use"] for each in entries.values())

    def keep_pace(self, pace: Pace) -> Pace:
        self.pace = pace
        return pace

    def use_once(self) -> None:
        """Gives each of its later calls a new process."""
        self.is_single_use = True


class SuiteSampler(Sampler):
    """Samples subjects that are cases of one suite, or a single program."""

    def __init__(self, driver: Driver) -> None:
        super().__init__(driver.options, driver.scratch)
        self.driver, self.known, self._collects_all = driver, cache(_Known), False
        self._files: dict[tuple[Path, str], str] = {}  # Where each case is defined, by its side's root and its name.

    def explore(self, sides: Mapping[Role, Side], traces: bool, stack: ExitStack) -> Exploration:
        return WorkerExploration(sides, traces, self.scratch, stack)

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        served = [each for each in wanted if MEMORY in each.measures][:1] or list(wanted)
        started, found, seconds = time.monotonic(), dict[Subject, Samples | PerfgateError](), dict[Subject, float]()
        at_fault, is_partial = served, any(self.files_of(served, role) for role in served[0].sides)
        try:
            with ExitStack() as stack:
                visit = _Visit(self, served, stack)
                for subject in served:
                    at_fault, entered = [subject], time.monotonic()
                    if outcome := visit.sample(subject, wanted[subject]):
                        found[subject] = outcome
                    seconds[subject] = time.monotonic() - entered
                    self.options.progress.counted(f"cases in pair {subject.taken + 1}", len(found), len(served))
                at_fault = served
                visit.finish()
        except PerfgateError as error:  # The pair is lost, and the cases that it did not reach wait for the next.
            found |= dict.fromkeys(at_fault, error)
        shared_s = time.monotonic() - started - sum(seconds.values())
        for subject in [each for each, outcome in found.items() if isinstance(outcome, PerfgateError)]:
            if isinstance(found[subject], ProfilerError):
                continue
            if (known := self.known(subject)).has_asked_for_calls and not known.is_single_use:
                known.use_once()  # It may work for no more calls than it asked for.
                del found[subject]
            elif is_partial:
                self._collects_all = True  # It may need something that another file does as it is collected.
                del found[subject]
        for subject in (each for each in seconds if each in found):
            subject.count_sample(seconds[subject] + shared_s / len(seconds))
        return found

    def note_files(self, side: Side, cases: list[Listed]) -> None:
        self._files |= {(side.root, each["name"]): each["file"] for each in cases}

    def files_of(self, subjects: list[Subject], role: Role) -> list[str] | None:
        """Lists the only files that need collecting, once they are known."""
        files = {self._files.get((side.root, side.discovered), "") for side in (each.sides[role] for each in subjects)}
        return None if "" in files or self._collects_all else sorted(files)


class _Visit:
    """The life of one pair of workers."""

    def __init__(self, sampler: SuiteSampler, served: list[Subject], stack: ExitStack) -> None:
        self._sampler, self._driver, self._first, started = sampler, sampler.driver, served[0], time.monotonic()
        self._is_fresh, self._watches = MEMORY in self._first.measures, not all(each.taken for each in served)
        server = None if self._is_fresh else self._driver.fork_server(self._first)
        self._pair = pair = Pair(self._first.sides, server, sampler.rng, sampler.scratch, stack)
        self._children = ChildMemory({role: each.pid for role, each in pair.workers.items() if self._is_fresh})
        pair.load(sampler.scratch.new_directory("profiles"), self._watches)
        wanted = {role: {"files": sampler.files_of(served, role)} for role in pair.sides}
        for role, reply in pair.ask_untimed("collect", wanted).items():
            sampler.note_files(pair.sides[role], reply["cases"])
        self._start_up_s, self._sampled = (time.monotonic() - started) / len(served), 0

    def finish(self) -> None:
        if self._watches:
            self._driver.check_first_pair(self._pair, self._first)

    def sample(self, subject: Subject, profiling: Profiling) -> Samples | SideError | None:
        """Gives the error of a case that ends by itself, and raises one that leaves the pair of no further use.

        Gives None if the case turns out to need a new process for each call.
        """
        pair, known, started = self._pair, self._sampler.known(subject), time.monotonic()
        with self._children.watching() if self._is_fresh else nullcontext(), pair.warming_up():
            entries = pair.ask_untimed("enter", {role: {"name": s.discovered} for role, s in subject.sides.items()})
            inside = [role for role in subject.sides if entries[role]["state"] == "entered"]
            if len(inside) < len(entries):
                return self._fault_in(entries | pair.ask_untimed("release", {role: {} for role in inside}), subject)
            known.note_entries(entries)
            asked_calls, is_single_use = min(each["asked_calls"] for each in entries.values()), known.is_single_use
            pace, warm_up = (Pace(1, 0, ONE_RUN), []) if is_single_use else self._warm_up(subject, entries)
        if self._watches and not self._is_fresh and not self._sampled:
            self._driver.prepare_forks(pair, subject)
        self._sampled += 1
        if is_single_use:
            with self._children.watching() if self._is_fresh else nullcontext():
                timed = pair.rounds(ONE_RUN)
        else:
            timed = steady_rounds(pair, pace.plan, self._start_up_s + time.monotonic() - started, subject.patience)
        if not subject.taken and _is_used_up(warm_up[: min(asked_calls, 2)], timed, pace.loops):
            known.use_once()
            pair.ask_untimed("release", {role: {} for role in timed})
            return None
        samples, statuses = {}, pair.ask_all("status")
        for role, runs in timed.items():
            calls = entries[role]["calls_in_one"]
            sample = timed_sample(pair, role, runs.of_each(pace.loops * calls), pace.plan, {})
            phases = {"first run": float(warm_up[0][role].times[0]) / calls} if warm_up else {}
            samples[role] = replace(sample, settings=statuses[role]["settings"], phases=phases)
        is_wanted = profiling is Profiling.TIMES or (profiling is Profiling.COUNTS and subject.needs_counts)
        if is_wanted and not is_single_use and all(each["can_profile"] for each in entries.values()):
            with under_the_profiler():
                samples = self._with_profiles(subject, samples, pace.run_us)
        return self._leave(subject, samples, statuses)

    def _warm_up(self, subject: Subject, entries: Replies) -> tuple[Pace, list[dict[Role, Runs]]]:
        pair, pace = self._pair, self._sampler.known(subject).pace
        replies = pair.ask_untimed("run", {role: {"count": 1} for role in pair.sides})
        batches = [{role: Runs.of([reply]) for role, reply in replies.items()}]
        is_long = pace.run_us >= LONG_RUN_US if pace else slowest_us(batches[0]) >= VERY_SLOW_RUN_US
        if not is_long or any(reply["compilations"] for reply in replies.values()):
            batches += self._driver.warm_up(pair, batches[0])
        if pace is None:
            run_us = max(min(batch[role].cost_us for batch in batches) for role in pair.sides)
            pace = self._sampler.known(subject).keep_pace(self._pace(subject, run_us, entries))
        self._set_loops(pace.loops)
        return pace, batches

    def _pace(self, subject: Subject, run_us: float, entries: Replies) -> Pace:
        loops = 1
        while run_us < LOOP_US / 2 and all(each["can_loop"] for each in entries.values()):
            self._set_loops(loops := math.ceil(loops * LOOP_US / max(run_us, 0.01)))
            run_us = slowest_us(self._pair.run_untimed(3))
        needs_longer = self._pair.has_coarse_clocks and CPU_TIME in subject.measures
        # A pair that is slow to start is worth timing for a little longer.
        usual_s = min(max(workers.TIMING_S, self._start_up_s / 4), 2 * workers.TIMING_S)
        seconds = workers.COARSE_CLOCK_S if needs_longer else usual_s
        min_runs = max((measure.min_runs for measure in subject.measures), default=1)
        return Pace(loops, run_us, Plan.fit(max(run_us, 1), seconds, min_runs))

    def _set_loops(self, loops: int) -> None:
        self._pair.ask_untimed("set_loops", {role: {"loops": loops} for role in self._pair.sides})

    def _with_profiles(self, subject: Subject, samples: Samples, run_us: float) -> Samples:
        pair, seconds = self._pair, workers.PROFILING_S[Profiling.TIMES]
        self._driver.begin_profile(pair)
        plan = self._driver.profile_plan(max(run_us, 1), seconds) if run_us < VERY_SLOW_RUN_US else ONE_RUN
        made = ProfiledRuns(pair.rounds(plan), plan.which_are_dropped)
        traces = {role: Path(reply["path"]) for role, reply in pair.ask_all("end_profile").items()}
        for role, trace in traces.items():
            self._sampler.keep(trace, subject, role)
        (profiles,) = divide_traces(traces, [made])
        return {role: replace(sample, profile=profiles[role]) for role, sample in samples.items()}

    def _leave(self, subject: Subject, samples: Samples, statuses: Replies) -> Samples | SideError:
        """Lets the case make its own checks and its teardown, and adds the memory that it took."""
        pair, children = self._pair, {role: self._children.peak(role) for role in samples}
        endings = pair.ask_untimed("release", {role: {} for role in samples})
        if any(each["state"] != "ran" for each in endings.values()):
            return self._fault_in(endings, subject)
        for role, sample in samples.items():
            if "peak_bytes" in endings[role]:  # A program's, which is apart from its worker's.
                peak = max(endings[role]["peak_bytes"], children[role])
            else:
                own = self._is_fresh and (statuses[role]["peak_bytes"] or pair.workers[role].peak_bytes_on_windows())
                peak = own and own + max(children[role], statuses[role]["ended_children_bytes"])
            samples[role] = replace(sample, values=sample.values | as_values({MEMORY: peak or None}))
        return samples

    def _fault_in(self, endings: Replies, subject: Subject) -> SideError:
        faults = (tryout_of(endings[role], side).fault(role) for role, side in subject.sides.items())
        return next(filter(None, faults))


def _is_used_up(asked: list[dict[Role, Runs]], timed: Mapping[Role, Runs], loops: int) -> bool:
    """Whether the first calls that a test asked for did work that later calls do not, as when they fill a cache."""
    for role, runs in timed.items() if asked else ():
        first_us, later_us = min(each[role].times[0] for each in asked), np.median(runs.times) / loops
        if first_us > max(USED_UP_RATIO * later_us, USED_UP_US):
            return True
    return False
