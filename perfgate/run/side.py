"""One of the things being compared, ready to run."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Role
from perfgate.normalize.source import NO_SOURCE, Source
from perfgate.run.interpreter import worker_environment
from perfgate.runtimes.graph import Graph
from perfgate.worker.contract import Spec


@dataclass(frozen=True)
class Side:
    role: Role
    case: Case  # This side's own settings, at the head's dimensions.
    root: Path
    python: str
    env: Mapping[str, str]
    spec: Spec | None = None  # None for a command.
    input_files: Mapping[str, Path] = field(default_factory=dict)
    fingerprint: str | None = None  # Of all that could change a timing but the runtime. None if in doubt.
    stretch: float = 0.0  # A planted slowdown, for calibration.
    sample_files: tuple[Path, ...] = ()
    command: tuple[str, ...] = ()
    runtime_folders: tuple[Path, ...] = ()  # In its own tree, if it takes the runtime from there.
    own_dims: Mapping[str, int] | None = None  # The sizes that its own config gives, where they differ.
    has_the_case: bool = True  # False if its own config lacks the size that the head asks for.
    size_bytes: int | None = None  # Of a model's files.
    tracked: Collection[str] = ()  # The files in its tree, for a benchmark in Python.
    sources: Collection[str] | None = None  # Those that it may read, if it declares them.
    source: Source = NO_SOURCE  # Where the lines that its nodes came from are looked up.

    def cannot_differ_from(self, other: "Side") -> bool:
        mine, theirs = ((side.fingerprint, side.python, side.runtime_folders, side.stretch) for side in (self, other))
        return self.fingerprint is not None and mine == theirs

    @property
    def worker_variables(self) -> dict[str, str]:
        return dict(self.env) if self.case.benchmark.python else worker_environment(self.env)

    @property
    def graph(self) -> Graph:
        return self.case.benchmark.model_runtime.read_graph(Path(self.spec["model"])) if self.spec else Graph()

    @property
    def cores_needed(self) -> int:
        """0 where the runtime decides."""
        benchmark = self.case.benchmark
        return 0 if benchmark.accelerators or benchmark.options.execution_mode == "parallel" else benchmark.threads


class SideError(PerfgateError):
    """One side could not be run. For the base, a stored baseline may stand in."""

    def __init__(self, role: Role, reason: str) -> None:
        super().__init__(f"at the {role}, {reason}")
        self.role, self.reason = role, reason


class InputsError(SideError):
    """A side's inputs could not be made."""


class RejectedInputsError(SideError):
    """A side loads, but fails on every input that was tried."""


class OtherInputsError(SideError):
    """A side runs, but not on any inputs that the head takes too."""


class OtherKindError(SideError):
    """A side is a model where the head is a command, or the like."""


def reason_of(error: PerfgateError) -> str:
    """The message without "at the head", for a place where there is no head or base to tell apart."""
    return error.reason if isinstance(error, SideError) else str(error)


class CommandError(SideError):
    """A side's command starts, but fails."""


@contextmanager
def blaming(role: Role) -> Iterator[None]:
    try:
        yield
    except SideError:
        raise
    except PerfgateError as error:
        raise SideError(role, str(error)) from error
