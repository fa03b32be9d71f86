"""A profile as a table of statistics: what `show` prints and `read_trace` returns."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from perfgate.normalize.details import details
from perfgate.normalize.findings import FedInput
from perfgate.normalize.grouping import grouped
from perfgate.normalize.profile import Group, Key, NodeTime, PoolSplit, Profile
from perfgate.normalize.source import Place, Where
from perfgate.stats.arrays import Floats, Integers, median_of


class OpSummary(msgspec.Struct, frozen=True, gc=False):
    """One row of a profile's table. `calls` and `total_us` cover all kept runs; the other times are per run."""

    kind: str
    op: str
    provider: str
    shape: str
    node: str
    calls: int
    total_us: float
    median_us: float | None  # Like `p95_us` and `spread`, None for a profiler without samples.
    p95_us: float | None
    spread: float | None  # The interquartile range over the median.
    share: float
    nodes: list[NodeTime]
    pool: PoolSplit | None
    module: str | None = None  # Only in a table by module or by line, as are the next two.
    file: str | None = None
    line: int | None = None


class Subtotal(msgspec.Struct, frozen=True):
    """Statistics over all rows of one op, or of one of its shapes. Unlike totals, they do not add up."""

    kind: str
    op: str
    provider: str
    shape: str
    median_us: float
    p95_us: float
    spread: float


class TraceSummary(msgspec.Struct, frozen=True, kw_only=True):
    """The per-op statistics of one or more traces."""

    format: int = 1
    source: str
    runs: int
    run_us: float  # The median run with the profiler on; the mean, for a profiler without samples.
    warnings: list[str]
    ops: list[OpSummary]
    inputs: list[FedInput] = []  # What a model was fed.
    files: list[str] = []  # As they were named.
    outside_us: float = 0.0  # The time of the median run that is in no op.
    subtotals: list[Subtotal] = []
    where: list[Where] = []


def summarize(profiles: Sequence[Profile]) -> TraceSummary:
    """Computes per-op statistics over the runs of all the profiles together."""
    warnings = [text for profile in profiles for text in (*profile.defects, *profile.warnings, *profile.gaps())]
    return TraceSummary(
        source=", ".join(dict.fromkeys(profile.source for profile in profiles)),
        runs=sum(profile.runs for profile in profiles),
        run_us=median_of(np.concatenate([profile.run_us for profile in profiles])),
        warnings=list(dict.fromkeys(warnings)),
        ops=sorted(_rows(profiles), key=lambda op: -op.total_us),
        outside_us=max(0.0, round(median_of(np.concatenate(list(map(_outside_ops, profiles)))), 3)),
        subtotals=_subtotals(profiles),
        where=_where(profiles),
    )


def _outside_ops(profile: Profile) -> Floats:
    return profile.run_us - profile.times(*(key for key in profile.groups if key.kind == "op"))


def _rows(profiles: Sequence[Profile]) -> list[OpSummary]:
    """Computes every group's row at once, since growing shapes make tens of thousands."""
    by_key: dict[Key, list[tuple[Group, float]]] = {}
    runs = max(1, sum(profile.runs for profile in profiles))
    for profile in profiles:
        for key, group in profile.groups.items():
            by_key.setdefault(key, []).append((group, profile.runs / runs))
    if not by_key:
        return []
    row_of = dict(zip(by_key, range(len(by_key)), strict=True))
    calls, totals, rows, times = np.zeros(len(by_key)), np.zeros(len(by_key)), [], []
    for profile in (profile for profile in profiles if profile.groups):
        own_rows, groups = [row_of[key] for key in profile.groups], profile.groups.values()
        rows.append(np.repeat(own_rows, [len(group.times_us) for group in groups]))
        times.append(np.concatenate([group.times_us for group in groups]))
        calls[own_rows] += [group.calls * profile.runs for group in groups]
        totals += np.bincount(rows[-1], times[-1], len(by_key)) * profile.runs / len(profile.run_us)
    whole_us = {kind: sum(p.whole_us(kind) * p.runs for p in profiles) for kind in {key.kind for key in by_key}}
    has_samples, run_count = all(p.has_samples for p in profiles), sum(len(p.run_us) for p in profiles)
    percentiles = _percentiles(np.concatenate(rows), np.concatenate(times), len(by_key), run_count)
    summaries = []
    columns = zip(calls.tolist(), totals.tolist(), *percentiles.T.tolist(), strict=True)
    for (key, members), (count, total, *quartiles) in zip(by_key.items(), columns, strict=True):
        statistics: tuple[float | None, float | None, float | None] = (
            _statistics(*quartiles) if has_samples else (None, None, None)
        )
        share = total / whole_us[key.kind] if whole_us[key.kind] else 0.0
        labels, (nodes, pool), place = (
            (key.kind, key.op, key.provider, key.shape, key.node),
            details(members),
            key.place,
        )
        summaries.append(OpSummary(*labels, round(count), round(total, 3), *statistics, share, nodes, pool, *place))
    return summaries


def _statistics(lower: float, middle: float, upper: float, tail: float) -> tuple[float, float, float]:
    return round(middle, 3), round(tail, 3), round((upper - lower) / middle, 4) if middle else 0.0


def _subtotals(profiles: Sequence[Profile]) -> list[Subtotal]:
    if not all(profile.has_samples and profile.by in ("shape", "node") for profile in profiles):
        return []
    rows = _rows([grouped(profile, "op") for profile in profiles])
    if profiles[0].by == "node":
        rows += [row for row in _rows([grouped(profile, "shape") for profile in profiles]) if row.shape]
    return [msgspec.convert(row, Subtotal, from_attributes=True) for row in rows]


def _where(profiles: Sequence[Profile]) -> list[Where]:
    times, runs = defaultdict[Place, float](float), sum(profile.runs for profile in profiles)
    for profile in profiles:
        if (log := profile.log) and profile.places:
            node = log.node
            own_us = np.where(np.array([form.kind == "op" for form in log.forms])[log.form_of[node]], log.own_us, 0)
            by_label = np.bincount(log.label_of[node], own_us, len(log.labels)) / len(profile.run_us)
            for place, mean_us in zip(profile.places, by_label.tolist(), strict=True):
                times[place] += mean_us * profile.runs / runs
    rows = [Where(*place, None, round(us, 3)) for place, us in times.items() if us]
    return sorted(rows, key=lambda row: -row.head_us) if any(place != Place() for place in times) else []


def _percentiles(row_of: Integers, times: Floats, row_count: int, run_count: int) -> Floats:
    """Computes each row's quartiles and p95 as numpy would. The runs that a row lacks count as zero."""
    ordered = np.append(times[np.lexsort((times, row_of))], 0.0)
    counts = np.bincount(row_of, minlength=row_count)[:, np.newaxis]
    ends = counts.cumsum(axis=0)
    weight, below = np.modf((run_count - 1) * np.array([0.25, 0.5, 0.75, 0.95]))
    low, high = (
        ordered[np.where(from_end <= counts, ends - from_end, -1)]
        for from_end in (run_count - below.astype(np.int64), np.maximum(run_count - below.astype(np.int64) - 1, 1))
    )
    found: Floats = np.where(weight < 0.5, low + (high - low) * weight, high - (high - low) * (1 - weight))
    return found
