"""What every way of taking samples has in common."""

import random
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from perfgate.errors import PerfgateError, first_line
from perfgate.measures import Measure
from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Profiling, Role, Sample
from perfgate.normalize.start_up import LineCost
from perfgate.options import RunOptions
from perfgate.run.exploration import Exploration
from perfgate.run.side import Side
from perfgate.system.filenames import safe_name
from perfgate.system.scratch import Scratch

Samples = dict[Role, Sample]


@dataclass(eq=False)
class Subject:
    """One case's live sides, what their samples must hold, and what sampling has cost and found so far."""

    name: str
    sides: Mapping[Role, Side]
    measures: Sequence[Measure] = ()  # Those that need more runs or fresh processes get them.
    needs_modules: bool = False  # Whether every profile must give its ops' modules.
    needs_counts: bool = False  # Whether a budget is about ops, so that even a suite's case must be profiled.
    rtol: float = 0.0  # For comparing outputs.
    patience: float = 1.0  # Times the usual: how long disturbed workers run on, and how steady they must be.
    findings: Findings = field(default_factory=Findings)
    taken: int = 0
    seconds: float = 0.0
    can_profile: bool = True

    @property
    def head(self) -> Side:
        return self.sides[Role.HEAD]

    def count_sample(self, seconds: float) -> None:
        self.taken, self.seconds = self.taken + 1, self.seconds + seconds

    def record(self, **findings: Any) -> None:
        self.findings = replace(self.findings, **findings)

    def stop_profiling(self, error: PerfgateError) -> None:
        self.can_profile = False
        self.warn(f"A run failed under the profiler, so there are no more profiles: {first_line(str(error))}")

    def warn(self, warning: str) -> None:
        self.record(warnings=list(dict.fromkeys([*self.findings.warnings, warning])))


Outcomes = Mapping[Subject, Samples | PerfgateError]


class Sampler(ABC):
    """Runs sides to take samples of them. Its caller decides how many to take."""

    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        self.options, self.scratch = options, scratch
        self.rng = random.Random(options.seed)

    @abstractmethod
    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        """Takes at most one sample of each subject, in a new process for each side. One left out can be asked again."""

    def sample_one(self, subject: Subject, profiling: Profiling) -> Samples:
        outcome = None
        while outcome is None:
            outcome = self.sample({subject: profiling}).get(subject)
        if isinstance(outcome, PerfgateError):
            raise outcome
        return outcome

    def explore(self, sides: Mapping[Role, Side], traces: bool, stack: ExitStack) -> Exploration | None:
        """Lists each side's suite, or gives None if the head is no suite. It `traces` which cases a change affects."""
        return None

    def trace_start_up(self, subject: Subject) -> Mapping[Role, list[LineCost]]:
        """Starts the head and the base once more, to find what each line of their code adds to the start."""
        return {}

    def clock(self) -> float:
        return time.monotonic()

    def keep(self, trace: Path, subject: Subject, role: Role) -> None:
        """Copies a trace to the folder of --keep-traces, if there is one."""
        if self.options.keep_traces:
            folder = self.options.cwd / self.options.keep_traces / safe_name(subject.name)
            folder.mkdir(parents=True, exist_ok=True)
            copy = partial(shutil.copytree, dirs_exist_ok=True) if trace.is_dir() else shutil.copyfile
            copy(trace, folder / f"{role}-{subject.taken + 1}{trace.suffix}")


class OneByOne(Sampler):
    """A sampler that gives each subject processes of its own."""

    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        found: dict[Subject, Samples | PerfgateError] = {}
        for subject, profiling in wanted.items():
            started = self.clock()
            try:
                found[subject] = self.take(subject, profiling)
            except PerfgateError as error:
                found[subject] = error
            subject.count_sample(self.clock() - started)
        return found

    @abstractmethod
    def take(self, subject: Subject, profiling: Profiling) -> Samples: ...
