"""Sums the ledger by line and module. Repeated layers share a row, unless only some of them changed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfgate.config.rules import fits
from perfgate.judge.explain.ledger import Ledger
from perfgate.normalize.layers import folded
from perfgate.normalize.source import Place

MAIN_SHARE_OF_CHANGE = 0.7
MINOR = 0.2  # A layer that adds less than this share of what others do has only felt the change.


class Layers(NamedTuple):
    """The entries of repeated layers that share one row."""

    place: Place  # Its module may be a pattern.
    entries: list[int]
    slower: int
    in_all: int  # In the whole family.


def by_layers(ledger: Ledger, numbers: Iterable[int]) -> Iterator[Layers]:
    for family, entries in ledger.split(lambda entry: entry.family, numbers).items():
        members = ledger.split(lambda entry: entry.place.module, entries)
        differences = {module: ledger.difference(own) for module, own in members.items()}
        added = {module: difference.added_us for module, difference in differences.items()}
        whole_us = sum(added.values())
        notable = [module for module in members if added[module] > MINOR * whole_us / len(members)]
        slower = [module for module in notable if differences[module].least_us > 0]
        first, *others = sorted(members, key=lambda module: -added[module])
        if first in slower and all(added[module] <= MINOR * added[first] for module in others):
            slower = [first]
        pattern = folded(slower)
        apart = [module for module in members if pattern is not None and fits(pattern, module or "", r"\d+")]
        is_apart = whole_us > 0 and sum(added[module] for module in apart) >= MAIN_SHARE_OF_CHANGE * whole_us
        for part in (apart, [each for each in members if each not in apart]) if is_apart else (list(members),):
            if part:
                own = [number for module in part for number in members[module]]
                yield Layers(family._replace(module=folded(part)), own, len(set(slower) & set(part)), len(members))
