"""What every way of taking samples has in common."""

import random
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path

from perfgate.normalize.findings import Findings
from perfgate.normalize.sample import Role, Sample
from perfgate.options import RunOptions
from perfgate.run.side import Side
from perfgate.system.filenames import safe_name
from perfgate.system.scratch import Scratch


class Sampler(ABC):
    """Sides in, samples out. It never decides how many samples to take; the gate does."""

    def __init__(self, sides: Mapping[Role, Side], options: RunOptions, scratch: Scratch) -> None:
        self.sides, self.options, self.scratch = sides, options, scratch
        self.head = sides[Role.HEAD]
        self.rng = random.Random(options.seed)
        self.taken = 0
        self.seconds = 0.0
        self.findings = Findings()

    def sample(self, profile: bool) -> dict[Role, Sample]:
        """One fresh process for each side."""
        self.taken += 1
        started = self.clock()
        samples = self.take(profile)
        self.seconds += self.clock() - started
        return samples

    @abstractmethod
    def take(self, profile: bool) -> dict[Role, Sample]: ...

    def clock(self) -> float:
        return time.monotonic()

    def keep(self, trace: Path, role: Role) -> None:
        if self.options.keep_traces:
            folder = self.options.cwd / self.options.keep_traces / safe_name(self.head.case.name)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trace, folder / f"{role}-{self.taken}{trace.suffix}")
