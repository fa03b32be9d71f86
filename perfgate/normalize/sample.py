"""What one process measured. Runs within a process are not independent, so this is the unit of statistics."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from perfgate.normalize.profile import Profile
from perfgate.stats.arrays import Floats, median_of


@dataclass
class Sample:
    """A measure that the source does not give is None."""

    blocks_us: Floats  # The median of each block of runs.
    p95_us: float | None = None
    profile: Profile | None = None
    load_us: float | None = None
    peak_bytes: float | None = None
    runtime: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    interleaved: bool = True  # If so, block i of every side ran in the same round, as did profiled run i.

    @classmethod
    def of_profile(cls, profile: Profile) -> Self:
        """For a trace that was made elsewhere, where profiled runs are all that there is."""
        return cls(np.median(profile.run_us, keepdims=True), p95(profile.run_us), profile, interleaved=False)

    def stretched(self, by: float) -> Self:
        return replace(self, blocks_us=self.blocks_us * (1 + by))

    def metric(self, name: str) -> float | None:
        if name == "latency":
            return median_of(self.blocks_us)
        return {"p95": self.p95_us, "load_time": self.load_us, "memory": self.peak_bytes}[name]


def p95(runs_us: Floats) -> float | None:
    return float(np.percentile(runs_us, 95)) if runs_us.size > 1 else None
