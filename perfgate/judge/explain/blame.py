"""Names the culprit of a slowdown, if the evidence singles one out."""

from collections.abc import Sequence
from typing import NamedTuple

from perfgate.config.rules import OpRule, is_within, selects
from perfgate.judge.explain.culprit import MOSTLY, REAL_PART, culprit_among, largest
from perfgate.judge.explain.ledger import Entry, Groups, Heading, Ledger
from perfgate.normalize.source import Place
from perfgate.result import Culprit, deciding_kind
from perfgate.runtimes.onnxruntime import GPU_PROVIDERS
from perfgate.units import time

ONE_OF_MANY = 0.4
CANNOT_TELL = "The profile cannot tell what caused this"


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
        culprit = culprit_among(ledger, location, is_located=True)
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
        return Blame(culprit_among(ledger, op), None, may_be_located)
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
    return culprit_among(ledger, location or entries, bool(location), rule.name)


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
    op, own, _ = largest(ledger, lambda entry: entry.key.op, location)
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
