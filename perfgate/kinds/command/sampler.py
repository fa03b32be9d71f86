"""Probes the sides' commands, and samples them one at a time, in balanced random order."""

import hashlib
import re
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from perfgate.errors import PerfgateError, attempt
from perfgate.kinds.command.launch import (
    CommandLaunch,
    Results,
    is_google_benchmark,
    named_results_in,
    output_of,
    results_unless_a_trace,
)
from perfgate.measures import LATENCY, THROUGHPUT
from perfgate.normalize.sample import Profiling, Role, Sample, as_values
from perfgate.normalize.trace_sets import files_in
from perfgate.options import RunOptions
from perfgate.run import sampler
from perfgate.run.probe import Probe, ReportedError, Tryout
from perfgate.run.recorded import read_one_sample
from perfgate.run.sampler import Outcomes, Sampler, Samples, Subject, UsageCheck
from perfgate.run.schedule import turn_orders
from perfgate.run.side import RefusedError, Side, SideError, UnequalSidesError, raise_for
from perfgate.run.usage import Usage
from perfgate.system.scratch import Scratch
from perfgate.traces.named_results import GOOGLE, NamedResult
from perfgate.units import plural
from perfgate.worker.contract import Entry, Listing, Outcome
from perfgate.worker.usage import LOG_VARIABLE, PROBE_VARIABLE, UsageLog

TURN_S = 0.02  # Google Benchmark's least time for a case.
ROUNDS = 4  # For one of its cases.
QUICK_START_S = 0.1  # A program that starts more slowly runs all of its cases in one process.
STALE_AFTER = 3  # Runs that give the same bytes.
LISTING_S = 0.001  # Google Benchmark's least time for a case. Every version takes seconds with no unit.
# These parts of its names only say how long a case runs.
ITERATIONS = re.compile(r"/(iterations|repeats|min_time|min_warmup_time):[\d.]+")


class Turn(NamedTuple):
    """What one run of a command gave: named results, or else the sample of its traces."""

    results: Results | None
    sample: Sample | None
    trace_count: int
    elapsed_us: float


class CommandProbe(Probe):
    """Probes a command with one run, which lists its named results and tries them all."""

    def __init__(self, side: Side, scratch: Scratch) -> None:
        self._side = side
        self._scratch = scratch
        self._log = scratch.new_path("usage")
        self._results: Results | None = None

    def list_cases(self) -> Listing | None:
        launch = self._side.launched_as(CommandLaunch)
        # A native program logs nothing, so its name and the files that its arguments may name are logged here.
        program, *arguments = launch.words
        log = UsageLog(self._log)
        log.add("started", program)
        log.add("read", program, *(str(self._side.root / word.rpartition("=")[2]) for word in arguments))
        variables = {LOG_VARIABLE: str(self._log), PROBE_VARIABLE: "1"}
        with output_of(self._side, launch.options_for((), LISTING_S), variables, self._scratch) as output:
            self._results = results_unless_a_trace(output, launch)
        if self._results is None:
            return None
        units = {name: result.units for name, result in self._results.items()}
        return Listing({name: Entry((), signature=ITERATIONS.sub("", name), units=units[name]) for name in units})

    def try_case(self, side: Side, saves_outputs: bool) -> Tryout:
        if not side.discovered:
            return Tryout()
        result = result_of(side, self._results)
        return Tryout(units=result.units, namesakes=result.namesakes)

    def close(self, error: BaseException | None = None) -> Usage:
        return Usage.of_logs([self._log])


def result_of(side: Side, results: Results | None) -> NamedResult:
    """Finds a side's case among the results of a run. Raises SideError if it has no value there."""
    if not results:
        what = side.launched_as(CommandLaunch).described
        raise SideError(side.role, f"{what} gave no named results. Have both sides print the same format")
    if side.discovered not in results:
        raise_for(Outcome("absent"), side)
    result = results[side.discovered]
    if result.problem is not None and result.is_error:
        # Google Benchmark also reports an error for a case that the machine cannot run.
        raise (ReportedError if result.source == GOOGLE else RefusedError)(side.role, result.problem)
    if result.problem is not None:
        raise_for(Outcome("skipped", result.problem), side)
    return result


