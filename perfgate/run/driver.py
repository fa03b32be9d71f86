"""The part of sampling in workers that depends on the kind of benchmark."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from perfgate.normalize.onnx_origins import NodeOrigins
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.forks import ForkServer
from perfgate.run.pair import Pair, Replies, Runs
from perfgate.run.sampler import Samples, Subject
from perfgate.run.schedule import Plan
from perfgate.run.side import Side
from perfgate.runtimes.graph import Graph
from perfgate.system.scratch import Scratch

MAX_PROFILED_RUNS = 100


class Driver(ABC):
    """Feeds, warms up and profiles one kind's workers for a `WorkerSampler`. Methods are in the order of their use."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        self.options, self.scratch = options, scratch

    @abstractmethod
    def fork_server(self, subject: Subject) -> ForkServer | None:
        """Gives the interpreter to fork the next pair from, or None to start fresh ones."""

    @abstractmethod
    def can_stop_profiler(self, pair: Pair) -> bool:
        """Whether runs after a profile are as quick as any, so that timing needs no second load."""

    def choose_inputs(self, pair: Pair, subject: Subject, loads: Replies) -> Mapping[Role, tuple[str, ...]]:
        """Decides what the sides are fed, in a subject's first pair. Gives the ids of each side's inputs."""
        return {}

    def feed(self, pair: Pair, subject: Subject) -> None:
        """Gives the workers a subject's inputs."""

    def check_setup(self, pair: Pair, subject: Subject) -> None:
        """Raises SideError if the first pair's loads and first runs show that the sides are not separate."""

    @abstractmethod
    def warm_up(self, pair: Pair, first: Mapping[Role, Runs]) -> list[dict[Role, Runs]]:
        """Makes the untimed runs that follow the `first`."""

    def prepare_forks(self, pair: Pair, subject: Subject) -> None:
        """Learns from warm workers what later pairs can share."""

    def begin_profile(self, pair: Pair) -> bool:
        """Starts the profiler. Gives false if it has been recording since the load."""
        return False

    def profile_plan(self, run_us: float, seconds: float) -> Plan:
        """Plans a profile that lasts about `seconds` if every op is recorded."""
        return Plan.fit(run_us, seconds, max_runs=MAX_PROFILED_RUNS)

    def check_first_pair(self, pair: Pair, subject: Subject) -> None:
        """Raises SideError if the timed runs show that the sides cannot be compared."""

    def origins(self, side: Side) -> NodeOrigins:
        """Gives a side's graph, if it has one, with the origin of each node."""
        return NodeOrigins(Graph())

    def locate_nodes(self, pair: Pair, taken: Sequence[Samples]) -> None:
        """Finds the origins that the profiles left open. Nothing runs in the pair afterwards."""
