"""What every kind of benchmark provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.dependencies import Dependencies
from perfgate.normalize.sample import Role, Sample
from perfgate.options import RunOptions
from perfgate.run.driver import Driver
from perfgate.run.forks import ForkServers
from perfgate.run.sampler import Sampler
from perfgate.run.side import Launch, Side
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.workspace.devices import Device
from perfgate.workspace.inputs import Inputs


@dataclass(frozen=True, kw_only=True)
class Installation(Dependencies):
    """One side's tree, environment and variables, once its build has run."""

    role: Role
    name: str  # For {side}. No other version in the run has it.
    built: list[Path]  # A copy of the artifact's files, if the build makes one.
    seed: int
    device: Device
    forks: ForkServers

    def turn(self, program: str) -> Callable[[], AbstractContextManager[None]] | None:
        """Returns what puts the side's files back before each turn of a program, which may run them elsewhere."""
        return partial(self.device.turn, self.steps, program) if self.steps else None

    def side(self, case: Case, launch: Launch, env: Mapping[str, str], is_bare: bool = False, **facts: Any) -> Side:
        """Makes a side that runs here, with `env` among its variables. `facts` are optional fields of `Side`.

        One that `is_bare` runs none of its tree's Python code, and so needs only its dependencies.
        """
        variables = self.view.variables if is_bare else self.runs_in.variables(self.view.variables)
        return Side(
            role=self.role,
            kind=case.benchmark.kind,
            launch=launch,
            root=self.tree.root,
            interpreter=self.runs_in.shared_python if is_bare else self.runs_in.python,
            dependencies=self,
            discovered=case.discovered,
            env={**variables, **env},
            timeout_s=case.benchmark.timeout_s,
            **facts,
        )


class Kind(ABC):
    """One way of declaring and running a benchmark. Its module holds an instance named `KIND`."""

    can_run = True  # If not, `recorded` gives its samples.
    needs_a_probe = True
    probes_in_turn = False
    measured_by = "a trace"  # Stored timings stand in only for a kind that has the same.
    runs_against_any_base = False  # Whether the head's benchmark can be run against a commit that lacks it.
    reads_only_its_sources = False  # Whether reading a tracked file that `sources` leaves out is an error.
    shows_what_it_runs = False  # Whether all of its code runs in the probe's own process.
    runs_any_code = False  # Whether its runs may choose how many cores to use.

    def inputs(self, benchmark: Benchmark) -> Inputs:
        """Lists the files and programs that a benchmark's settings name."""
        return Inputs(benchmark)

    def runtime(self, benchmark: Benchmark) -> Runtime | None:
        """Gives the library that a side's interpreter must have, if any."""
        return None

    def scripts(self, benchmark: Benchmark, tree: Tree) -> list[str]:
        """Finds the files of a tree that define the benchmark. An edit to one is a change of setting."""
        return []

    def to_lend(self, benchmark: Benchmark, head: Tree) -> list[str]:
        """Lists the head's files that a tree without the benchmark's scripts is given, to run against its own code."""
        return []

    def variants(self, case: Case, side: Callable[[], Side]) -> list[Case]:
        """Lists the cases that a declared one stands for. `side` makes the head's side of it."""
        return [case]

    @abstractmethod
    def side(self, case: Case, installation: Installation) -> Side:
        """Makes a case ready to run."""

    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        """Makes what runs this kind's sides."""
        from perfgate.kinds.separation import check_usage
        from perfgate.run.workers import WorkerSampler

        return WorkerSampler(options, scratch, check_usage, self.driver(options) or Driver())

    def driver(self, options: RunOptions) -> Driver | None:
        """Makes what chooses the inputs of its workers, if they need choosing."""
        return None

    def recorded(self, case: Case, tree: Tree) -> list[Sample]:
        """Reads the samples that were taken elsewhere."""
        return []

    def batch(self, case: Case) -> object:
        """Gives a value that is equal for cases that should be prepared and sampled together."""
        return case.name

    def divides_among_shards(self, benchmark: Benchmark) -> bool:
        """Whether it is surely a suite whose cases can run apart, so that each shard takes some of them."""
        return benchmark.row.is_suite

    def runtime_version(self, side: Side, scratch: Scratch) -> str | None:
        """Names the version of all that a side runs on, if that is known without a run."""
        return None
