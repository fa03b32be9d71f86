"""What every way of taking samples has in common."""

import random
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from perfgate.errors import PerfgateError
from perfgate.measures import Measure
from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Effort, Profiling, Role, Sample
from perfgate.options import RunOptions
from perfgate.run.probe import Probe
from perfgate.run.side import Side
from perfgate.run.usage import Usage
from perfgate.system.files import safe_name
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import LineCost

clock = time.monotonic  # By which the cost of samples is counted.
Samples = dict[Role, Sample]
UsageCheck = Callable[[Mapping[Role, Side], Mapping[Role, Usage]], None]


@dataclass(eq=False)
class Subject:
    """One case's live sides, what their samples must hold, and what sampling has cost and found so far."""

    name: str
    sides: Mapping[Role, Side]
    measures: Sequence[Measure] = ()  # Those that need more runs or fresh processes get them.
    needs_modules: bool = False  # Whether every profile must give its ops' modules.
    needs_counts: bool = False  # Whether a budget is about ops, so that even a suite's case must be profiled.
    needs_outputs: bool = False  # Whether to compare them without any loss, and even those of a suite's case.
    rtol: float = 0.0  # For comparing outputs.
    patience: float = 1.0  # Times the usual: how long disturbed workers run on, and how steady they must be.
    effort: Effort = Effort.FULL  # For its next pair.
    is_self_contained: bool = False  # Whether its processes leave files, ports and devices alone.
    runs_apart: bool = False  # Whether its sides cannot run at the same time.
    findings: Findings = field(default_factory=Findings)
    taken: int = 0
    seconds: float = 0.0
    peak_bytes: int = 0  # The most that the processes of one pair have held together.

    @property
    def head(self) -> Side:
        return self.sides[Role.HEAD]

    @property
    def min_runs(self) -> int:
        return max((measure.min_runs for measure in self.measures), default=1)

    def count_sample(self, seconds: float) -> None:
        self.taken += 1
        self.seconds += seconds

    def record(self, **findings: Any) -> None:
        self.findings = replace(self.findings, **findings)

    def warn(self, warning: str) -> None:
        self.record(warnings=list(dict.fromkeys([*self.findings.warnings, warning])))


Outcomes = dict[Subject, Samples | PerfgateError]


class Sampler(ABC):
    """Runs sides to take samples of them. Its caller decides how many to take."""

    def __init__(self, options: RunOptions, scratch: Scratch, check_usage: UsageCheck) -> None:
        """`check_usage` raises SideError if what the sides' processes loaded shows that they cannot be compared."""
        self.options = options
        self.scratch = scratch
        self.rng = random.Random(options.seed)
        self._check_usage = check_usage
        self._checked: set[object] = set()

    @abstractmethod
    def probe(self, side: Side) -> Probe:
        """Makes a probe of one side. It starts nothing yet."""

    @abstractmethod
    def sample(self, wanted: Mapping[Subject, Profiling]) -> Outcomes:
        """Takes one sample of each subject, in a new process for each side, or gives the reason why it could not."""

    def can_overlap(self, wanted: Mapping[Subject, Profiling]) -> bool:
        """Whether each pair of these subjects needs only one core, and may run beside other pairs."""
        return False

    def trace_start_up(self, subject: Subject) -> Mapping[Role, list[LineCost]]:
        """Starts the head and the base once more, to find what each line of their code adds to the start."""
        return {}

    def check_loaded(self, sides: Mapping[Role, Side], used: Mapping[Role, Usage]) -> None:
        """Checks what one pair's processes loaded, unless an earlier pair loaded just the same."""
        key = frozenset((sides[role].root, usage) for role, usage in used.items())
        if key not in self._checked:
            self._check_usage(sides, used)
            self._checked.add(key)

    def keep(self, trace: Path, subject: Subject, role: Role) -> None:
        """Copies a trace to the folder of --keep-traces, if there is one."""
        if self.options.keep_traces:
            folder = self.options.cwd / self.options.keep_traces / safe_name(subject.name)
            folder.mkdir(parents=True, exist_ok=True)
            copy = partial(shutil.copytree, dirs_exist_ok=True) if trace.is_dir() else shutil.copyfile
            copy(trace, folder / f"{role}-{subject.taken + 1}{trace.suffix}")
