"""Describes the entries that were blamed. The time that a culprit is given is that of what it names, and no more."""

from collections.abc import Callable

from perfgate.config.rules import is_within
from perfgate.judge.explain.ledger import Entry, Heading, Ledger
from perfgate.judge.explain.places import by_layers
from perfgate.normalize.grouping import VARIES
from perfgate.normalize.layers import common_parent
from perfgate.normalize.source import Place
from perfgate.result import CallSite, Culprit
from perfgate.runtimes.opaque import is_opaque

REAL_PART = 0.25  # Of the change.
MOSTLY = 0.5
MAX_NODES_NAMED = 5


def largest(
    ledger: Ledger, heading_of: Callable[[Entry], Heading], entries: list[int]
) -> tuple[Heading, list[int], float]:
    """Groups entries, and returns the group that adds most: its heading, entries and share of all gains."""
    parts = ledger.split(heading_of, entries)
    added = ledger.added_by(parts)
    first = max(added, key=added.__getitem__)
    gained = sum(each for each in added.values() if each > 0)
    return first, parts[first], 1.0 if len(parts) == 1 else added[first] / gained if gained else 0.0


def culprit_among(ledger: Ledger, entries: list[int], is_located: bool = False, check: str | None = None) -> Culprit:
    place, layers, entries = _place_of(ledger, entries) if is_located else (Place(), None, entries)
    op, of_the_op, _ = largest(ledger, lambda entry: entry.key.op, entries)
    key, of_the_shape, share = largest(ledger, ledger.row_of, of_the_op)
    has_a_shape = share > MOSTLY and key.shape not in ("", VARIES)
    if not (place.file or place.module):  # Then the op and its shape are what is named.
        has_a_shape &= not check and (of_the_shape == of_the_op or ledger.difference(of_the_shape).least_us > 0)
        entries = of_the_op = of_the_shape if has_a_shape else of_the_op
    added_us = ledger.difference(of_the_op if check else entries).added_us
    return Culprit(
        op=op,
        shape=key.shape if has_a_shape else None,
        module=place.module,
        file=place.file,
        line=place.line,
        added_us=round(added_us, 3),
        part=round(added_us / ledger.profiled_us, 4) if ledger.profiled_us > 0 else None,
        text=ledger.head.source.lines(place.file)[place.line - 1] if place.file and place.line else None,
        is_edited=ledger.is_edited(place),
        layers=layers,
        nodes=_slower_nodes(ledger, of_the_op, op)[:MAX_NODES_NAMED],
        is_opaque=is_opaque(op, key.provider),
        check=check,
        called_from=None if ledger.is_edited(place) else _edited_caller(ledger, entries),
        callee=_main_callee(ledger, entries) if place.line else None,
    )


def _place_of(ledger: Ledger, entries: list[int]) -> tuple[Place, tuple[int, int] | None, list[int]]:
    """Finds the innermost module that has most of a location's added time, with its layers and its own entries."""
    whole_us = ledger.difference(entries).added_us
    rows = sorted(by_layers(ledger, entries), key=lambda row: -ledger.difference(row.entries).added_us)
    large = [row for row in rows if ledger.difference(row.entries).added_us >= REAL_PART * whole_us] or rows
    module = common_parent(each.place.module for each in large)
    own = [n for n in entries if not module or is_within(module, ledger.entries[n].place.module or "")] or entries
    if ledger.difference(own).added_us <= MOSTLY * whole_us:
        large, module, own = rows, common_parent(each.place.module or "" for each in rows), entries
    layers = (rows[0].slower, rows[0].in_all) if len(large) == 1 and rows[0].slower and rows[0].in_all > 1 else None
    return rows[0].place._replace(module=module), layers, own


def _slower_nodes(ledger: Ledger, entries: list[int], op: str) -> list[str]:
    nodes = {name: ledger.difference(own) for name, own in ledger.split(lambda entry: entry.node, entries).items()}
    least_us = ledger.difference(entries).added_us / len(nodes) / 2
    slower = (name for name, each in nodes.items() if each.least_us > 0 and each.added_us > least_us)
    return sorted((name for name in slower if name not in ("", op)), key=lambda name: -nodes[name].added_us)


def _edited_caller(ledger: Ledger, entries: list[int]) -> CallSite | None:
    caller, _, share = largest(ledger, lambda entry: entry.caller, entries)
    if not (caller and caller.file and caller.line and share > MOSTLY):
        return None
    return CallSite(caller.file, caller.line, ledger.head.source.lines(caller.file)[caller.line - 1])


def _main_callee(ledger: Ledger, entries: list[int]) -> str | None:
    """Names the function that has most of both the line's time and what it added."""
    callee, own, share = largest(ledger, lambda entry: entry.callee, entries)
    has_most = ledger.difference(own).head_us > MOSTLY * ledger.difference(entries).head_us
    return callee if share > MOSTLY and has_most else None
