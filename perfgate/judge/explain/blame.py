"""Names the culprit of a slowdown, if the evidence singles one out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from perfgate.config.rules import OpRule, fits, is_within, selects
from perfgate.judge.explain.ledger import Entry, Groups, Heading, Ledger
from perfgate.normalize.grouping import VARIES
from perfgate.normalize.source import Place, common_parent, folded
from perfgate.result import CallSite, Culprit, deciding_kind
from perfgate.runtimes.onnxruntime import GPU_PROVIDERS
from perfgate.runtimes.opaque import is_opaque
from perfgate.units import time

ONE_OF_MANY = 0.4
CANNOT_TELL = "The profile cannot tell what caused this"
REAL_PART = 0.25  # Of the change.
MOSTLY = 0.5
MAX_NODES_NAMED = 5
MAIN_SHARE_OF_CHANGE = 0.7
MINOR = 0.2  # A layer that adds less than this share of what others do has only felt the change.


class Blame(NamedTuple):
    """A culprit, or the reason why there is none."""

    culprit: Culprit | None = None
    why_none: str | None = None
    is_unsettled: bool = False  # More profiles might name a culprit, or its line.


LOST_IN_NOISE = Blame(None, f"{CANNOT_TELL}: no operator's added time stands out from the noise.", True)
NOT_PROFILED = Blame(None, "No culprit is named, as that needs a profile of both sides. --explain may find one.")


def blame_slowdown(ledger: Ledger, timed_us: float) -> Blame:
    """Finds the line, module or op behind a slowdown that is `timed_us` without the profiler."""
    kinds = ledger.split(lambda entry: entry.key.kind)
    in_ops = ledger.difference(ledger.ops)
    shown_us = ledger.profiled_us + in_ops.added_us - in_ops.measured_us
    if shown_us <= 0 and timed_us <= 0:
        return Blame(None, f"{CANNOT_TELL}: it covers whole runs, and those are no slower. Try --explain.", True)
    if shown_us <= max(0.0, REAL_PART * timed_us):
        return Blame(None, f"{CANNOT_TELL}: the slowdown hardly shows with the profiler on.", True)
    change_us = max(shown_us, timed_us)
    # While a device works, the host's time goes to whichever op waits for it.
    deciding = deciding_kind(ledger.added_by(kinds), ledger.profiled_us)
    entries, part_us = kinds.get(deciding, []), REAL_PART * change_us
    locations = _by_location(ledger, entries)
    location = _most_certain(ledger, locations, part_us)
    if location and not _is_one_of_many(ledger, location, entries):
        culprit = _culprit_among(ledger, location, is_located=True)
        if not _may_be_of_the_line_before(ledger, location, culprit):
            return Blame(culprit)
    may_be_located = not location and any(added_us >= part_us for added_us in ledger.added_by(locations).values())
    swapped = {number for each in locations.values() if _is_a_swap(ledger, each) for number in each}
    ops = ledger.split(lambda entry: entry.key.op, (number for number in entries if number not in swapped))
    outside, op = ledger.outside_ops(), _most_certain(ledger, ops, part_us)
    # The profiler's own work on a call falls outside the ops, so more calls explain time that is added there.
    is_outside = deciding == "op" and outside.least_us > 0 and outside.added_us >= MOSTLY * change_us
    if is_outside and ledger.calls_added(entries) < 1:
        added = f"{time(outside.added_us)} of profiled time was added outside"
        # A Python benchmark may run its ops in another process, or in a library that has no profiler.
        if ledger.head.profiles[0].source == "python" or not entries:
            return Blame(None, f"{CANNOT_TELL}: {added} the code that it can see.")
        if len(kinds) == 1 and any(ledger.entries[number].key.provider in GPU_PROVIDERS for number in entries):
            return Blame(None, f"{CANNOT_TELL}: it does not time the GPU, and {added} the operators' launches.")
        return Blame(None, f"No operator caused this: {added} them.")
    if op:
        return Blame(_culprit_among(ledger, op), None, may_be_located)
    differences = map(ledger.difference, ops.values())
    is_noisy = may_be_located or any(each.added_us + each.noise_us >= part_us for each in differences)
    return LOST_IN_NOISE if is_noisy else Blame(None, f"{CANNOT_TELL}: the added time is spread over many operators.")


def blame_budget(ledger: Ledger, rule: OpRule, ops: Sequence[str]) -> Culprit | None:
    """Names the ops of an exceeded op budget as the culprit, with a line only if the timings single one out."""
    budget = rule.ops

    def is_selected(entry: Entry) -> bool:
        module = entry.place.module
        in_module = budget.module is None or (module is not None and is_within(budget.module, module))
        return in_module and entry.key.op in ops and selects(budget, *entry.key[:4])

    entries = [number for number, entry in enumerate(ledger.entries) if is_selected(entry)]
    if not entries:
        return None
    part_us = REAL_PART * max(ledger.difference(entries).added_us, 1e-3)
    location = _most_certain(ledger, _by_location(ledger, entries), part_us)
    return _culprit_among(ledger, location or entries, bool(location), rule.name)


def _by_location(ledger: Ledger, entries: Sequence[int]) -> Groups[Place]:
    """Groups entries by source line, or by module where there is no line."""
    found = ledger.split(lambda entry: entry.place._replace(module=None) if entry.place.line else entry.family, entries)
    return {location: own for location, own in found.items() if location.line or location.module is not None}


def _most_certain(ledger: Ledger, candidates: Groups[Heading], part_us: float) -> list[int] | None:
    """Picks the candidate that most surely added time. An unedited one gives way if a noisier one adds far more."""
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
    is_edited = all(ledger.is_edited(ledger.entries[number].place) for number in entries)
    return entries if is_edited or all(each.added_us <= 2 * best.added_us for each, _ in found) else None


def _is_one_of_many(ledger: Ledger, location: list[int], entries: list[int]) -> bool:
    """Whether a location's main op gained much more elsewhere, as when a whole model loses its quantization."""
    op, own, _ = _largest(ledger, lambda entry: entry.key.op, location)
    whole = ledger.difference(ledger.split(lambda entry: entry.key.op, entries)[op])
    is_a_small_part = whole.least_us > 0 and ledger.difference(own).added_us < ONE_OF_MANY * whole.added_us
    return is_a_small_part and not ledger.is_edited(ledger.entries[own[0]].place)


