"""Per-op statistics of one recording."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from perfgate.normalize.source import Place
from perfgate.runtimes.onnxruntime import GPU_PROVIDERS
from perfgate.runtimes.opaque import is_opaque
from perfgate.stats.arrays import Floats, Integers
from perfgate.traces.origin import NOWHERE, Origin, origin_in_name
from perfgate.traces.trace import Form, Kind, Label, PoolLog

Grouping = Literal["op", "shape", "node", "provider", "module", "line"]
Mask = NDArray[np.bool_]


class Key(NamedTuple):
    """Identifies a group of calls, in a way that is stable from one version of a model to the next."""

    kind: Kind
    op: str
    provider: str
    shape: str
    node: str = ""  # Only when a table is asked for by node.
    place: Place = Place()  # Only when it is asked for by module or by line.


class PoolSplit(msgspec.Struct, frozen=True):
    """Where a group's time went on the calling thread, in µs a run. The four times add up to it."""

    serial_us: float
    distribution_us: float
    run_us: float
    wait_us: float
    block_sizes: list[int]  # Empty if the group ran no parallel loop.
    balance: float | None = None  # Tasks of the idlest pool worker over those of the busiest.

    @property
    def wait_share(self) -> float:
        total = self.serial_us + self.distribution_us + self.run_us + self.wait_us
        return self.wait_us / total if total else 0.0


class NodeTime(msgspec.Struct, frozen=True, gc=False):
    """One node's calls and time per run."""

    name: str
    calls: float
    time_us: float


@dataclass(slots=True)
class Group:
    """Self time under one key. Only the runs that it appears in are stored."""

    calls: float  # A run, on average.
    in_runs: Integers
    times_us: Floats
    nodes: list[NodeTime] = field(default_factory=list)
    pool: PoolSplit | None = None


@dataclass(frozen=True, eq=False)
class Calls:
    """Every call in the runs that were kept, by column. A profile's tables are sums over these, so they agree."""

    forms: list[Form]
    labels: list[Label]
    form_of: Integers  # By node, as is the next.
    label_of: Integers
    node_of_event: Integers  # For the whole trace, as is the pool's log.
    event: Integers  # By call, as are the next three.
    run: Integers
    own_us: Floats
    counts: Floats | None = None  # How many calls each stands for, if that is not always one.
    pool: PoolLog = field(default_factory=PoolLog)

    @property
    def node(self) -> Integers:
        return self.node_of_event[self.event]

    @property
    def is_op(self) -> Mask:
        return np.array([form.kind == "op" for form in self.forms])[self.form_of][self.node]

    def only(self, wanted: Mask) -> Self:
        counts = None if self.counts is None else self.counts[wanted]
        return replace(self, event=self.event[wanted], run=self.run[wanted], own_us=self.own_us[wanted], counts=counts)


@dataclass
class Profile:
    """One process's run times, and its op times by key."""

    source: str
    run_us: Floats  # One value a run kept; for a profiler without samples, the one mean.
    groups: dict[Key, Group]
    runs: int  # How many runs that stands for.
    has_samples: bool = True
    warnings: list[str] = field(default_factory=list)
    defects: list[str] = field(default_factory=list)
    by: Grouping = "shape"
    between_runs_us: float | None = None  # The median time from the end of a run to the start of the next.
    sample_us: float = 0.0  # What one sample adds to a run's time, if Python's lines were sampled.
    phases_us: Mapping[str, float] = field(default_factory=dict)  # Of a training step.
    log: Calls | None = None  # What the groups are sums of. Stored baselines keep none.
    places: Sequence[Place] = ()  # One for each label of the log, once they have been looked up.
    origin_by_name: Callable[[str], Origin] = origin_in_name  # For nodes whose origin is not in the trace.
    # The results of `within_modules`, by the labels that it kept. A copy of the profile starts without them.
    narrowed: dict[bytes, "Profile"] = field(default_factory=dict, init=False, repr=False, compare=False)

    def origins(self) -> list[Origin]:
        """Returns the origin of each label of the log."""
        labels = self.log.labels if self.log else []
        return [self.origin_by_name(name) if origin == NOWHERE else origin for name, origin in labels]

    def times(self, *keys: Key) -> Floats:
        """Returns the summed self time of some groups in each run. Absent groups count as zero."""
        total = np.zeros(len(self.run_us))
        for key in keys:
            if group := self.groups.get(key):
                total[group.in_runs] += group.times_us
        return total

    def calls(self, *keys: Key) -> float:
        return sum(self.groups[key].calls for key in keys if key in self.groups)

    def whole_us(self, kind: Kind) -> float:
        """Returns the denominator of shares: the mean run, or the summed work if concurrency makes that more."""
        times = [group.times_us for key, group in self.groups.items() if key.kind == kind]
        work = float(np.concatenate(times).sum()) if times else 0.0
        return max(float(self.run_us.sum()), work) / len(self.run_us)

    def gaps(self) -> list[str]:
        """Lists what this profiler does not give, in words for a report."""
        said = []
        if not self.groups and self.source != "python":
            said.append(f"This {self.source} trace gives latency only, with no operators.")
        elif self.by in ("shape", "node") and self.source != "python" and not any(key.shape for key in self.groups):
            said.append(f"This {self.source} trace gives no shapes.")
        on_gpu = any(key.provider in GPU_PROVIDERS for key in self.groups)
        if on_gpu and all(key.kind == "op" for key in self.groups):
            said.append("This trace holds no GPU kernels, so a GPU op's time is only its launch. Gate on latency.")
        if hiding := {op for op, provider in {key[1:3] for key in self.groups} if is_opaque(op, provider)}:
            names = ", ".join(sorted(hiding))
            said.append(f"{names} is opaque: it runs many ops, and its own row does not tell them apart.")
        if not self.has_samples:
            said.append(f"This {self.source} trace gives means only, with no samples of single runs.")
        return said


def keys_of(profiles: Iterable[Profile]) -> dict[Key, None]:
    return dict.fromkeys(key for profile in profiles for key in profile.groups)
