"""The samples of each side, and the intervals that they support."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from statistics import fmean, median, mode

from perfgate.measures import LATENCY
from perfgate.normalize.findings import OutputDifference
from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import Role, Sample, by_job
from perfgate.normalize.source import NO_SOURCE, Source
from perfgate.result import Mode
from perfgate.stats.arrays import Floats, median_of
from perfgate.stats.intervals import MIN_PAIRS, Interval, Risk, sequential
from perfgate.stats.jobs import job_error

CROWDED_FOR_POOLS = 0.05

# A sample's values of one quantity: one for each round if there were rounds, else just one.
Reading = Callable[[Sample], Floats]


@dataclass
class Series:
    """One side's samples: either processes of this job, or what other jobs recorded."""

    samples: list[Sample] = field(default_factory=list)
    live: bool = True
    machine: str | None = None  # Set if these are from another kind of machine.
    source: Source = NO_SOURCE
    later_profiles: list[Profile] = field(default_factory=list)  # Taken once the verdict stood, only to explain it.

    @property
    def profiles(self) -> list[Profile]:
        return [sample.profile for sample in self.samples if sample.profile]

    @property
    def ran_in_workers(self) -> bool:
        return any(sample.interleaved for sample in self.samples)

    @property
    def blind_spot(self) -> str:
        """Says why a slower server would not show in most of the samples, if it would not."""
        return mode(["", *(sample.blind_spot for sample in self.samples)])

    def logs(self, read: Reading) -> list[float]:
        """Returns the log of the median reading: one for each live process, or for each recorded job."""
        return [fmean([sample.logs(read)[1] for sample in job]) for job in by_job(self.samples)]

    def typical(self, read: Reading) -> float:
        return math.exp(median(self.logs(read)))


@dataclass(frozen=True)
class Evidence:
    """All that a case is judged on: the samples of each side, or why a side has none."""

    head: Series
    base: Series | None = None
    anchor: Series | None = None
    history: Series | None = None  # Stored recordings, which show how much jobs on this machine differ.
    identical: bool = False
    noise: float = 0.15
    no_base: str | None = None  # Why there is none, though the base has this case.
    no_anchor: str | None = None  # Why there is none, though the anchor has this case.
    outputs: list[OutputDifference] = field(default_factory=list)

    @property
    def series(self) -> dict[Role, Series]:
        by_role = {Role.HEAD: self.head, Role.BASE: self.base, Role.ANCHOR: self.anchor}
        return {role: series for role, series in by_role.items() if series}

    @property
    def mode(self) -> Mode:
        if self.identical:
            return "identical"
        return "new" if self.base is None else "paired" if self.base.live else "stored"

    @property
    def obstacle(self) -> str | None:
        """Why the sides cannot be compared, though they should be."""
        sources = sorted({sample.source for series in self.series.values() for sample in series.samples} - {""})
        if len(sources) > 1:
            return f"these are from different profilers ({' and '.join(sources)}). Use one profiler for both"
        if self.base and not self.fed_like_the_head(self.base):
            return "the stored timings were recorded on other inputs. Record them again with `perfgate update`"
        return self.no_base

    @property
    def compared_base(self) -> Series | None:
        """The base, unless it is identical to the head or cannot be compared with it."""
        return None if self.identical or self.obstacle else self.base

    @property
    def timed_base(self) -> Series | None:
        """The compared base, unless its timings are from another kind of machine."""
        base = self.compared_base
        return None if base is None or base.machine else base

    @property
    def waited_share(self) -> float | None:
        shares = [each.waited_share for series in self.series.values() for each in series.samples if each.interleaved]
        return round(fmean(shares), 3) if shares else None

    def fed_like_the_head(self, series: Series) -> bool:
        if series.live or not self.head.samples or not (ids := self.head.samples[0].inputs):
            return True
        return not set(ids).isdisjoint(series.samples[0].inputs)


def ratio(
    head: Series, base: Series, read_head: Reading, read_base: Reading, noise: float, risk: Risk, waits: bool = True
) -> Interval:
    """Estimates head / base - 1, with its interval. `waits` says that waits for a core were left out of the values."""
    if base.live:
        found = sequential(log_ratios(head, base, read_head, read_base), risk)
        down, up = uncertainty(head, base) if waits else (0, 0)
        return replace(found, low=found.low - down, high=found.high + up).exp(1)
    head_logs, base_logs = head.logs(read_head), base.logs(read_base)
    recorded = [base_logs] if head.live else [base_logs, head_logs]
    variance = 1 / len(base_logs) + (1 if head.live else 1 / len(head_logs))
    own = _within_job(head, [value - fmean(base_logs) for value in head_logs], risk)
    return own.widened(*job_error(recorded, noise, variance, 2, risk.alpha)).exp(1)


def uncertainty(head: Series, base: Series) -> tuple[float, float]:
    """Returns by how far the true log ratio may lie below and above the measured one, from waits and rounding."""
    parts = crowded_threads(head, base), doubt_of(base) - doubt_of(head)
    rounding = _rounding_of(head) + _rounding_of(base)
    return rounding + sum(max(each, 0) for each in parts), rounding + sum(max(-each, 0) for each in parts)


def _rounding_of(series: Series) -> float:
    """Returns the share by which printed values may be off. Noise that spans several last digits averages that out."""
    rounded = [sample for sample in series.samples if sample.rounding]
    return rounded[0].rounding if 0 < len({sample.value(LATENCY) for sample in rounded}) <= 2 else 0.0


def doubt_of(series: Series) -> float:
    doubts = sorted(sample.doubt for sample in series.samples)
    return doubts[len(doubts) // 4] if doubts else 0.0


def threads_of(series: Series) -> int:
    return round(median(sample.threads for sample in series.samples))


def crowded_threads(head: Series, base: Series) -> float:
    """Returns the log of the cores that the head uses over the base's if the machine was crowded, and else zero.

    A pool then gains little from its threads, so the side with more may look slower than it is, by up to that factor.
    """
    samples = head.samples + base.samples
    is_crowded = samples and fmean(sample.waited_share for sample in samples) >= CROWDED_FOR_POOLS
    if not is_crowded:
        return 0.0
    now, was = (min(threads_of(each), each.samples[0].cores) for each in (head, base))
    return math.log(now / was)


def level(head: Series, read: Reading, history: list[float], noise: float, risk: Risk) -> Interval:
    """Estimates the head's absolute value in a typical job, with its interval."""
    logs = head.logs(read)
    recorded = [each for each in (history, [] if head.live else logs) if each]
    variance = 1 if head.live else 1 / len(logs)
    return _within_job(head, logs, risk).widened(*job_error(recorded, noise, variance, 1, risk.alpha)).exp()


def fraction(head: Series, values: list[float], risk: Risk) -> Interval:
    """Estimates a share of time. It needs no allowance for job noise, which leaves shares much the same."""
    found = sequential(values, risk) if len(values) >= MIN_PAIRS else Interval.point(fmean(values))
    return Interval(found.estimate, max(0.0, found.low), min(1.0, found.high), head.live)


def _within_job(series: Series, values: list[float], risk: Risk) -> Interval:
    return sequential(values, risk) if series.live else Interval.point(fmean(values))


def log_ratios(head: Series, base: Series, read_head: Reading, read_base: Reading) -> list[float]:
    """Returns log(head / base) for each pair of processes, as a median that ignores disturbed rounds."""
    values = []
    for ours, theirs in zip(head.samples, base.samples, strict=True):
        now, was = ours.logs(read_head)[0], theirs.logs(read_base)[0]
        values.append(median_of(now - was) if ours.interleaved else median_of(now) - median_of(was))
    return values
