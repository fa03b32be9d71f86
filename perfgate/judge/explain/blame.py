"""Names the culprit of a slowdown, if the evidence singles one out."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from perfgate.config.rules import OpRule, is_within, selects
from perfgate.judge.explain.ledger import Entry, Ledger
from perfgate.judge.explain.places import by_layers
from perfgate.normalize.grouping import VARIES
from perfgate.normalize.layers import common_parent, family_of
from perfgate.normalize.source import Place
from perfgate.result import Culprit
from perfgate.runtimes.opaque import is_opaque
from perfgate.units import time

REAL_PART = 0.25  # Of the change.
MOSTLY = 0.5
ONE_OF_MANY = 0.4
MAX_NODES_NAMED = 5
CANNOT_TELL = "The profile cannot tell what caused this"

Heading = TypeVar("Heading", bound=Hashable)


class Blame(NamedTuple):
    """A culprit, or the reason why there is none."""

    culprit: Culprit | None = None
    why_none: str | None = None
    is_unsettled: bool = False  # More profiles might name a culprit, or its line.


def blame_slowdown(ledger: Ledger, profiled_us: float, timed_us: float) -> Blame:
    """Finds the line, module or op behind a slowdown of `profiled_us` with the profiler on and `timed_us` without."""
    kinds = ledger.split(lambda entry: entry.key.kind)
    in_ops = ledger.difference(kinds.get("op", []))
    shown_us = profiled_us + in_ops.added_us - in_ops.measured_us
    if shown_us <= max(0.0, REAL_PART * timed_us):
        return Blame(None, f"{CANNOT_TELL}: the slowdown hardly shows with the profiler on.", True)
    change_us = max(shown_us, timed_us)
    # While a device works, the host's time goes to whichever op waits for it.
    on_a_device = "kernel" in kinds and ledger.difference(kinds["kernel"]).added_us >= MOSTLY * profiled_us
    entries, part_us = kinds.get("kernel" if on_a_device else "op", []), REAL_PART * change_us
    locations = _by_location(ledger, entries)
    location = _most_certain(ledger, locations, part_us)
    if location and not _is_one_of_many(ledger, location, entries):
        return Blame(_culprit(ledger, location, profiled_us, is_located=True))
    may_be_located = not location and any(ledger.difference(each).added_us >= part_us for each in locations.values())
    swapped = {number for each in locations.values() if _is_a_swap(ledger, each) for number in each}
    ops = ledger.split(lambda entry: entry.key.op, (number for number in entries if number not in swapped))
    outside, op = ledger.outside_ops(), _most_certain(ledger, ops, part_us)
    # The profiler's own work on a call falls outside the ops, so more calls explain time that is added there.
    if outside.least_us > 0 and outside.added_us >= MOSTLY * change_us and ledger.calls_added(entries) < 1:
        return Blame(None, f"No operator caused this: {time(outside.added_us)} was added outside them.")
    if op:
        return Blame(_culprit(ledger, op, profiled_us), None, may_be_located)
    differences = map(ledger.difference, ops.values())
    is_noisy = may_be_located or any(each.added_us + each.noise_us >= part_us for each in differences)
    why = (
        "no operator's added time stands out from the noise"
        if is_noisy
        else "the added time is spread over many operators"
    )
    return Blame(None, f"{CANNOT_TELL}: {why}.", is_noisy)


def blame_budget(ledger: Ledger, rule: OpRule, ops: Sequence[str], profiled_us: float) -> Blame:
    """Names the ops of an exceeded op budget as the culprit, with a line only if the timings single one out."""
    budget = rule.ops

    def is_selected(entry: Entry) -> bool:
        module = entry.place.module
        in_module = budget.module is None or (module is not None and is_within(budget.module, module))
        return in_module and entry.key.op in ops and selects(budget, *entry.key[:4])

    entries = [number for number, entry in enumerate(ledger.entries) if is_selected(entry)]
    if not entries:
        return Blame()
    part_us = REAL_PART * max(ledger.difference(entries).added_us, 1e-3)
    location = _most_certain(ledger, _by_location(ledger, entries), part_us)
    return Blame(_culprit(ledger, location or entries, profiled_us, bool(location), rule.name))


def _by_location(ledger: Ledger, entries: Sequence[int]) -> dict[Place, list[int]]:
    """Groups entries by source line, or by module where there is no line."""

    def location_of(entry: Entry) -> Place:
        place = entry.place
        return place._replace(module=None if place.line else family_of(place.module))

    return {
        location: own
        for location, own in ledger.split(location_of, entries).items()
        if location.line or location.module is not None
    }


def _most_certain(ledger: Ledger, candidates: Mapping[Heading, list[int]], part_us: float) -> list[int] | None:
    """Picks the candidate that most surely added time, or None if a noisier one may have added far more."""
    found = [(ledger.difference(each), each) for each in candidates.values()]
    # New work also slows its neighbours, through caches and the allocator. Beside it, old work must add twice as much.
    has_new_work = any(each.from_calls_us >= part_us / 2 for each, _ in found)
    sure = [
        (each, entries)
        for each, entries in found
        if each.least_us > 0 and each.added_us >= part_us * (2 if has_new_work and each.from_calls_us <= 0 else 1)
    ]
    if not sure:
        return None
    best, entries = max(sure, key=lambda pair: pair[0].least_us)
    return entries if all(each.added_us <= 2 * best.added_us for each, _ in found) else None


def _is_one_of_many(ledger: Ledger, location: list[int], entries: list[int]) -> bool:
    """Whether a location's main op gained much more elsewhere, as when a whole model loses its quantization."""
    op, own, _ = _largest(ledger, lambda entry: entry.key.op, location)
    place, whole = ledger.entries[own[0]].place, ledger.difference(ledger.split(lambda e: e.key.op, entries)[op])
    is_edited = place.file and place.line and ledger.lines.is_edited(place.file, place.line)
    return not is_edited and whole.least_us > 0 and ledger.difference(own).added_us < ONE_OF_MANY * whole.added_us


