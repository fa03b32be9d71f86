"""Runs the sides' commands one at a time, in balanced random order."""

from collections.abc import Mapping
from contextlib import ExitStack

from perfgate.kinds.command.launch import CommandLaunch, output_of, usage_of
from perfgate.kinds.command.named import NamedCases
from perfgate.kinds.usage import check_usage
from perfgate.normalize.sample import Profiling, Role
from perfgate.options import RunOptions
from perfgate.run.exploration import Exploration
from perfgate.run.recorded import read_sample
from perfgate.run.sampler import OneByOne, Outcomes, Samples, Subject
from perfgate.run.schedule import turn_orders
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch


class CommandSampler(OneByOne):
    """Takes a sample from each trace, and leaves named results to `NamedCases`."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        super().__init__(options, scratch)
        self.orders: dict[Subject, list[list[Role]]] = {}
        self._named = NamedCases(options, scratch)

    def explore(self, sides: Mapping[Role, Side], traces: bool, stack: ExitStack) -> Exploration | None:
        return self._named.explore(sides, traces, stack)

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        return self._named.sample(wanted) if next(iter(wanted)).head.discovered else super().sample(wanted)

    def take(self, subject: Subject, profiling: Profiling) -> Samples:
        orders = self.orders[subject] = self.orders.get(subject) or turn_orders(list(subject.sides), 2, self.rng)
        samples, logs = {}, {role: self.scratch.new_path("usage") for role in subject.sides if not subject.taken}
        for role in orders.pop():
            side, launch = subject.sides[role], subject.sides[role].launched_as(CommandLaunch)
            with output_of(side, self.scratch, usage_log=logs.get(role)) as trace:
                self.keep(trace, subject, role)
                sample = read_sample(trace, launch.part, name=f"the trace of {launch.described}")
            samples[role] = sample.slowed(side.slowdown)
        if logs:
            check_usage(subject.sides, {role: usage_of(subject.sides[role], log) for role, log in logs.items()})
        return samples
