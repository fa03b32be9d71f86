"""The fields of the trace that a worker writes for a benchmark in Python. Times are nanoseconds from its start."""

from typing import Annotated, NamedTuple

import msgspec

from perfgate.errors import PerfgateError
from perfgate.traces.origin import Frame, Origin
from perfgate.traces.trace import LONGEST_NS

Nanoseconds = Annotated[int, msgspec.Meta(gt=-LONGEST_NS, lt=LONGEST_NS)]


class Event(msgspec.Struct):
    cat: str
    name: str
    ts: float
    dur: float
    args: dict[str, str] = {}


class Session(msgspec.Struct, rename="camel"):
    name: str
    start_ns: int
    profile: str


class XlaOp(msgspec.Struct):
    name: str
    calls: list[tuple[int, Nanoseconds, Nanoseconds]]  # The thread, start and duration of each.
    shape: str = ""
    lines: list[tuple[str, int]] = []  # Outermost first.
    fused: list[tuple[str, int]] = []  # The stacks of all the ops that were compiled into it.


class Position(msgspec.Struct, rename="camel"):
    """A line of the benchmark's own code."""

    function: tuple[str, str] | None  # Its name, and where it is defined. None outside that code.
    file: str | None
    line: int
    module: str | None
    callers: tuple[tuple[str, int], ...] = ()  # Innermost first.
    callee: str | None = None  # The library's function that the line is in.
    native: str | None = None  # The native function that has most of the line's own time.
    quick_ns: Nanoseconds | None = None  # Of the line's quick steps. None if the traced run did not come to it.

    @property
    def origin(self) -> Origin:
        lines = (*reversed(self.callers), (self.file, self.line)) if self.file else ()
        return Origin(self.module, tuple(Frame(*each) for each in lines), self.callee or self.native)


class Step(NamedTuple):
    """A slow part of the traced run."""

    start_ns: Nanoseconds
    duration_ns: Nanoseconds
    position: int
    is_inline: bool  # Whether it ran no Python but its own line. Tracing has then added next to nothing.


class Sample(NamedTuple):
    due_ns: Nanoseconds
    intervals: Annotated[int, msgspec.Meta(gt=0, lt=10**8)]
    weight: float  # Of each interval.
    position: int


class File(msgspec.Struct, rename="camel"):
    """With an interval, its first run is traced and the others are sampled. Release 2 traced all, and wrote `marks`."""

    start_ns: int
    trace_events: list[Event]
    pytorch: str | None
    sessions: list[Session]
    later_pytorch: list[str] = []  # Its profiler starts again whenever it has taken too much memory.
    xla: list[XlaOp] = []
    positions: list[Position] = []
    marks: list[tuple[Nanoseconds, int]] = []  # When the run moved to a position.
    interval_ns: Nanoseconds = 0
    calls_in_a_run: Annotated[int, msgspec.Meta(gt=0)] = 1
    calls: list[tuple[int, int]] = []  # Each function's position, and its calls in the traced run.
    steps: list[Step] = []
    samples: list[Sample] = []

    @classmethod
    def decode(cls, content: bytes) -> "File":
        file = msgspec.json.decode(content, type=cls)
        numbers = {*(each[1] for each in file.marks), *(each[0] for each in file.calls)}
        numbers.update((each.position for each in file.steps), (each.position for each in file.samples))
        if not all(0 <= number < len(file.positions) for number in numbers):
            raise PerfgateError("the trace is damaged: it refers to a line that it does not list. Record it again")
        return file
