"""One untimed process of a side, which finds its cases, what they load and how they behave."""

import random
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from perfgate.normalize.sample import Role
from perfgate.run.channel import call
from perfgate.run.session import Purpose, Session
from perfgate.run.side import RefusedError, Side, SideError, own_case, raise_for
from perfgate.run.usage import Usage
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import Listing, Saved
from perfgate.worker.serve import Requests


class Tryout(NamedTuple):
    """What one untimed run of a case gave."""

    outputs: list[Saved] = []  # noqa: RUF012
    units: Sequence[str] = ()  # Of the values that it reports itself.
    namesakes: int = 1  # How many results had its name.
    code: str = ""  # A hash of the side's own Python code that it ran, if that is known.
    threads: int = 1
    busy_cores: float = 1.0


class ReportedError(RefusedError):
    """A program reported an error for a case, as it also does for one that the machine cannot run."""

    def __init__(self, role: Role, why: str) -> None:
        super().__init__(role, f"the benchmark failed: {why}")
        self.why = why


class Probe(ABC):
    """Runs one side with every hook. Its failures are raised as errors of that side."""

    @abstractmethod
    def list_cases(self) -> Listing | None:
        """Starts the side. Returns the cases that it holds, or None if it is no suite."""

    @abstractmethod
    def try_case(self, side: Side, saves_outputs: bool) -> Tryout:
        """Runs the case of a side that shares this one's process."""

    @abstractmethod
    def close(self, error: BaseException | None = None) -> Usage:
        """Ends it, and returns all that it has used."""


class WorkerProbe(Probe):
    """Probes in a session of one side, and starts another if a case leaves that in no state to go on."""

    def __init__(self, side: Side, rng: random.Random, scratch: Scratch) -> None:
        self._side = side
        self._rng = random.Random(rng.random())
        self._scratch = scratch
        self._session: Session | None = None
        self._logs: list[Path] = []

    def list_cases(self) -> Listing | None:
        return self._opened().loaded[self._side.role].listing

    def try_case(self, side: Side, saves_outputs: bool) -> Tryout:
        session = self._opened()
        outputs = []
        try:
            with session.explaining_errors():
                traits = session.enter({side.role: own_case(side)})[side.role].traits
                if saves_outputs:
                    folder = self._scratch.new_directory("outputs")
                    outputs = session.pair.ask(side.role, call(Requests.save_outputs, str(folder), False)).outputs
                outcome = session.pair.ask(side.role, call(Requests.try_runs))
                raise_for(outcome, side)
                if not side.discovered:  # For a suite, once at its end is enough.
                    session.log_what_is_held()
                session.leave()
        except SideError as error:
            if not session.is_between_cases:
                self.close(error)
            raise
        units = [] if traits.unit is None else [traits.unit]
        return Tryout(outputs, units, code=outcome.code, threads=outcome.threads, busy_cores=outcome.busy_cores)

    def close(self, error: BaseException | None = None) -> Usage:
        session, self._session = self._session, None
        if session:
            session.__exit__(type(error) if error else None, error, None)
        return Usage.of_logs(self._logs)

    def _opened(self) -> Session:
        if self._session and self._session.is_spent:
            self.close()
        if self._session is None:
            session = Session({self._side.role: self._side}, Purpose(is_probe=True), self._rng, self._scratch)
            self._logs += session.logs.values()
            self._session = session.__enter__()
        return self._session
