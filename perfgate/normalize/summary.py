"""A profile as a table of statistics: what `show` prints and `read_trace` returns."""

from collections.abc import Sequence

import msgspec
import numpy as np

from perfgate.normalize.profile import Group, Key, NodeTime, PoolSplit, Profile
from perfgate.stats.arrays import Floats


class OpSummary(msgspec.Struct, frozen=True):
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


def summarize(profiles: Sequence[Profile]) -> TraceSummary:
    """The runs of several profiles are taken together."""
    runs = sum(profile.runs for profile in profiles)
    has_samples = all(profile.has_samples for profile in profiles)
    keys = dict.fromkeys(key for profile in profiles for key in profile.groups)
    whole_us = {kind: sum(p.whole_us(kind) * p.runs for p in profiles) for kind in {key.kind for key in keys}}
    ops = [_summarize_group(key, profiles, has_samples, whole_us[key.kind]) for key in keys]
    warnings = [text for profile in profiles for text in (*profile.defects, *profile.warnings, *profile.gaps())]
    return TraceSummary(
        source=", ".join(dict.fromkeys(profile.source for profile in profiles)),
        runs=runs,
        run_us=float(np.median(np.concatenate([profile.run_us for profile in profiles]))),
        warnings=list(dict.fromkeys(warnings)),
        ops=sorted(ops, key=lambda op: -op.total_us),
    )


def _summarize_group(key: Key, profiles: Sequence[Profile], has_samples: bool, whole_us: float) -> OpSummary:
    groups = [(profile, profile.groups[key]) for profile in profiles if key in profile.groups]
    total = sum(float(group.times_us.sum()) * profile.runs / len(profile.run_us) for profile, group in groups)
    times = np.concatenate([profile.times(key) for profile in profiles])
    median, p95, spread = _statistics(times) if has_samples else (None, None, None)
    nodes, pool = details([group for _, group in groups])
    return OpSummary(
        *key,
        calls=round(sum(group.calls * profile.runs for profile, group in groups)),
        total_us=round(total, 3),
        median_us=median,
        p95_us=p95,
        spread=spread,
        share=total / whole_us if whole_us else 0.0,
        nodes=nodes,
        pool=pool,
    )


def _statistics(times: Floats) -> tuple[float, float, float]:
    lower, median, upper, p95 = np.percentile(times, [25, 50, 75, 95]).tolist()
    return round(median, 3), round(p95, 3), round((upper - lower) / median, 4) if median else 0.0


def details(groups: Sequence[Group]) -> tuple[list[NodeTime], PoolSplit | None]:
    """The nodes and the thread-pool split of one key, averaged over the profiles that it is in."""
    by_name: dict[str, tuple[float, float]] = {}
    for node in (node for group in groups for node in group.nodes):
        calls, time_us = by_name.get(node.name, (0.0, 0.0))
        by_name[node.name] = (calls + node.calls / len(groups), time_us + node.time_us / len(groups))
    nodes = [NodeTime(name, round(calls, 3), round(time_us, 2)) for name, (calls, time_us) in by_name.items()]
    pools = [group.pool for group in groups if group.pool]
    if not pools:
        return nodes, None
    times = np.mean([(p.serial_us, p.distribution_us, p.run_us, p.wait_us) for p in pools], axis=0).round(2)
    serial, distribution, run, wait = times.tolist()
    balances = [pool.balance for pool in pools if pool.balance is not None]
    blocks = sorted({size for pool in pools for size in pool.block_sizes})
    return nodes, PoolSplit(serial, distribution, run, wait, blocks, float(np.mean(balances)) if balances else None)
