"""The types that the gate and its workers exchange, and the `Workload` that a worker drives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, Literal, Mapping, NamedTuple, Sequence, TypedDict

# Start-up scripts can print before stdout is taken away, so replies carry a mark.
REPLY_MARK = "\x1eperfgate "
FILLING_S = 3.0  # Memory that grows for less time than this is taken for a cache.
Watch = Callable[[Callable[[], object]], object]  # Makes a call, and notes how it uses the cores.


class WorkerError(Exception):
    """A failure whose message is already fit for the user."""


class PythonSpec(TypedDict):
    """How to import a side's own Python code."""

    root: str
    site: str | None  # Where its build installed packages, if it did.
    import_from: list[str]
    bytecode: str  # A folder for that of the side's own modules.
    seed: int


class Spec(TypedDict, total=False):
    """What a worker is to load, and with which settings. The first five keys are always there."""

    runtime: str
    worker: str  # Its workload, as a module of this package, a colon and a class.
    extra: str  # perfgate's extra that installs the runtime.
    model: str  # An absolute path, as are the other paths.
    threads: int  # 0 leaves it to the runtime.
    providers: list[tuple[str, dict[str, str]]]  # ONNX Runtime only, each with its options.
    custom_ops: list[str]  # ONNX Runtime only, as are the next three.
    plugin_modules: list[str]  # To register, if they are installed.
    needed_modules: list[str]  # Those of them that must be.
    plugin_libraries: list[str]
    options: dict[str, Any]  # As in the config. One that the runtime does not know is an error.
    signature: str | None  # LiteRT and TFLite only; None is the model's first.
    library: str | None  # TFLite only: its C library.
    python: PythonSpec
    module: str | None  # To import, if a Python benchmark is not named as a file.
    function: str  # A Python benchmark's setup.
    words: list[str]  # pytest's arguments, asv's folder, or a program's command line.


class RequestSpec(TypedDict):
    """One HTTP request."""

    method: str
    path: str
    headers: dict[str, str]
    text: str | None  # The body, unless that is a file.
    file: str | None


class CaseSpec(TypedDict, total=False):
    """One of the cases that a loaded workload can run."""

    name: str  # In a suite.
    after_all: bool  # Whether all of the suite's earlier cases must have run before it.
    is_alone: bool  # Whether the process is its own.
    files: dict[str, str]  # A model's inputs.
    arguments: dict[str, int]  # For a Python benchmark's setup.
    optional: list[str]  # The arguments that are left out if the setup does not take them.
    url: str  # Of the server that it is the client of.
    requests: list[RequestSpec]
    timeout_s: float  # For each of them.


class Turn(TypedDict, total=False):
    """One side's share of a round under load. It has `clients` and `count`, or else `arrivals`."""

    clients: int
    count: int  # The clients send no more once this many requests have ended.
    arrivals: list[float]  # Seconds from the start.
    first_number: int  # For `{n}` in its first request.


class Input(TypedDict):
    """One input of a loaded model."""

    name: str
    dtype: str  # numpy's name, "string", or ONNX's name for a type that numpy lacks.
    shape: list[int | str | None]  # An open dimension is its name, or None.
    stored_shape: list[int] | None  # The sizes that the model itself suggests for open dimensions.


class Saved(TypedDict):
    """One output of a run. It has no file if it cannot be compared."""

    name: str
    dtype: str
    file: str | None


class Entry(NamedTuple):
    """One case of a suite."""

    measures: Sequence[str] = ("latency",)  # Those that it is there to give.
    file: str = ""  # The one that defines it, from the side's root.
    signature: str = ""  # A hash of its code and parameters, which survives a new name.
    words: Sequence[str] = ()  # Of its source, by which it is recognised after an edit.
    is_apart: bool = True  # Whether it shares no fixture with the cases of other files.
    units: Sequence[str] = ()  # Of the values that it reports itself. The gate adds their measures.


class Listing(NamedTuple):
    """The cases of a suite, in the order in which it runs them."""

    cases: Mapping[str, Entry] = {}
    skipped: Mapping[str, str] = {}  # Whole files, with the reasons.
    left_out: Sequence[str] = ()  # The names of those whose units the config ignores.
    errors: Sequence[str] = ()  # Of the files that could not be imported.
    folder: str = ""  # From the side's root, if all that is in it belongs to the suite.


class Traits(NamedTuple):
    """How a case may be called."""

    can_loop: bool = False  # Whether one run may make many calls.
    runs_in_children: bool = False  # Whether all of its work is in other processes, where it cannot be profiled.
    is_single_use: bool = False  # Whether a process may call it only once.
    calls_in_one: int = 1  # How many calls of the benchmark each call makes.
    asked_calls: int = 0  # How many calls its test asks for, if it does. It may not work for more.
    is_forked: bool = False  # Whether it runs in a fork of the worker.
    unit: str | None = None  # If it returns a value to be judged in place of its time.


class Outcome(NamedTuple):
    """How far a case got."""

    state: Literal["entered", "ran", "skipped", "failed", "absent", "too slow"]
    message: str = ""
    traits: Traits = Traits()
    peak_bytes: int | None = None  # Of a program, which does not run in the worker itself.
    value: float | None = None  # That it returned, if it has a unit.
    code: str = ""  # From a probe of a suite: a hash of the side's own code that the case ran.
    is_spent: bool = False  # Whether the worker may serve no other case after this one.
    threads: int = 1  # From a probe, as is the next: how many did a real part of a run's work.
    busy_cores: float = 1.0  # How many of them worked at once, on average.


