"""Lists and samples the cases of a command that prints named results."""

import re
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.kinds.command.launch import CommandLaunch, Runner, is_google_benchmark
from perfgate.measures import LATENCY, THROUGHPUT
from perfgate.normalize.sample import Profiling, Role, Sample, as_values
from perfgate.normalize.trace_sets import files_in
from perfgate.options import RunOptions
from perfgate.run.exploration import Entry, Exploration, Listing, Tryout
from perfgate.run.sampler import Outcomes, Sampler, Samples, Subject
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Side, SideError
from perfgate.system.scratch import Scratch
from perfgate.traces.named_results import NamedResult, read_named_results

Results = Mapping[str, NamedResult]

# Google Benchmark's least time for a case. Every version takes a number of seconds with no unit.
TURN_S, LISTING_S = 0.02, 0.001
ROUNDS = 4
QUICK_START_S = 0.1  # A program that starts more slowly runs all of its cases in one process.
LONGEST_FILTER = 20_000


class _Printed(Exploration):
    """The results of one run of each side, which also serves as every case's tryout."""

    def __init__(self, results: Mapping[Role, Results], base_fault: SideError | None) -> None:
        super().__init__({role: _listing(each) for role, each in results.items()}, base_fault)
        self._results = results

    def try_case(self, names: Mapping[Role, str]) -> Mapping[Role, Tryout]:
        found = {role: _tryout(self._results[role].get(name)) for role, name in names.items()}
        # Programs also report an error for a case that the machine cannot run. One that the base has too is that.
        if found[Role.HEAD].state == "failed" and (Role.BASE not in found or found[Role.BASE].state != "ran"):
            return {role: each._replace(state="skipped") for role, each in found.items()}
        if all(each.state == "ran" for each in found.values()) and Role.BASE in found:
            now, was = (self._results[role][names[role]].counted for role in (Role.HEAD, Role.BASE))
            for measure in (each for each in now if was.get(each, now[each]) != now[each]):
                why = f"its {measure.name} counts each {was[measure]}, and the head's each {now[measure]}"
                found[Role.BASE] = Tryout("failed", f"{why}. Keep the unit, or give the result a new name")
        return found


