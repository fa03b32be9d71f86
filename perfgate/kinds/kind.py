"""What every kind of benchmark provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from perfgate.config.case import Case
from perfgate.config.schema import Benchmark
from perfgate.git.trees import Tree
from perfgate.kinds.installation import Installation
from perfgate.normalize.sample import Sample
from perfgate.options import RunOptions
from perfgate.run.sampler import Sampler
from perfgate.run.side import Side
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch
from perfgate.workspace.inputs import Inputs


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

        return WorkerSampler(options, scratch, check_usage)

    def recorded(self, case: Case, tree: Tree) -> list[Sample]:
        """Reads the samples that were taken elsewhere."""
        return []

    def batch(self, case: Case) -> object:
        """Gives a value that is equal for cases that should be prepared and sampled together."""
        return case.name

    def divides_among_shards(self, benchmark: Benchmark) -> bool:
        """Whether it is surely a suite whose cases can run apart, so that each shard takes some of them."""
        return benchmark.row.is_suite

    def prepares_early(self, benchmark: Benchmark) -> bool:
        """Whether to make its sides first, before another benchmark's build or run can change one tree of the two."""
        return False

    def runtime_version(self, side: Side, scratch: Scratch) -> str | None:
        """Names the version of all that a side runs on, if that is known without a run."""
        return None
