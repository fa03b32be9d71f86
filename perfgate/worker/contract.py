"""What the gate, the worker's loop and a runtime's module agree on. Each such module has a `Workload` named `Model`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, Callable, NamedTuple, TypedDict

from .held_files import held_files

# Start-up scripts can print before stdout is taken away, so replies carry a mark.
REPLY_MARK = "\x1eperfgate "


class WorkerError(Exception):
    """A failure whose message is already fit for the user."""


class SetupSpec(TypedDict):
    """How to set up a benchmark in Python."""

    module: str | None  # To import, if the benchmark is not named as a file.
    function: str
    arguments: dict[str, int]
    optional: list[str]  # The arguments that are left out if the function does not take them.


class PythonSpec(TypedDict):
    """How to import a side's own Python code."""

    root: str
    site: str | None  # Where its build installed packages, if it did.
    import_from: list[str]
    startup: str  # The script that puts a forked worker in its side's environment.
    bytecode: str  # A folder for that of the side's own modules.
    seed: int


class ServerSpec(TypedDict):
    """How to start a side's server."""

    words: list[str]  # With {port} still in them.
    env: dict[str, str]
    cwd: str
    port: int
    cores: list[int]  # To start on. None leaves that to the system.
    ready: str | None  # A path.
    speaks_http: bool
    timeout_s: float


class RequestSpec(TypedDict):
    """One HTTP request."""

    method: str
    path: str
    headers: dict[str, str]
    text: str | None  # The body, unless that is a file.
    file: str | None


class Turn(TypedDict, total=False):
    """One side's share of a round under load. It has `clients` and `count`, or else `arrivals`."""

    clients: int
    count: int  # The clients send no more once this many requests have ended.
    arrivals: list[float]  # Seconds from the start.


class Listed(TypedDict):
    """One case of a suite."""

    name: str
    file: str  # From the side's root.
    measure: str  # "latency" or "memory".
    signature: str  # A hash of its code and parameters. It survives a new name.


class Outcome(TypedDict, total=False):
    """How one case of a suite ended."""

    state: str  # "ran", "skipped", "failed", "absent" or "too slow".
    message: str
    is_affected: bool  # Whether it may have used anything that differs at the other side.
    peak_bytes: int  # Of a program, which does not run in the worker itself.


Hold = Callable[[Any], None]  # Sends a reply, and serves requests until the gate releases the worker.


class Streamed(NamedTuple):
    """How a run that yielded items went. The moments are by perf_counter_ns."""

    items: int
    first_item_ns: int
    last_item_ns: int
    queued_at_first_ns: int  # The thread's total wait for a core when the first item came.


class Spec(TypedDict, total=False):
    """What a worker is to load, and with which settings. The first five keys are always there."""

    runtime: str
    worker: str  # The module of this package that runs it.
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
    setup: SetupSpec
    words: list[str]  # Of a suite: pytest's arguments, asv's folder, or a program's command line.
    server: ServerSpec
    url: str  # Of the server that it is the client of.
    requests: list[RequestSpec]
    timeout_s: float  # For each of them.


class Input(TypedDict):
    """One input of a loaded model."""

    name: str
    dtype: str  # numpy's name, "string", or ONNX's name for a type that numpy lacks.
    shape: list[int | str | None]  # An open dimension is its name, or None.
    stored_shape: list[int] | None  # The sizes that the model itself suggests for open dimensions.


class Workload(ABC):
    """A model or benchmark that is loaded in a worker. These are all the calls that the worker's loop makes."""

    may_spawn = False  # Whether its runs may start any threads and child processes.
    needs_numpy = True
    prepare: Callable[[], None] | None = None  # Is called, untimed, before every run.

    @staticmethod
    @abstractmethod
    def version(spec: Spec) -> str:
        """Names the runtime and its version."""

    @staticmethod
    def preload(facts: dict[str, Any]) -> bool:
        """Does once, before workers are forked, what the first load would do in each. False forbids the fork."""
        return True

    @staticmethod
    def before_load(spec: Spec, profile_to: str | None, watches: bool) -> None:
        """Does what must come before a load, but is no part of its time. If it `watches`, `uses` will be called."""

    @staticmethod
    def trace_start_up(spec: Spec) -> list[list[Any]]:
        """Imports, loads and runs once in a new process, and lists what each line of the user's code cost."""
        return []

    @staticmethod
    def save_optimised(spec: Spec, path: str) -> None:
        """Writes the graph that the runtime really runs."""
        raise WorkerError(f"{spec['runtime']} cannot save its graph")

    @abstractmethod
    def __init__(self, spec: Spec, profile_to: str | None) -> None:
        """Loads the model; this call is its load time. `profile_to` is a path without a suffix."""

    def inputs(self) -> list[Input]:
        return []

    @abstractmethod
    def settings(self) -> dict[str, str]:
        """Gives what the runtime says about how it runs the model. The report shows what changed."""

    def feed(self, arrays: dict[str, Any]) -> None:
        """Takes one numpy array for each input, resizing if need be. Makes no run."""

    def before_runs(self) -> None:
        """Is called, untimed, before each block of runs."""

    @abstractmethod
    def run(self) -> Streamed | None:
        """Makes exactly one run. Without profiling it does nothing else, as it is being timed."""

    @abstractmethod
    def outputs(self) -> Any:
        """Makes one run, and gives arrays in any nest of containers. None if they cannot be had."""

    def after_runs(self, run_ns: int) -> None:
        """Is called, untimed, after each block of runs, with the time of the last."""

    def take_turn(self, turn: Turn) -> Callable[[], Any]:
        """Prepares a turn under load. Gives a function that takes it, and gives its start and its requests."""
        raise WorkerError("it cannot run under load")

    def compilations(self) -> int:
        """Counts what it has compiled so far. Warm-up goes on while that grows."""
        return 0

    def close(self) -> None:
        """Tears down what the load set up."""

    def uses(self) -> dict[str, Any]:
        """Lists the files that it has `read` or `written`, its `modules` with their files, and those it `missed`."""
        return {"read": held_files()}

    def inspect(self) -> dict[str, Any]:
        """Tells what is known of its sockets and its children. Raises if one that it needs has died."""
        return {}

    def begin_profile(self) -> None:
        """Starts the profiler, unless the load has."""

    @abstractmethod
    def end_profile(self) -> str:
        """Writes a trace of every profiled run so far and returns its path, or that of a folder with its parts."""


class Suite(Workload):
    """A workload with many cases. Its runs are those of the case that is entered."""

    needs_numpy = False

    @abstractmethod
    def collect(self, files: list[str] | None, other_root: str | None, tryout_s: float, hold: Hold) -> None:
        """Finds its cases, in these `files` or in all, and holds with the listing for the life of the process.

        With `other_root`, it watches from now on for the use of anything that differs in that tree, and
        `try_case` calls a case's function for `tryout_s` unless it sees such a use.
        """

    @abstractmethod
    def try_case(self, name: str) -> Outcome:
        """Runs one of its cases untimed, with its own checks."""

    @abstractmethod
    def enter(self, name: str, hold: Hold) -> Outcome:
        """Sets one of its cases up, holds while it is timed, and finishes it. It may end without holding."""

    @abstractmethod
    def set_loops(self, loops: int) -> None:
        """Has each run of the case that is entered call its function this many times."""