class NamedCases(Sampler):
    """One run gives a sample to every case. Google Benchmark's sides take short turns on one case instead."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self._orders: list[list[Role]] = []
        self._takes_turns: bool | None = None
        self._runner, self._has_checked_usage, self._rest_s = Runner(scratch), False, 0.0

    def explore(self, sides: Mapping[Role, Side], traces: bool, stack: ExitStack) -> Exploration | None:
        if (own := self._run(sides[Role.HEAD], None, LISTING_S)) is None:
            return None
        if Role.BASE not in sides:
            return _Printed({Role.HEAD: own}, None)
        try:
            return _Printed({Role.HEAD: own, Role.BASE: self._results(sides[Role.BASE], None, LISTING_S)}, None)
        except SideError as error:
            return _Printed({Role.HEAD: own}, error)

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        subjects, found = list(wanted), dict[Subject, Samples | PerfgateError]()
        takes_turns = self._starts_quickly(subjects[0])
        for group in [[each] for each in subjects] if takes_turns else [subjects]:
            started = self.clock()
            try:
                found |= self._sample_together(group, ROUNDS if takes_turns else 1)
            except PerfgateError as error:
                found |= dict.fromkeys(group, error)
            for subject in group:
                subject.count_sample((self.clock() - started) / len(group))
            self.options.progress.counted(f"cases in pair {group[0].taken}", len(found), len(subjects))
        return found

    def _starts_quickly(self, subject: Subject) -> bool:
        if self._takes_turns is None:
            sides = subject.sides.values()
            self._takes_turns = all(is_google_benchmark(each.launched_as(CommandLaunch).words) for each in sides)
            started = self.clock()
            if self._takes_turns:
                # This finds no case, so that only its start takes time.
                with suppress(PerfgateError), self._runner.output_of(subject.head, ["--benchmark_filter=^$"]):
                    pass
                self._takes_turns = self.clock() - started < QUICK_START_S
        return self._takes_turns

    def _sample_together(self, group: Sequence[Subject], rounds: int) -> Outcomes:
        sides, self._rest_s = group[0].sides, group[0].head.launched_as(CommandLaunch).cool_down_s
        logs = {role: self.scratch.new_path("usage") for role in sides if not self._has_checked_usage}
        printed: dict[Role, list[tuple[Results, float]]] = {role: [] for role in sides}
        for _ in range(rounds):
            self._orders = [each for each in self._orders if set(each) == set(sides)]
            self._orders = self._orders or turn_orders(list(sides), 2, self.rng)
            for role in self._orders.pop():
                names, started = [each.sides[role].discovered for each in group], time.monotonic()
                results = self._results(sides[role], names, TURN_S, logs.get(role))
                printed[role].append((results, (time.monotonic() - started) * 1e6))
        if logs:
            if not self._runner.check_first_turns(group[0], logs):
                return self._sample_together(group, rounds)
            self._has_checked_usage = True
        return {subject: _samples(subject, printed) for subject in group}

    def _results(self, side: Side, names: Sequence[str] | None, seconds: float, log: Path | None = None) -> Results:
        if (results := self._run(side, names, seconds, log)) is None:
            what = side.launched_as(CommandLaunch).described
            raise SideError(side.role, f"{what} gave no named results. Have both sides print the same format")
        return results

    def _run(self, side: Side, names: Sequence[str] | None, seconds: float, log: Path | None = None) -> Results | None:
        launch, more = side.launched_as(CommandLaunch), []
        if is_google_benchmark(launch.words):
            more = [f"--benchmark_min_time={seconds}", "--benchmark_repetitions=1"]
            # Its builds differ in how special characters are escaped, and a few more cases do no harm.
            pattern = "|".join(re.sub(r"[][\\.^$|()*+?{}]", ".", re.sub(r" #\d+$", "", name)) for name in names or ())
            more += [f"--benchmark_filter=^({pattern})$"] if 0 < len(pattern) < LONGEST_FILTER else []
        with self._runner.output_of(side, more, log, self._rest_s) as output:
            what = f"the output of {launch.described}"
            found = [each for file in files_in(output) if (each := read_named_results(file, what)) is not None]
            results = {name: result for each in found for name, result in each.items()}
            if len(results) < sum(map(len, found)):
                raise PerfgateError(f"{what} has results of the same name in two files. Give each its own")
        return results if found else None


def _listing(results: Results) -> Listing:
    cases = {name: Entry(each.measures) for name, each in results.items() if each.measures}
    return Listing(cases, left_out=[name for name in results if name not in cases])


def _tryout(result: NamedResult | None) -> Tryout:
    if result is None:
        return Tryout("absent")
    return Tryout() if result.problem is None else Tryout("failed" if result.is_error else "skipped", result.problem)


def _samples(subject: Subject, printed: Mapping[Role, Sequence[tuple[Results, float]]]) -> Samples | SideError:
    samples = {}
    for role, side in subject.sides.items():
        found = [results.get(side.discovered) for results, _ in printed[role]]
        if fault := next(filter(None, (_tryout(each).fault(role) for each in found)), None):
            return fault
        rounds = [each for each in found if each]
        given = (measure for measure in rounds[0].values if all(measure in each.values for each in rounds))
        values = {measure: np.array([np.median(each.values[measure]) for each in rounds]) for measure in given}
        # Every sample has a latency, even where it is not judged.
        elapsed = 1e6 / values[THROUGHPUT] if THROUGHPUT in values else np.array([us for _, us in printed[role]])
        sample = Sample(as_values({LATENCY: elapsed} | values), interleaved=len(rounds) > 1, source=rounds[0].source)
        samples[role] = sample.slowed(side.slowdown)
    return samples
