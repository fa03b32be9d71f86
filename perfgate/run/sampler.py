"""What every way of taking samples has in common."""

import random
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from perfgate.normalize.sample import Sample
from perfgate.run.side import Side
from perfgate.system.filenames import safe_name
from perfgate.system.scratch import Scratch


@dataclass(frozen=True)
class Bench:
    """What stays the same for all cases."""

    scratch: Scratch
    seed: int | None = None
    keep_traces: Path | None = None


class Sampler(ABC):
    """`sides[0]` is the head, whose inputs drive the others."""

    def __init__(self, sides: list[Side], bench: Bench) -> None:
        self.sides, self.bench = sides, bench
        self.rng = random.Random(bench.seed)
        self.taken = 0
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def sample(self, profile: bool) -> list[Sample]:
        """One fresh process for each side."""
        self.taken += 1
        return self.take(profile)

    @abstractmethod
    def take(self, profile: bool) -> list[Sample]: ...

    def keep(self, trace: Path, side: Side) -> None:
        if self.bench.keep_traces:
            folder = self.bench.keep_traces / safe_name(self.sides[0].case.name)
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(trace, folder / f"{side.label}-{self.taken}{trace.suffix}")
