"""What every kind of benchmark provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.normalize.sample import Role, Sample
from perfgate.options import RunOptions
from perfgate.run.sampler import Sampler
from perfgate.run.side import Launch, Side, SideError
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.workspace.inputs import Inputs
from perfgate.workspace.variables import SideView


@dataclass(frozen=True, kw_only=True)
class Installation:
    """One side's tree, interpreter and variables, once its build has run."""

    role: Role
    view: SideView
    interpreter: str
    built: list[Path]  # A copy of the artifact's files, if the build makes one.
    head_tree: Tree
    seed: int

    @property
    def tree(self) -> Tree:
        return self.view.tree

    def side(self, case: Case, launch: Launch, env: dict[str, str] | None = None, **facts: Any) -> Side:
        """Makes a side that runs here. `facts` are optional fields of `Side`."""
        benchmark, env = case.benchmark, self.view.for_programs(self.interpreter) if env is None else env
        shared = partial(Side, role=self.role, root=self.tree.root, interpreter=self.interpreter, env=env)
        return shared(kind=benchmark.kind, launch=launch, timeout_s=benchmark.timeout_s, **facts)


class Kind(ABC):
    """One way of declaring and running a benchmark. Its module holds an instance named `KIND`."""

    can_run = True  # If not, `recorded` gives its samples.
    measured_by = "a trace"  # Stored timings stand in only for a kind that has the same.
    runs_against_any_base = False  # Whether the head's benchmark can be run against a commit that lacks it.
    # From a commit that does not declare the case, these errors mean that it lacks it, and not that it is broken.
    absence_errors: tuple[type[SideError], ...] = ()

    def inputs(self, benchmark: Benchmark) -> Inputs:
        """Lists the files and programs that a benchmark's settings name."""
        return Inputs(benchmark)

    def runtime(self, benchmark: Benchmark) -> Runtime | None:
        """Gives the library that a side's interpreter must have, if any."""
        return None

    def discover(self, case: Case, install: Callable[[], Installation]) -> list[Case]:
        """Lists the cases that a declared one stands for in a tree. `install` builds that tree."""
        return [case]

    @abstractmethod
    def side(self, case: Case, installation: Installation) -> Side:
        """Makes a case ready to run."""

    @abstractmethod
    def sampler(self, options: RunOptions, scratch: Scratch) -> Sampler:
        """Makes what runs this kind's sides."""

    def recorded(self, case: Case, tree: Tree) -> list[Sample]:
        """Reads the samples that were taken elsewhere."""
        return []

    def batch(self, case: Case) -> object:
        """Gives a value that is equal for cases that should be prepared and sampled together."""
        return case.name

    def prepares_early(self, benchmark: Benchmark) -> bool:
        """Whether to prepare its sides before any case runs, to learn if it is identical and needs no error rate."""
        return False

    def uses_the_interpreter(self, side: Side) -> bool:
        """Whether a side surely runs on the packages of the interpreter that it was given."""
        return True

    def runtime_version(self, side: Side, scratch: Scratch) -> str | None:
        """Names the version of all that a side runs on, if that is known without a run."""
        return None
