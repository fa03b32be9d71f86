"""The nodes and the thread-pool split of one key over several profiles. Both add up to the key's mean time."""

from collections.abc import Sequence

from perfgate.normalize.profile import Group, NodeTime, PoolSplit

Weighted = Sequence[tuple[Group, float]]  # Each group, with its profile's share of the mean.


def details(groups: Weighted) -> tuple[list[NodeTime], PoolSplit | None]:
    return _nodes(groups), _pool(groups)


def _nodes(groups: Weighted) -> list[NodeTime]:
    by_name: dict[str, tuple[float, float]] = {}
    for group, weight in groups:
        for node in group.nodes:
            calls, time_us = by_name.get(node.name, (0.0, 0.0))
            by_name[node.name] = (calls + node.calls * weight, time_us + node.time_us * weight)
    return [NodeTime(name, round(calls, 3), round(time_us, 2)) for name, (calls, time_us) in by_name.items()]


def _pool(groups: Weighted) -> PoolSplit | None:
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
