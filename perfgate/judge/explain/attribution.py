"""Divides the change in profiled time among the operators."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from perfgate.judge.evidence import Series
from perfgate.judge.matching import Match, calls_of, match_groups
from perfgate.normalize.profile import Key, NodeTime, PoolSplit, Profile
from perfgate.normalize.summary import details
from perfgate.result import OpChange, Profiled

MOSTLY = 0.5
DISTURBED_MADS = 3


class _Means:
    """Every mean of a side is over the same runs, so that they add up."""

    def __init__(self, profiles: list[Profile], kept: list[NDArray[np.bool_]]) -> None:
        self.profiles, self.kept = profiles, kept

    def run_us(self) -> float:
        return float(np.mean([p.run_us[k].mean() for p, k in zip(self.profiles, self.kept, strict=True)]))

    def time_us(self, keys: tuple[Key, ...]) -> float:
        means = [p.times(*keys)[k].mean() for p, k in zip(self.profiles, self.kept, strict=True)]
        return round(float(np.mean(means)), 3) if means else 0.0

    def details(self, keys: tuple[Key, ...]) -> tuple[list[NodeTime], PoolSplit | None]:
        return details([p.groups[key] for p in self.profiles for key in keys if key in p.groups])


def attribute(head: Series, base: Series | None) -> tuple[list[OpChange], Profiled | None]:
    if not head.profiles:
        return [], None
    base_profiles = base.profiles if base and not base.machine else []
    if base_profiles and bool(base_profiles[0].groups) != bool(head.profiles[0].groups):
        return [], None  # One side's ops were not recorded, which is not to say that they came or went.
    head_kept = [_undisturbed(profile, head.live) for profile in head.profiles]
    base_kept = [_undisturbed(profile, bool(base and base.live)) for profile in base_profiles]
    if base and base.live and head.samples[0].interleaved:
        both = [h & b if (h & b).any() else h | b for h, b in zip(head_kept, base_kept, strict=True)]
        head_kept = base_kept = both
    now, was = _Means(head.profiles, head_kept), _Means(base_profiles, base_kept)
    rows = [_row(each, was, now) for match in match_groups(base_profiles, head.profiles) for each in _one_to_one(match)]
    rows.sort(key=lambda row: -row.added_us)
    ops = [row for row in rows if row.kind == "op"]
    base_us = was.run_us() if base_profiles else None
    outside_base_us = None if base_us is None else base_us - sum(row.base_us for row in ops)
    return rows, Profiled(base_us, now.run_us(), outside_base_us, now.run_us() - sum(row.head_us for row in ops))


def _undisturbed(profile: Profile, live: bool) -> NDArray[np.bool_]:
    """One run that lost the processor would otherwise put the blame on whichever op it was in."""
    runs = profile.run_us
    if not live:
        return np.ones(len(runs), bool)
    middle = np.median(runs)
    return np.asarray(runs <= middle + max(DISTURBED_MADS * np.median(np.abs(runs - middle)), 0.02 * middle))


def _one_to_one(match: Match) -> Iterator[Match]:
    """Groups come in the order that they ran, which pairs them up if each side has as many."""
    if len(match.base) == len(match.head):
        yield from (Match((was,), (now,)) for was, now in zip(match.base, match.head, strict=True))
    else:
        yield from (Match((was,), ()) for was in match.base)
        yield from (Match((), (now,)) for now in match.head)


def _row(match: Match, was: _Means, now: _Means) -> OpChange:
    key, old = match.key, (match.base or match.head)[0]
    (base_nodes, base_pool), (head_nodes, head_pool) = was.details(match.base), now.details(match.head)
    base_us, head_us = was.time_us(match.base), now.time_us(match.head)
    return OpChange(
        kind=key.kind,
        op=key.op,
        provider=key.provider,
        shape=key.shape,
        base_us=base_us,
        head_us=head_us,
        base_count=_whole(calls_of(was.profiles, *match.base)),
        head_count=_whole(calls_of(now.profiles, *match.head)),
        base_shape=old.shape if old.shape != key.shape else None,
        base_provider=old.provider if old.provider != key.provider else None,
        diagnosis=_diagnosis(base_pool, head_pool) if head_us > 1.1 * base_us > 0 else None,
        base_pool=base_pool,
        head_pool=head_pool,
        base_nodes=base_nodes,
        head_nodes=head_nodes,
    )


def _whole(calls: float) -> float:
    return int(calls) if calls.is_integer() else calls


def _diagnosis(was: PoolSplit | None, now: PoolSplit | None) -> str | None:
    if was and was.block_sizes and not (now and now.block_sizes):
        return "lost its parallelism: it ran on the thread pool, and now runs on one thread"
    if now and now.wait_share > MOSTLY >= (before := was.wait_share if was else 0.0):
        return f"now mostly waits for the thread pool: {now.wait_share:.0%} of its time, up from {before:.0%}"
    return None
