"""What every way of taking samples has in common."""

import random
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Profiling, Role, Sample
from perfgate.options import RunOptions
from perfgate.run.side import Side
from perfgate.system.filenames import safe_name
from perfgate.system.scratch import Scratch

Samples = dict[Role, Sample]


@dataclass(eq=False)
class Subject:
    """One case's live sides, and what sampling them has cost and found so far."""

    sides: Mapping[Role, Side]
    findings: Findings = field(default_factory=Findings)
    taken: int = 0
    seconds: float = 0.0
    patience: float = 1.0  # Times the usual: how long disturbed workers run on, and how steady they must be.
    shared_modules: list[str] | None = None  # The libraries that every side of a benchmark in Python imports.

    @property
    def head(self) -> Side:
        return self.sides[Role.HEAD]


Outcomes = Mapping[Subject, Samples | PerfgateError]


class Sampler(ABC):
    """Sides in, samples out. It never decides how many samples to take; the gate does."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        self.options, self.scratch = options, scratch
        self.rng = random.Random(options.seed)

    @abstractmethod
    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        """At most one sample of each subject, with a new process for each side. One left out can be asked again."""

    def clock(self) -> float:
        return time.monotonic()

    def keep(self, trace: Path, subject: Subject, role: Role) -> None:
        if self.options.keep_traces:
            folder = self.options.cwd / self.options.keep_traces / safe_name(subject.head.case.name)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trace, folder / f"{role}-{subject.taken + 1}{trace.suffix}")


class OneByOne(Sampler):
    """Gives each subject processes of its own."""

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        found: dict[Subject, Samples | PerfgateError] = {}
        for subject, profiling in wanted.items():
            started = self.clock()
            try:
                found[subject] = self.take(subject, profiling)
            except PerfgateError as error:
                found[subject] = error
            subject.taken += 1
            subject.seconds += self.clock() - started
        return found

    @abstractmethod
    def take(self, subject: Subject, profiling: Profiling) -> Samples: ...