class CommandSampler(Sampler):
    """One run gives a sample to every case. Google Benchmark's sides take short turns on one case instead."""

    def __init__(self, options: RunOptions, scratch: Scratch, check_usage: UsageCheck) -> None:
        super().__init__(options, scratch, check_usage)
        self._orders: dict[Subject, list[list[Role]]] = {}
        self._trace_counts: dict[Subject, int] = {}  # How many one run of the head writes.
        self._latest_outputs = deque[bytes](maxlen=STALE_AFTER)
        self._takes_turns: bool | None = None

    def probe(self, side: Side) -> CommandProbe:
        return CommandProbe(side, self.scratch)

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        subjects = list(wanted)
        first = subjects[0]
        if self._takes_turns is None:
            self._takes_turns = self._starts_quickly(first)
        groups = [subjects] if first.head.discovered and not self._takes_turns else [[subject] for subject in subjects]
        found: Outcomes = {}
        for group in groups:
            started = sampler.clock()
            try:
                turns = self._take_turns(group, ROUNDS if self._takes_turns else 1)
                found |= {subject: attempt(SideError, _samples, subject, turns) for subject in group}
            except PerfgateError as error:
                found |= dict.fromkeys(group, error)
            for subject in group:
                subject.count_sample((sampler.clock() - started) / len(group))
            self.options.progress.went_on(f"pair {group[0].taken}: case {len(found)} of {len(subjects)}")
        return found

    def _starts_quickly(self, subject: Subject) -> bool:
        if not all(is_google_benchmark(side.launched_as(CommandLaunch).words) for side in subject.sides.values()):
            return False
        started = time.monotonic()
        # This finds no case, so that only its start takes time.
        with suppress(PerfgateError), output_of(subject.head, ["--benchmark_filter=^$"], {}, self.scratch):
            pass
        return time.monotonic() - started < QUICK_START_S

    def _take_turns(self, group: Sequence[Subject], rounds: int) -> dict[Role, list[Turn]]:
        first = group[0]
        logs = {role: self.scratch.new_path("usage") for role in first.sides}
        turns: dict[Role, list[Turn]] = {role: [] for role in first.sides}
        for _ in range(rounds):
            self._orders[first] = self._orders.get(first) or turn_orders(list(first.sides), 2, self.rng)
            for role in self._orders[first].pop():
                turns[role].append(self._run(group, role, logs[role]))
        self.check_loaded(first.sides, {role: Usage.of_logs([log]) for role, log in logs.items()})
        usual = self._trace_counts.setdefault(first, turns[Role.HEAD][0].trace_count)
        for role in (role for role in turns if turns[role][0].trace_count != usual):
            traces = plural(turns[role][0].trace_count, "trace")
            fix = "Have it remove the traces of earlier runs, or make each model a benchmark of its own"
            raise UnequalSidesError(role, f"the command wrote {traces}, and the head's first run {usual}. {fix}")
        return turns

    def _run(self, group: Sequence[Subject], role: Role, log: Path) -> Turn:
        side = group[0].sides[role]
        launch = side.launched_as(CommandLaunch)
        options = launch.options_for([subject.sides[role].discovered for subject in group], TURN_S)
        started = time.monotonic()
        with output_of(side, options, {LOG_VARIABLE: str(log)}, self.scratch) as output:
            elapsed_us = (time.monotonic() - started) * 1e6
            if launch.deploy:
                self._refuse_a_stale_result(output.path, launch)
            if side.discovered:
                return Turn(named_results_in(output, launch), None, 0, elapsed_us)
            self.keep(output.path, group[0], role)
            name = f"the trace of {launch.described}"
            return Turn(None, *read_one_sample(files_in(output.path), launch.part, launch.models, name), elapsed_us)

    def _refuse_a_stale_result(self, output: Path, launch: CommandLaunch) -> None:
        """A script that loses its device may go on to fetch the result of an earlier run."""
        self._latest_outputs.append(hashlib.sha256(b"".join(map(Path.read_bytes, files_in(output)))).digest())
        if self._latest_outputs.count(self._latest_outputs[0]) == STALE_AFTER:
            same = f"{launch.described} gave the very same result {STALE_AFTER} times, so that is not of these runs"
            raise SideError(Role.HEAD, f"{same}. Check the connection to the device")


def _samples(subject: Subject, turns: Mapping[Role, Sequence[Turn]]) -> Samples:
    return {role: _sample(side, turns[role]).slowed(side.slowdown) for role, side in subject.sides.items()}


def _sample(side: Side, turns: Sequence[Turn]) -> Sample:
    if turns[0].sample:
        return turns[0].sample
    rounds = [result_of(side, turn.results) for turn in turns]
    given = (measure for measure in rounds[0].values if all(measure in result.values for result in rounds))
    values = {measure: np.array([np.median(result.values[measure]) for result in rounds]) for measure in given}
    # Every sample has a latency, even where it is not judged.
    elapsed = 1e6 / values[THROUGHPUT] if THROUGHPUT in values else np.array([turn.elapsed_us for turn in turns])
    values = as_values({LATENCY: elapsed} | values)
    return Sample(values, interleaved=len(rounds) > 1, source=rounds[0].source, rounding=rounds[0].rounding)
