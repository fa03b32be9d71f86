"""Divides the change in profiled time among the operators."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from perfgate.judge.explain.aligned import Profiles
from perfgate.judge.explain.ledger import Ledger
from perfgate.judge.matching import Match, match_rows
from perfgate.normalize.details import details
from perfgate.normalize.profile import Key, NodeTime, PoolSplit
from perfgate.result import OpChange, Profiled
from perfgate.runtimes.opaque import is_opaque

MOSTLY = 0.5


class _Sums(NamedTuple):
    time_us: float
    calls: float
    nodes: list[NodeTime]
    pool: PoolSplit | None


def attribute(head: Profiles, base: Profiles, ledger: Ledger | None) -> tuple[list[OpChange], Profiled]:
    by_key = ledger.split(lambda entry: entry.key) if ledger else {}
    rows = []
    for match in match_rows(base.profiles, head.profiles):
        entries = [number for key in {*match.base, *match.head} for number in by_key.get(key, ())]
        rows.append(_row(match, base, head, ledger.difference(entries).noise_us if ledger else None))
    rows = sorted(_with_moves_into_partitions(rows), key=lambda row: -row.added_us)
    ops = [row for row in rows if row.kind == "op"]
    base_us = base.run_us() if base.profiles else None
    outside_base_us = None if base_us is None else base_us - sum(row.base_us for row in ops)
    return rows, Profiled(base_us, head.run_us(), outside_base_us, head.run_us() - sum(row.head_us for row in ops))


def _sums(side: Profiles, keys: tuple[Key, ...]) -> _Sums:
    weighted = list(zip(side.profiles, side.weights, strict=True))
    time_us = sum(float(profile.times(*keys).mean()) * weight for profile, weight in weighted)
    calls = round(float(sum(profile.calls(*keys) * weight for profile, weight in weighted)), 3)
    groups = [(profile.groups[key], weight) for profile, weight in weighted for key in keys if key in profile.groups]
    return _Sums(round(float(time_us), 3), int(calls) if calls.is_integer() else calls, *details(groups))


def _with_moves_into_partitions(rows: list[OpChange]) -> Iterator[OpChange]:
    """Marks the ops whose calls moved into or out of a delegate, since they still run."""
    came = next((row.op for row in rows if row.is_opaque and row.head_count > row.base_count), None)
    went = next((row.op for row in rows if row.is_opaque and row.head_count < row.base_count), None)
    for row in rows:
        if row.kind != "op" or row.is_opaque or row.head_count == row.base_count:
            yield row
        else:
            yield replace(row, moved_into=came) if row.head_count < row.base_count else replace(row, moved_out_of=went)


def _row(match: Match, base: Profiles, head: Profiles, noise_us: float | None) -> OpChange:
    key, old = match.key, (match.base or match.head)[0]
    was, now = _sums(base, match.base), _sums(head, match.head)
    return OpChange(
        kind=key.kind,
        op=key.op,
        provider=key.provider,
        shape=key.shape,
        base_us=was.time_us,
        head_us=now.time_us,
        base_count=was.calls,
        head_count=now.calls,
        base_shape=old.shape if old.shape != key.shape else None,
        base_provider=old.provider if old.provider != key.provider else None,
        diagnosis=_diagnosis(was.pool, now.pool) if now.time_us > 1.1 * was.time_us > 0 else None,
        base_pool=was.pool,
        head_pool=now.pool,
        base_nodes=was.nodes,
        head_nodes=now.nodes,
        noise_us=None if noise_us is None else round(min(noise_us, was.time_us + now.time_us), 3),
        is_opaque=is_opaque(key.op, key.provider),
    )


def _diagnosis(was: PoolSplit | None, now: PoolSplit | None) -> str | None:
    if was and was.block_sizes and not (now and now.block_sizes):
        return "lost its parallelism: it ran on the thread pool, and now runs on one thread"
    if now and now.wait_share > MOSTLY >= (before := was.wait_share if was else 0.0):
        return f"now mostly waits for the thread pool: {now.wait_share:.0%} of its time, up from {before:.0%}"
    return None
