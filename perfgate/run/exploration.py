"""What the suites of the sides hold, and how each case ends when it is run once."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from perfgate.measures import LATENCY, Measure
from perfgate.normalize.sample import Role
from perfgate.run.side import AbsentError, RefusedError, SideError


@dataclass(frozen=True)
class Entry:
    """One case of a suite."""

    measures: tuple[Measure, ...] = (LATENCY,)  # Those that it is there to give.
    file: str = ""  # The one that defines it, if that is known.
    signature: str = ""  # Equal for two cases with the same code and parameters.
    place: str = ""  # Equal for two cases at the same position among one function's, in files with the same text.


@dataclass(frozen=True)
class Listing:
    """One side's suite, in the order in which it runs."""

    cases: Mapping[str, Entry]
    skipped: Mapping[str, str] = field(default_factory=dict)  # Whole files, with the reasons.
    left_out: Sequence[str] = ()  # The names of what perfgate does not judge.


class Tryout(NamedTuple):
    """How one untimed run of a case ended."""

    state: Literal["ran", "skipped", "failed", "absent", "too slow"] = "ran"
    message: str = ""
    is_affected: bool = True  # False only if it surely used nothing that differs at the other side.

    def fault(self, role: Role) -> SideError | None:
        """Gives the reason why a side cannot be timed, if there is one."""
        if self.state == "failed":
            return RefusedError(role, f"the benchmark failed: {self.message}")
        if self.state == "too slow":
            return RefusedError(role, f"{self.message}. Raise its `timeout`, or skip it")
        if self.state == "skipped":
            return AbsentError(role, f"the benchmark is skipped: {self.message}")
        absent = "the suite has no such benchmark. If its name changes from run to run, give it a fixed one"
        return AbsentError(role, absent) if self.state == "absent" else None


class Exploration(ABC):
    """The suites of some sides, open for tryouts. The head's is always listed."""

    def __init__(self, listings: Mapping[Role, Listing], base_fault: SideError | None) -> None:
        self.listings, self.base_fault = listings, base_fault

    @abstractmethod
    def try_case(self, names: Mapping[Role, str]) -> Mapping[Role, Tryout]:
        """Runs a case once on each of these sides, under the name that it has there."""
