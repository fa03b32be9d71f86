"""One of the things being compared, ready to run."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeVar

from perfgate.errors import PerfgateError, redacted
from perfgate.normalize.sample import Role
from perfgate.normalize.source import NO_SOURCE, Source
from perfgate.worker.contract import Spec


class Launch:
    """How a side is started. Each kind has a subclass, which only its own sampler looks into."""

    @property
    def process(self) -> object:
        """Equal for the launches of cases that one process can serve."""
        return id(self)


@dataclass(frozen=True, kw_only=True)
class WorkerLaunch(Launch):
    """Starts a side in a worker process."""

    spec: Spec
    cores: int  # To pin it to. 0 leaves that to the system.
    activities: Mapping[str, str]  # By request: what the worker was doing, for an error's message.
    may_spawn: bool = False  # Whether its runs may start any threads and child processes.

    @property
    def process(self) -> object:
        return self.spec


class SideDependencies(Protocol):
    """As much of a side's record of dependencies as it takes to compare two."""

    @property
    def digest(self) -> str: ...

    def versions(self) -> Mapping[str, str]: ...


KindOfLaunch = TypeVar("KindOfLaunch", bound=Launch)


@dataclass(frozen=True, kw_only=True)
class Side:
    """One version of one case, built and ready to run."""

    role: Role
    kind: str
    launch: Launch
    root: Path  # Its working directory.
    interpreter: str
    shared_python: str  # One with its dependencies and nothing of its own. Sides with the same packages share it.
    dependencies: SideDependencies
    env: Mapping[str, str] = field(repr=False)
    timeout_s: float
    fingerprint: str | None = None  # A hash of all that could change a timing but the runtime. None if unknown.
    runtime_folders: tuple[Path, ...] = ()  # In its own tree, if it takes the runtime from there.
    own_dims: Mapping[str, int] | None = None  # The sizes that its own config gives, where they differ.
    has_the_case: bool = True  # False if its own config lacks the size that the head asks for.
    must_match_outputs: bool = False  # Whether only equal outputs can show that it does the same job as the head.
    size_bytes: int | None = None  # Of the files that are run.
    source: Source = NO_SOURCE  # Where the lines that its ops came from are looked up.
    discovered: str = ""  # The case's name in this side's own suite.
    slowdown: float = 0.0  # A planted one, for calibration.

    def launched_as(self, launch_type: type[KindOfLaunch]) -> KindOfLaunch:
        assert isinstance(self.launch, launch_type)
        return self.launch

    def cannot_differ_from(self, other: "Side") -> bool:
        mine, theirs = (
            (s.fingerprint, s.dependencies.digest, s.shared_python, s.runtime_folders, s.slowdown)
            for s in (self, other)
        )
        return self.fingerprint is not None and mine == theirs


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
    """The sides run, but are not separate or not alike, so that a comparison would hide a change."""


class AbsentError(SideError):
    """A side's suite lacks the case, or skips it."""


class RefusedError(SideError):
    """The code in a side's worker raised an error. The worker is still alive."""


class ProfilerError(SideError):
    """A side that has run without the profiler failed under it."""


@contextmanager
def under_the_profiler() -> Iterator[None]:
    try:
        yield
    except SideError as error:
        raise ProfilerError(error.role, error.reason) from error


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
