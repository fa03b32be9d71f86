"""Sums the ledger by line and module. Repeated layers share a row, unless only some of them changed."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from perfgate.config.rules import fits
from perfgate.judge.explain.ledger import Entry, Ledger
from perfgate.normalize.layers import family_of, folded
from perfgate.normalize.source import Place, Where

MAIN_SHARE_OF_CHANGE = 0.7
MINOR = 0.2  # A layer that adds less than this share of what others do has only felt the change.


class Layers(NamedTuple):
    """The entries of repeated layers that share one row."""

    place: Place  # Its module may be a pattern.
    entries: list[int]
    slower: int
    in_all: int  # In the whole family.


def where(ledger: Ledger) -> list[Where]:
    """Sums op time by line and module, most added first. Empty if no node has a known origin."""
    ops = [number for number, entry in enumerate(ledger.entries) if entry.key.kind == "op"]
    if all(ledger.entries[number].place == Place() for number in ops):
        return []
    found = ((each.place, ledger.difference(each.entries)) for each in by_layers(ledger, ops))
    rows = [
        Where(*place, round(d.base_us, 3), round(d.head_us, 3)) for place, d in found if d.base_us + d.head_us > 5e-4
    ]
    return sorted(rows, key=lambda row: (row.base_us or 0) - row.head_us)


def by_layers(ledger: Ledger, numbers: Iterable[int]) -> Iterator[Layers]:
    for family, entries in ledger.split(_family_place, numbers).items():
        members = ledger.split(lambda entry: entry.place.module, entries)
        differences = {module: ledger.difference(own) for module, own in members.items()}
        added = sum(each.added_us for each in differences.values())
        least = MINOR * added / len(members)
        slower = [module for module, each in differences.items() if each.least_us > 0 and each.added_us > least]
        first, *others = sorted(members, key=lambda module: -differences[module].added_us)
        if first in slower and all(
            differences[each].added_us <= MINOR * differences[first].added_us for each in others
        ):
            slower = [first]
        pattern = folded(slower)
        apart = [module for module in members if pattern is not None and fits(pattern, module or "", r"\d+")]
        is_apart = added > 0 and sum(differences[module].added_us for module in apart) >= MAIN_SHARE_OF_CHANGE * added
        for part in (apart, [each for each in members if each not in apart]) if is_apart else (list(members),):
            if part:
                own = [number for module in part for number in members[module]]
                yield Layers(family._replace(module=folded(part)), own, len(set(slower) & set(part)), len(members))


def _family_place(entry: Entry) -> Place:
    return entry.place._replace(module=family_of(entry.place.module))
