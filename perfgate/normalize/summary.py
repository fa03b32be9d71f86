"""A profile as a table of statistics: what `show` prints and `read_trace` returns."""

from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from perfgate.normalize.findings import FedInput
from perfgate.normalize.grouping import grouped
from perfgate.normalize.profile import Group, NodeTime, PoolSplit, Profile, keys_of
from perfgate.normalize.source import Place, Where
from perfgate.stats.arrays import Floats, median_of

Weighted = Sequence[tuple[Group, float]]  # Each group, with its profile's share of the mean.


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
        source=profiles[0].source,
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
    keys = keys_of(profiles)
    whole_us = {kind: sum(p.whole_us(kind) * p.runs for p in profiles) for kind in {key.kind for key in keys}}
    runs = max(1, sum(profile.runs for profile in profiles))
    has_samples = all(profile.has_samples for profile in profiles)
    rows = []
    for key in keys:
        times = [profile.times(key) for profile in profiles]
        calls = round(sum(profile.calls(key) * profile.runs for profile in profiles))
        total_us = sum(float(own.mean()) * profile.runs for own, profile in zip(times, profiles, strict=True))
        statistics = _statistics(np.concatenate(times)) if has_samples else (None, None, None)
        share = total_us / whole_us[key.kind] if whole_us[key.kind] else 0.0
        groups = [(profile.groups[key], profile.runs / runs) for profile in profiles if key in profile.groups]
        nodes, pool = mean_nodes(groups), mean_pool(groups)
        rows.append(OpSummary(*key[:5], calls, round(total_us, 3), *statistics, share, nodes, pool, *key.place))
    return rows


def mean_nodes(groups: Weighted) -> list[NodeTime]:
    """Gives the nodes of one key over several profiles. They add up to its mean time, as its pool's split does."""
    by_name: dict[str, tuple[float, float]] = {}
    for group, weight in groups:
        for node in group.nodes:
            calls, time_us = by_name.get(node.name, (0.0, 0.0))
            by_name[node.name] = (calls + node.calls * weight, time_us + node.time_us * weight)
    return [NodeTime(name, round(calls, 3), round(time_us, 2)) for name, (calls, time_us) in by_name.items()]


def mean_pool(groups: Weighted) -> PoolSplit | None:
    pools = [group.pool for group, _ in groups if group.pool]
    if not pools:
        return None
    columns = zip(*([us * weight for us in _phases(group)] for group, weight in groups), strict=True)
    serial, distribution, run, wait = (round(sum(column), 2) for column in columns)
    balances = [pool.balance for pool in pools if pool.balance is not None]
    blocks = sorted({size for pool in pools for size in pool.block_sizes})
    return PoolSplit(serial, distribution, run, wait, blocks, sum(balances) / len(balances) if balances else None)


def _phases(group: Group) -> tuple[float, ...]:
    if pool := group.pool:
        return pool.serial_us, pool.distribution_us, pool.run_us, pool.wait_us
    return sum(node.time_us for node in group.nodes), 0, 0, 0


def _statistics(times: Floats) -> tuple[float | None, float | None, float | None]:
    """Gives the median, the p95 and the spread."""
    lower, middle, upper, tail = np.percentile(times, [25, 50, 75, 95]).tolist()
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
            by_label = np.bincount(log.label_of[log.node], log.own_us * log.is_op, len(log.labels))
            for place, mean_us in zip(profile.places, (by_label / len(profile.run_us)).tolist(), strict=True):
                times[place] += mean_us * profile.runs / runs
    rows = [Where(*place, None, round(us, 3)) for place, us in times.items() if us]
    return sorted(rows, key=lambda row: -row.head_us) if any(place != Place() for place in times) else []
