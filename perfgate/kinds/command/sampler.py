"""Runs the sides' commands one at a time, in balanced random order."""

from collections.abc import Mapping
from contextlib import ExitStack

from perfgate.kinds.command.launch import CommandLaunch, Runner
from perfgate.kinds.command.named import NamedCases
from perfgate.normalize.sample import Profiling, Role
from perfgate.normalize.trace_sets import files_in
from perfgate.options import RunOptions
from perfgate.run.exploration import Exploration
from perfgate.run.recorded import read_one_sample
from perfgate.run.sampler import OneByOne, Outcomes, Samples, Subject
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Side, UnequalSidesError
from perfgate.system.scratch import Scratch
from perfgate.units import plural


class CommandSampler(OneByOne):
    """Takes a sample from each trace, and leaves named results to `NamedCases`."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self.orders: dict[Subject, list[list[Role]]] = {}
        self._counts: dict[Subject, int] = {}  # How many traces one run writes.
        self._named, self._runner = NamedCases(options, scratch), Runner(scratch)

    def explore(self, sides: Mapping[Role, Side], traces: bool, stack: ExitStack) -> Exploration | None:
        return self._named.explore(sides, traces, stack)

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        return self._named.sample(wanted) if next(iter(wanted)).head.discovered else super().sample(wanted)

    def take(self, subject: Subject, profiling: Profiling) -> Samples:
        orders = self.orders[subject] = self.orders.get(subject) or turn_orders(list(subject.sides), 2, self.rng)
        samples, logs = {}, {role: self.scratch.new_path("usage") for role in subject.sides if not subject.taken}
        rest_s, counts = subject.head.launched_as(CommandLaunch).cool_down_s, {}
        for role in orders.pop():
            side, launch = subject.sides[role], subject.sides[role].launched_as(CommandLaunch)
            with self._runner.output_of(side, (), logs.get(role), rest_s) as output:
                self.keep(output, subject, role)
                name = f"the trace of {launch.described}"
                sample, counts[role] = read_one_sample(files_in(output), launch.part, launch.models, name)
            samples[role] = sample.slowed(side.slowdown)
        usual = self._counts.setdefault(subject, counts[Role.HEAD])
        for role in (each for each in counts if counts[each] != usual):
            written = f"the command wrote {plural(counts[role], 'trace')}, and the head's first run {usual}"
            fix = "Have it remove the traces of earlier runs, or make each model a benchmark of its own"
            raise UnequalSidesError(role, f"{written}. {fix}")
        is_valid = not logs or self._runner.check_first_turns(subject, logs)
        return samples if is_valid else self.take(subject, profiling)
