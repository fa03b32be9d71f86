"""One of the things being compared, ready to run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from perfgate.errors import PerfgateError, redacted
from perfgate.normalize.sample import Role
from perfgate.normalize.source import NO_SOURCE, Source
from perfgate.worker.contract import CaseSpec, Outcome, Spec

if TYPE_CHECKING:
    from perfgate.run.forks import ForkServers


class Launch:
    """How a side is started. Only the sampler of its kind looks into it."""

    @property
    def process(self) -> object:
        """Equal for the launches of cases that one process can serve."""
        return id(self)


@dataclass(frozen=True, kw_only=True)
class Server:
    """How to start a side's server."""

    words: list[str]  # With {port} still in them.
    env: Mapping[str, str] = field(repr=False)
    ready: str | None  # A path.
    cores: int | None  # 0 leaves that to the system, and None takes all but the client's.


@dataclass(frozen=True, kw_only=True)
class Load:
    """How many requests are made at once: of a function in the worker, or of a server."""

    clients: int
    rate: float  # Requests a second, if there are no `clients`.
    items: int | None  # In each request, if the config says.
    tolerates_failures: bool
    labels: list[str]  # Of each request of a list, if they are not all the same.


@dataclass(frozen=True, kw_only=True)
class WorkerLaunch(Launch):
    """Starts a side in a worker process."""

    spec: Spec
    entry: CaseSpec = field(default_factory=CaseSpec, repr=False)
    cores: int  # To pin it to. 0 leaves that to the system.
    noun: str = "benchmark"  # For what the worker runs, in an error's message.
    may_spawn: bool = False  # Whether its runs may start any threads and child processes.
    is_suite: bool = False  # If so, its start is no part of any case.
    forks: "ForkServers | None" = None
    load: Load | None = None
    server: Server | None = None
    is_perfgates: bool = False  # Whether it is perfgate's own client, which runs under perfgate's Python.

    @property
    def process(self) -> object:
        return id(self) if self.load else self.spec


KindOfLaunch = TypeVar("KindOfLaunch", bound=Launch)


@dataclass(frozen=True, kw_only=True)
class Side:
    """One version of one case, built and ready to run."""

    role: Role
    kind: str
    launch: Launch
    root: Path  # Its working directory.
    interpreter: str
    installation: object  # The runner does not look into it. `Installation.of` gives it to the layers that do.
    env: Mapping[str, str] = field(repr=False)
    timeout_s: float
    fingerprint: str | None = None  # A hash of its files and settings. None if it is not known which files count.
    content: str | None = None  # The same without its checkout's path, if its build may have written that into them.
    runtime_folders: tuple[Path, ...] = ()  # In its own tree, if it takes the runtime from there.
    own_dims: Mapping[str, int] | None = None  # The sizes that its own config gives, where they differ.
    has_the_case: bool = True  # False if its own config lacks the size that the head asks for.
    must_match_outputs: bool = False  # Whether only equal outputs can show that it does the same job as the head.
    size_bytes: int | None = None  # Of the files that are run.
    source: Source = NO_SOURCE  # Where the lines that its ops came from are looked up.
    discovered: str = ""  # The case's name in this side's own suite.
    slowdown: float = 0.0  # A planted one, for calibration.
    # Is entered around each of its turns, if it must first put its files in a place that the sides share.
    turn: Callable[[], AbstractContextManager[None]] | None = field(default=None, repr=False)

    def launched_as(self, launch_type: type[KindOfLaunch]) -> KindOfLaunch:
        assert isinstance(self.launch, launch_type)
        return self.launch


def own_case(side: Side) -> CaseSpec:
    return side.launched_as(WorkerLaunch).entry | CaseSpec(name=side.discovered)


def with_names(sides: Mapping[Role, Side], names: Mapping[Role, str]) -> dict[Role, Side]:
    """Gives the sides of a suite's case, which has that name in each."""
    return {role: replace(side, discovered=names[role]) for role, side in sides.items()}


def process_key(sides: Mapping[Role, Side]) -> str:
    """Returns a key that is equal for the cases that one pair of processes can serve."""
    return repr([(s.role, s.launch.process, s.interpreter, s.root, s.timeout_s) for s in sides.values()])


class SideError(PerfgateError):
    """One side could not be run. For the base, a stored baseline may stand in."""

    def __init__(self, role: Role, reason: str) -> None:
        super().__init__(f"at the {role}, {reason}")
        self.role = role
        self.reason = redacted(reason)


class InputsError(SideError):
    """A side's inputs could not be made."""


class RejectedInputsError(SideError):
    """A side loads, but fails on every input that was tried."""


class OtherInputsError(SideError):
    """A side runs, but not on any inputs that the head takes too."""


class OtherKindError(SideError):
    """A side is another kind of benchmark than the head."""


class UnequalSidesError(SideError):
    """The sides run, but are not alike, so that a comparison would hide a change."""


class AbsentError(SideError):
    """A side's suite lacks the case."""


class SkippedError(AbsentError):
    """A side's suite skips the case."""

    def __init__(self, role: Role, why: str) -> None:
        super().__init__(role, f"the benchmark is skipped: {why}")
        self.why = redacted(why)


class FailedBeforeError(AbsentError):
    """An earlier side fails on a case of a suite that otherwise runs there."""


class RefusedError(SideError):
    """A side's own code started, and then failed."""


class TooSlowError(RefusedError):
    """A case ran past the timeout that its suite gives it."""


def raise_for(outcome: Outcome, side: Side) -> None:
    """Raises the error that an outcome stands for, if it stands for one."""
    message = outcome.message.replace(f"{side.root}/", "").strip()
    match outcome.state:
        case "failed":
            raise RefusedError(side.role, f"the benchmark failed: {message}")
        case "too slow":
            raise TooSlowError(side.role, f"{message}. Raise its `timeout`, or skip it")
        case "skipped":
            raise SkippedError(side.role, message)
        case "absent":
            fix = "If its name changes from run to run, give it a fixed one"
            raise AbsentError(side.role, f"the suite has no such benchmark. {fix}")


def reason_of(error: Exception) -> str:
    """Gives the message without "at the head", for a place where there is no head or base to tell apart."""
    return error.reason if isinstance(error, SideError) else str(error)


@contextmanager
def blaming(role: Role) -> Iterator[None]:
    """Turns any error into one of that side."""
    try:
        yield
    except SideError:
        raise
    except PerfgateError as error:
        raise SideError(role, str(error)) from error