def _may_be_of_the_line_before(ledger: Ledger, location: list[int], culprit: Culprit) -> bool:
    """Whether an unedited line follows an edit whose samples may have been taken late, and so show on it."""
    if culprit.is_edited or culprit.callee or not culprit.line or not ledger.is_sampled[location].all():
        return False
    return bool(ledger.is_edited(Place(None, culprit.file, culprit.line - 1)))


def _is_a_swap(ledger: Ledger, entries: list[int]) -> bool:
    """Whether some of these ops gained little more than the others lost."""
    added = ledger.added_by(ledger.split(lambda entry: entry.key.op, entries)).values()
    whole = ledger.difference(entries)
    gained = sum(each for each in added if each > 0)
    return gained > MOSTLY * whole.head_us and whole.added_us < REAL_PART * gained


def _largest(ledger: Ledger, by: Callable[[Entry], Heading], entries: list[int]) -> tuple[Heading, list[int], float]:
    """Groups entries, and returns the group that adds most: its heading, entries and share of all gains."""
    parts = ledger.split(by, entries)
    added = ledger.added_by(parts)
    first = max(added, key=added.__getitem__)
    gained = sum(each for each in added.values() if each > 0)
    return first, parts[first], 1.0 if len(parts) == 1 else added[first] / gained if gained else 0.0


def _culprit_among(ledger: Ledger, entries: list[int], is_located: bool = False, check: str | None = None) -> Culprit:
    """Describes the entries that were blamed. The time that a culprit is given is that of what it names, no more."""
    place, layers, entries = _place_of(ledger, entries) if is_located else (Place(), None, entries)
    op, of_the_op, _ = _largest(ledger, lambda entry: entry.key.op, entries)
    key, of_the_shape, share = _largest(ledger, ledger.row_of, of_the_op)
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
    caller, _, share = _largest(ledger, lambda entry: entry.caller, entries)
    if not (caller and caller.file and caller.line and share > MOSTLY):
        return None
    return CallSite(caller.file, caller.line, ledger.head.source.lines(caller.file)[caller.line - 1])


def _main_callee(ledger: Ledger, entries: list[int]) -> str | None:
    """Names the function that has most of both the line's time and what it added."""
    callee, own, share = _largest(ledger, lambda entry: entry.callee, entries)
    has_most = ledger.difference(own).head_us > MOSTLY * ledger.difference(entries).head_us
    return callee if share > MOSTLY and has_most else None


class Layers(NamedTuple):
    """The entries of repeated layers that share one row."""

    place: Place  # Its module may be a pattern.
    entries: list[int]
    slower: int
    in_all: int  # In the whole family.


def by_layers(ledger: Ledger, numbers: Iterable[int]) -> Iterator[Layers]:
    """Sums entries by line and module. Repeated layers share a row, unless only some of them changed."""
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
