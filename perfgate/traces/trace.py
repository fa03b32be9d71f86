"""What every reader gives: events as the profiler recorded them, with no statistics."""

import struct
from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from perfgate.errors import PerfgateError
from perfgate.traces.origin import NOWHERE, Origin

Kind = Literal["op", "kernel", "api"]

# About 13 days, so that sums of many durations stay exact in 64 bits.
LONGEST_NS = 2**50
LATEST_NS = 2**62
NO_POOL = 0  # The `loops` of events that carry no thread-pool statistics.


class EventCapError(PerfgateError):
    """The profiler stopped recording, so fewer runs may still fit."""


class Node(NamedTuple):
    """Something that ran. A field that the profiler does not give is empty."""

    kind: Kind
    op: str  # Free of hashes and counters, so that it is the same in the next process.
    provider: str = ""
    shape: str = ""  # "float[1,8], float[8,4] -> float[1,4]"; without outputs there is no arrow.
    name: str = ""  # A label only, as is the origin: never part of a key.
    origin: Origin = NOWHERE


class NodeCall(NamedTuple):
    """One event of a trace."""

    node: Node
    thread: int
    start_ns: int
    duration_ns: int


class Label(NamedTuple):
    """A node's name and origin."""

    name: str
    origin: Origin


class Form(NamedTuple):
    """A node without its label."""

    kind: Kind
    op: str
    provider: str
    shape: str


@dataclass
class Nodes:
    """The distinct nodes, numbered from 0 in order of appearance.

    Shapes that grow make a new node of nearly every call, but of few names and forms. So a node is a pair of numbers.
    """

    LABEL_BITS = 32

    forms: dict[Form, int] = field(default_factory=dict)
    labels: dict[Label, int] = field(default_factory=dict)
    pairs: dict[int, int] = field(default_factory=dict)  # From the sum of a form's code and a label's.

    def form_code(self, form: Form) -> int:
        return self.forms.setdefault(form, len(self.forms)) << self.LABEL_BITS

    def label_code(self, name: str, origin: Origin = NOWHERE) -> int:
        return self.labels.setdefault(Label(name, origin), len(self.labels))

    def number(self, node: Node) -> int:
        code = self.form_code(Form(*node[:4])) + self.label_code(node.name, node.origin)
        return self.pairs.setdefault(code, len(self.pairs))

    def __iter__(self) -> Iterator[Node]:
        forms, labels = list(self.forms), list(self.labels)
        for pair in self.pairs:
            form, label = divmod(pair, 1 << self.LABEL_BITS)
            yield Node(*forms[form], *labels[label])


def extend(column: "array[int]", values: list[int]) -> None:
    """Appends values to an array, several times quicker than its own methods do."""
    try:
        column.frombytes(struct.pack(f"{len(values)}{column.typecode}", *values))
    except struct.error as error:
        raise OverflowError("a number is too large") from error


class Spans:
    """Intervals on threads, stored by column because a trace can hold millions."""

    def __init__(self) -> None:
        self.thread = array("q")
        self.start_ns = array("q")
        self.duration_ns = array("q")

    def add(self, thread: int, start_ns: int, duration_ns: int) -> None:
        self.thread.append(thread)
        self.start_ns.append(start_ns)
        self.duration_ns.append(duration_ns)

    def __iter__(self) -> Iterator[tuple[int, int, int]]:
        return zip(self.thread, self.start_ns, self.duration_ns, strict=True)

    def __len__(self) -> int:
        return len(self.start_ns)


@dataclass
class PoolLog:
    """ONNX Runtime's thread-pool statistics. A reading holds from its event until that of the next reading."""

    event: "array[int]" = field(default_factory=lambda: array("q"))
    distribution_us: "array[int]" = field(default_factory=lambda: array("q"))
    run_us: "array[int]" = field(default_factory=lambda: array("q"))
    wait_us: "array[int]" = field(default_factory=lambda: array("q"))
    loops: "array[int]" = field(default_factory=lambda: array("i"))  # A number from `block_sizes`.
    block_sizes: dict[tuple[int, ...] | None, int] = field(default_factory=lambda: {None: NO_POOL})
    # By worker, over the life of the pool. Negative where a reading does not name the worker.
    tasks_so_far: "dict[str, array[int]]" = field(default_factory=dict)


class MeanRow(NamedTuple):
    """One node's row in a table of means."""

    node: Node
    calls: float  # In one run.
    time_us: float  # In one run, over all of its calls.


class Means(NamedTuple):
    """All that a profiler without samples gives. Warm-up is already left out, where it could be."""

    runs: int
    latency_us: float
    rows: list[MeanRow]


@dataclass
class Trace:
    """One recording: either `events` and `runs`, or `means`.

    Events of kind "op" hold inclusive time and nest by containment on their thread; of two
    with the same interval, the one added first is the outer. Other kinds never nest. Their
    start only places them in a run, so a reader gives the launch time where it knows it.
    """

    source: str
    title: str = ""  # Tells apart the parts of a file that holds several.
    is_inner: bool = False  # Whether its time is within an earlier part's, as a subgraph's is.
    nodes: Nodes = field(default_factory=Nodes)
    event_node: "array[int]" = field(default_factory=lambda: array("i"))
    events: Spans = field(default_factory=Spans)
    runs: Spans = field(default_factory=Spans)
    counts: dict[int, float] = field(default_factory=dict)  # By event: the calls that it stands for, if not one.
    sample_ns: int = 0  # If the times of Python functions come from samples: the interval between those.
    calls_in_a_run: int = 1  # A very quick benchmark is called in a loop.
    forward_of: dict[int, int] = field(default_factory=dict)  # By event of a backward pass: its forward op's.
    phases_us: Mapping[str, float] = field(default_factory=dict)  # Of a training step.
    pool: PoolLog = field(default_factory=PoolLog)
    means: Means | None = None
    warnings: list[str] = field(default_factory=list)
    defects: list[str] = field(default_factory=list)  # Lost data: fit to show, unfit for a verdict.

    def add(self, node: Node, thread: int, start_ns: int, duration_ns: int) -> None:
        self.event_node.append(self.nodes.number(node))
        self.events.add(thread, start_ns, duration_ns)

    def calls(self) -> list[NodeCall]:
        """Lists the events in the order in which they were added."""
        nodes = map(list(self.nodes).__getitem__, self.event_node)
        return list(map(NodeCall, nodes, self.events.thread, self.events.start_ns, self.events.duration_ns))