class Streamed(NamedTuple):
    """How a run that yielded items went. The moments are by perf_counter_ns."""

    items: int
    first_item_ns: int
    last_item_ns: int
    queued_at_first_ns: int  # The thread's total wait for a core when the first item came.
    returned_ns: int | None = None  # When the call returned, if it gave an object that is no iterator.


class Took(NamedTuple):
    """The wall time of a run that timed its own calls, and so left out the frames around them."""

    nanoseconds: int


class TokenUsage(NamedTuple):
    """What a reply says about its tokens."""

    generated: int = 0
    is_cached: bool = False  # Whether the server had kept its work on the prompt.


class Answer(NamedTuple):
    """How one request under load went. The moments are nanoseconds from the start of its turn."""

    due: int
    ended: int
    first_item: int | None  # None if it is no stream, as are the next two.
    last_item: int | None
    items: int | None
    error: str | None
    usage: TokenUsage = TokenUsage()
    place: int = 0  # Of its call in the turn, or for a server of its request in the config's list.


class CompilerEvent(NamedTuple):
    """A line of the side's own code at which a compiler gave up, started again or compiled an operation."""

    kind: str  # "graph break", "retrace", "recompilation" or "operation".
    file: str
    line: int
    reason: str


class Compiled(NamedTuple):
    """What a process has compiled so far."""

    graphs: int
    graph_breaks: int
    microseconds: float
    events: list[CompilerEvent]


class LineCost(NamedTuple):
    """One line's cost in one phase, with that of the libraries which it calls or imports."""

    phase: str  # "imports", "load", "prepare" or "first run".
    file: str
    line: int
    nanoseconds: int
    bytes: int
    imports: list[str]  # The top-level modules, in the order that their imports began.


class Allocated(NamedTuple):
    """The bytes that a run holds at most, and that it keeps for good, with the file and line behind each."""

    peak: float | None
    growth: float
    peak_line: tuple[str, int] | None
    growth_line: tuple[str, int] | None


class Workload(ABC):
    """A model, benchmark or suite that is loaded in a worker. These are all the calls that the worker's loop makes."""

    prepare: Callable[[], None] | None = None  # Is called, untimed, before every run.

    @staticmethod
    @abstractmethod
    def version(spec: Spec) -> str:
        """Names the runtime and its version."""

    @staticmethod
    def describe(error: BaseException) -> str:
        """Words an error for the user."""
        return str(error) if isinstance(error, WorkerError) else f"{type(error).__name__}: {error}"

    @classmethod
    def preload(cls, spec: Spec) -> None:
        """Does once, before workers are forked, what the first load would do in each."""

    @staticmethod
    def before_load(spec: Spec, profile_to: str | None) -> None:
        """Does what must come before the load, but is no part of its time."""

    @staticmethod
    def trace_start_up(spec: Spec, case: CaseSpec) -> list[LineCost]:
        """Imports, loads and runs once in a new process, and lists what each line of the user's code cost."""
        return []

    @staticmethod
    def save_optimised(spec: Spec, path: str) -> None:
        """Writes the graph that the runtime really runs."""
        raise WorkerError(f"{spec['runtime']} cannot save its graph")

    @abstractmethod
    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        """Loads the model. With `profile_to`, a path without a suffix, it is profiled from the start."""

    def collect(self, files: list[str] | None, hold: Callable[[Listing], None]) -> None:
        """Finds a suite's cases, in these `files` or in all. It passes them to `hold`, which never returns."""

    def inputs(self) -> list[Input]:
        return []

    def feed(self, arrays: dict[str, Any]) -> None:
        """Takes one numpy array for each input, resizing if need be. Makes no run."""

    def set_up(self, case: CaseSpec) -> None:
        """Readies a case. This counts as load time."""

    def run_case(self, case: CaseSpec, hold: Callable[[Traits], None]) -> Outcome:
        """Calls `hold`, during which the gate runs the case, and then finishes it. It may end without holding."""
        hold(Traits())
        return Outcome("ran")

    def try_runs(self, watch: Watch) -> Outcome:
        """Runs the case in a probe, with one run through `watch`. Raises if its work could not be timed."""
        watch(self.run)
        return Outcome("ran")

    def before_runs(self, loops: int) -> None:
        """Is called, untimed, before each block of runs. Each run is to make `loops` calls."""

    @abstractmethod
    def run(self) -> Streamed | Took | None:
        """Makes exactly one run. Without profiling it does nothing else, as it is being timed."""

    @abstractmethod
    def outputs(self) -> Any:
        """Makes one run, and gives arrays in any nest of containers. None if they cannot be had."""

    def take_turn(self, turn: Turn) -> Callable[[], list[Answer]]:
        """Prepares a turn under load, and returns a function that takes it."""
        raise WorkerError("it cannot run under load")

    def compilations(self) -> int:
        """Counts what it has compiled so far. Warm-up goes on while that grows."""
        return 0

    def compiled(self) -> Compiled | None:
        return None

    def allocations(self, block_s: float, finds_lines: bool) -> Allocated | None:
        """Makes a few blocks of untimed runs, to measure their memory."""
        return None

    def settings(self) -> dict[str, str]:
        """Gives what the runtime says about how it runs the model. The report shows what changed."""
        return {}

    def needs_profiler_at_load(self) -> bool:
        """Whether a whole profile can be had only from a process that was loaded for it."""
        return True

    def begin_profile(self, profile_to: str, loops: int) -> bool:
        """Starts the profiler. Returns false if the load has already done so."""
        return False

    def end_profile(self) -> str:
        """Writes a trace of every profiled run so far and returns its path, or that of a folder with its parts."""
        raise WorkerError("it cannot be profiled")

    def close(self) -> None:
        """Tears down whatever is still set up."""
