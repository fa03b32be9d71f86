"""What one process measured. Runs within a process are not independent, so this is the unit of statistics."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, StrEnum, auto
from typing import Self, cast

import numpy as np
from more_itertools import map_reduce

from perfgate.measures import LATENCY, MEASURES, SIZE, THROUGHPUT, Measure
from perfgate.normalize.profile import Profile
from perfgate.stats.arrays import Floats, median_of
from perfgate.worker.contract import CompilerEvent

# Stands for the inputs of recordings that do not say what they were fed.
INPUTS_OF_FORMAT_1 = "format 1"
# The blind spots of a sample.
SLOW_CLIENT = (
    "the client was the bottleneck, so a slower server would not show. Give each request more work, lower the load, "
    "or make the client quicker"
)
CACHED = (
    "the replies say that the prompt came from the server's cache, so the work on it was not timed. Put {n} at the "
    "start of the prompt, which makes each one new"
)


class Role(StrEnum):
    """Which version a side of a comparison is."""

    HEAD = "head"
    BASE = "base"
    ANCHOR = "anchor"  # The last approved state, which drift is measured from.


def peer(number: int) -> Role:
    """Returns the role of one of many versions that take turns with the head."""
    return cast(Role, f"version {number}")


class Effort(Enum):
    """How long a pair runs."""

    BRIEF = "a few milliseconds"
    FULL = "the usual"
    PATIENT = "the usual, after a warm-up in which most caches fill"


class Profiling(Enum):
    """What a sample's profile is needed for."""

    NOTHING = auto()
    COUNTS = auto()  # Which ops run, and how often.
    TIMES = auto()


@dataclass
class Sample:
    """The values that one process gave for each measure, with its profile."""

    values: dict[Measure, Floats]  # One value, or one for each round. A measure that the source lacks is absent.
    profile: Profile | None = None
    runtime: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    interleaved: bool = True  # If so, round i of every side ran at the same time, as did profiled run i.
    source: str = ""  # The kind of trace, if the values come from one.
    inputs: tuple[str, ...] = ()  # Ids of what a model was fed. Samples that share none cannot be compared.
    job: int | None = None  # Recorded samples with one number are of one job. None is a job of its own.
    threads: int = 1  # How many threads and processes did a real part of a run's work.
    cores: int = 1  # How many they were given.
    waited_share: float = 0.0  # Of the runs' wall time: spent waiting for a core, and left out of the values.
    child_bytes: int = 0  # The part of its memory that child processes held.
    doubt: float = 0.0  # The log of how much longer a run may be than it reads, as too much may have been left out.
    rounding: float = 0.0  # The share by which a printed value may be off.
    is_forked: bool = False  # Whether its process was forked right before its first call.
    blind_spot: str = ""  # Why a slower server would not show in it, if it would not.
    # Microseconds of the imports, the load and the first run.
    phases: Mapping[str, float] = field(default_factory=dict)
    compiler_events: Sequence[CompilerEvent] = ()
    lines: Mapping[Measure, tuple[str, int] | None] = field(default_factory=dict)  # That allocate what it measures.
    _logs: dict[object, tuple[Floats, float]] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of_profile(cls, profile: Profile) -> Self:
        """Makes a sample from a trace recorded elsewhere, whose profiled runs are the only timings."""
        return cls(values_of_runs(profile.run_us[np.newaxis]), profile, interleaved=False, source=profile.source)

    def slowed(self, by: float) -> Self:
        return replace(self, values=self.values | {LATENCY: self.values[LATENCY] * (1 + by)})

    def completed(self, items: float | None, size_bytes: float | None = None) -> Self:
        """Adds throughput and size, which follow from the case. Stated `items` overrule a stream's own."""
        derived = {THROUGHPUT: items / self.values[LATENCY] * 1e6 if items else None, SIZE: size_bytes}
        return replace(self, values=self.values | as_values(derived))

    def logs(self, read: "Callable[[Sample], Floats]") -> tuple[Floats, float]:
        """Returns the logs of a reading, and the log of its median. They are cached, as every look asks again."""
        if read not in self._logs:
            self._logs[read] = np.log(values := read(self)), math.log(median_of(values))
        return self._logs[read]

    def value(self, measure: Measure) -> float | None:
        return median_of(self.values[measure]) if measure in self.values else None


def values_of_runs(runs_us: Floats) -> dict[Measure, Floats]:
    """Computes each measure from run times, which have a row for each round."""
    return as_values({measure: measure.of_runs(runs_us) for measure in MEASURES})


def as_values(found: Mapping[Measure, float | Floats | None]) -> dict[Measure, Floats]:
    return {measure: np.array(value, np.float64, ndmin=1) for measure, value in found.items() if value is not None}


def by_job(samples: Sequence[Sample]) -> list[list[Sample]]:
    return list(map_reduce(samples, lambda sample: object() if sample.job is None else sample.job).values())