def _is_a_swap(ledger: Ledger, entries: list[int]) -> bool:
    """Whether some of these ops gained little more than the others lost."""
    added = [ledger.difference(each).added_us for each in ledger.split(lambda entry: entry.key.op, entries).values()]
    whole = ledger.difference(entries)
    gained = sum(each for each in added if each > 0)
    return gained > MOSTLY * whole.head_us and whole.added_us < REAL_PART * gained


def _largest(
    ledger: Ledger, heading_of: Callable[[Entry], Heading], entries: list[int]
) -> tuple[Heading, list[int], float]:
    """Groups entries, and returns the group that adds most: its heading, entries and share of all gains."""
    parts = ledger.split(heading_of, entries)
    added = {heading: ledger.difference(own).added_us for heading, own in parts.items()}
    first = max(added, key=added.__getitem__)
    gained = sum(each for each in added.values() if each > 0)
    return first, parts[first], 1.0 if len(parts) == 1 else added[first] / gained if gained else 0.0


def _culprit(
    ledger: Ledger, entries: list[int], profiled_us: float, is_located: bool = False, check: str | None = None
) -> Culprit:
    op, of_the_op, _ = _largest(ledger, lambda entry: entry.key.op, entries)
    key, _, share_of_shape = _largest(ledger, lambda entry: entry.key, of_the_op)
    added_us, place, layers = ledger.difference(entries).added_us, Place(), None
    if is_located:
        rows = sorted(by_layers(ledger, entries), key=lambda each: -ledger.difference(each.entries).added_us)
        large = [each for each in rows if ledger.difference(each.entries).added_us >= REAL_PART * added_us] or rows
        place = rows[0].place._replace(module=common_parent(each.place.module for each in large))
        layers = (rows[0].slower, rows[0].in_all) if len(large) == 1 and rows[0].slower and rows[0].in_all > 1 else None
    nodes = {name: ledger.difference(own) for name, own in ledger.split(lambda entry: entry.node, of_the_op).items()}
    least_us = added_us / len(nodes) / 2
    named = [
        name for name, each in nodes.items() if name not in ("", op) and each.least_us > 0 and each.added_us > least_us
    ]
    named.sort(key=lambda name: -nodes[name].added_us)
    return Culprit(
        op=op,
        shape=key.shape if share_of_shape > MOSTLY and key.shape not in ("", VARIES) else None,
        module=place.module,
        file=place.file,
        line=place.line,
        added_us=round(added_us, 3),
        part=round(added_us / profiled_us, 4) if profiled_us > 0 else None,
        text=ledger.head.source.lines(place.file)[place.line - 1] if place.file and place.line else None,
        is_edited=ledger.lines.is_edited(place.file, place.line) if place.file and place.line else None,
        layers=layers,
        nodes=named[:MAX_NODES_NAMED],
        is_opaque=is_opaque(op, key.provider),
        check=check,
    )
