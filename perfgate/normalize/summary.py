"""A profile as a table of statistics: what `show` prints and `read_trace` returns."""

from collections.abc import Sequence

import msgspec
import numpy as np

from perfgate.normalize.findings import FedInput
from perfgate.normalize.profile import Group, Key, NodeTime, PoolSplit, Profile
from perfgate.stats.arrays import Floats, Integers, median_of


class OpSummary(msgspec.Struct, frozen=True, gc=False):
    """`calls` and `total_us` cover all the runs kept. The other times are of one run."""

    kind: str
    op: str
    provider: str
    shape: str
    node: str
    calls: int
    total_us: float
    median_us: float | None  # Like `p95_us` and `spread`, None for a source without samples.
    p95_us: float | None
    spread: float | None  # The interquartile range over the median.
    share: float
    nodes: list[NodeTime]
    pool: PoolSplit | None


class TraceSummary(msgspec.Struct, frozen=True, kw_only=True):
    format: int = 1
    source: str
    runs: int
    run_us: float  # The median run with the profiler on; the mean, for a source without samples.
    warnings: list[str]
    ops: list[OpSummary]
    inputs: list[FedInput] = []  # What a model was fed.


class _Rounded(dict[float, float]):
    """Rounding to decimals is slow, and the same few times and counts recur in a great many rows."""

    def __init__(self, decimals: int) -> None:
        self.decimals = decimals

    def __missing__(self, value: float) -> float:
        rounded = self[value] = round(value, self.decimals)
        return rounded


def summarize(profiles: Sequence[Profile]) -> TraceSummary:
    """The runs of several profiles are taken together."""
    warnings = [text for profile in profiles for text in (*profile.defects, *profile.warnings, *profile.gaps())]
    return TraceSummary(
        source=", ".join(dict.fromkeys(profile.source for profile in profiles)),
        runs=sum(profile.runs for profile in profiles),
        run_us=median_of(np.concatenate([profile.run_us for profile in profiles])),
        warnings=list(dict.fromkeys(warnings)),
        ops=sorted(_rows(profiles), key=lambda op: -op.total_us),
    )


def _rows(profiles: Sequence[Profile]) -> list[OpSummary]:
    """Takes all groups at once, since growing shapes make tens of thousands."""
    by_key: dict[Key, list[Group]] = {}
    for profile in profiles:
        for key, group in profile.groups.items():
            by_key.setdefault(key, []).append(group)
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
    hundredths, thousandths, summaries = _Rounded(2), _Rounded(3), []
    columns = zip(calls.tolist(), totals.tolist(), *percentiles.T.tolist(), strict=True)
    for (key, members), (count, total, lower, middle, upper, tail) in zip(by_key.items(), columns, strict=True):
        median = p95 = spread = None
        if has_samples:
            median, p95 = thousandths[middle], thousandths[tail]
            spread = round((upper - lower) / middle, 4) if middle else 0.0
        share = total / whole_us[key.kind] if whole_us[key.kind] else 0.0
        nodes, pool = _nodes(members, thousandths, hundredths), _pool(members)
        summaries.append(OpSummary(*key, round(count), thousandths[total], median, p95, spread, share, nodes, pool))
    return summaries


def _percentiles(row_of: Integers, times: Floats, row_count: int, run_count: int) -> Floats:
    """The quartiles and p95 of each row, as numpy gives them. The runs that a row lacks count as zero."""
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


def details(groups: Sequence[Group]) -> tuple[list[NodeTime], PoolSplit | None]:
    """The nodes and the thread-pool split of one key, averaged over the profiles that it is in."""
    return _nodes(groups, _Rounded(3), _Rounded(2)), _pool(groups)


def _nodes(groups: Sequence[Group], calls_rounded: _Rounded, time_rounded: _Rounded) -> list[NodeTime]:
    if len(groups) == 1 and len({node.name for node in groups[0].nodes}) == len(groups[0].nodes):
        return [NodeTime(node.name, calls_rounded[node.calls], time_rounded[node.time_us]) for node in groups[0].nodes]
    by_name: dict[str, tuple[float, float]] = {}
    for node in (node for group in groups for node in group.nodes):
        calls, time_us = by_name.get(node.name, (0.0, 0.0))
        by_name[node.name] = (calls + node.calls / len(groups), time_us + node.time_us / len(groups))
    return [NodeTime(name, calls_rounded[calls], time_rounded[time_us]) for name, (calls, time_us) in by_name.items()]


def _pool(groups: Sequence[Group]) -> PoolSplit | None:
    pools = [group.pool for group in groups if group.pool]
    if not pools:
        return None
    columns = zip(*((p.serial_us, p.distribution_us, p.run_us, p.wait_us) for p in pools), strict=True)
    serial, distribution, run, wait = (round(sum(column) / len(pools) * 100) / 100 for column in columns)
    balances = [pool.balance for pool in pools if pool.balance is not None]
    blocks = sorted({size for pool in pools for size in pool.block_sizes})
    return PoolSplit(serial, distribution, run, wait, blocks, sum(balances) / len(balances) if balances else None)
