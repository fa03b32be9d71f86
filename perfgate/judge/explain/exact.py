"""Differences that need no statistics: which ops run, how often and where, and with which settings."""

import re
from collections.abc import Iterator
from typing import get_args, get_type_hints

from more_itertools import map_reduce

from perfgate.judge.evidence import Series
from perfgate.result import ExactChange, OpChange
from perfgate.runtimes import RUNTIMES
from perfgate.units import count
from perfgate.worker.contract import CompilerEvent

KINDS = get_args(get_type_hints(ExactChange)["kind"])


def exact_changes(rows: list[OpChange], head: Series, base: Series) -> list[ExactChange]:
    ops = [row for row in rows if row.kind == "op"] if base.profiles and not base.machine else []
    changes = [*_counts(ops), *_placement(ops), *_settings(head, base)]
    return sorted(changes, key=rank_of)


def with_packages(changes: list[ExactChange], packages: list[tuple[str, str, str]]) -> list[ExactChange]:
    """Adds the packages that differ, after the runtime and ahead of the other settings."""
    named = {name: ExactChange("setting", name, f"{name}: {was} → {now}") for name, was, now in packages}
    others = (each for each in changes if each.kind != "setting" or each.subject not in named)
    return sorted([*named.values(), *others], key=lambda each: (rank_of(each), each.subject != "runtime"))


def rank_of(change: ExactChange) -> int:
    return KINDS.index(change.kind)


def _counts(rows: list[OpChange]) -> Iterator[ExactChange]:
    was = map_reduce(rows, lambda row: row.op, lambda row: row.base_count, sum)
    now = map_reduce(rows, lambda row: row.op, lambda row: row.head_count, sum)
    grown = [op for op in now if now[op] > was[op]] if sum(now.values()) > sum(was.values()) else []
    moved = {row.op: row.cause for row in rows if row.moved_into or row.moved_out_of}
    for op in sorted(was, key=lambda op: (-abs(now[op] - was[op]), op)):
        calls = f"{op} {count(was[op])} → {count(now[op])}"
        if abs(now[op] - was[op]) < 0.01:
            continue
        if op in moved:
            yield ExactChange("provider", op, f"{op} {moved[op]}")
        elif now[op] < was[op] and _is_lost_fusion(op, grown):
            yield ExactChange("lost_fusion", op, f"lost fusion: {calls}")
        elif not was[op]:
            yield ExactChange("added", op, f"new: {calls}")
        elif not now[op]:
            yield ExactChange("removed", op, f"removed: {calls}")
        else:
            yield ExactChange("count", op, calls)


def _is_lost_fusion(op: str, grown: list[str]) -> bool:
    fusions = (fusion for runtime in RUNTIMES.values() for fusion in runtime.fusions.items())
    return any(re.fullmatch(fused, op) and re.fullmatch(parts, each) for fused, parts in fusions for each in grown)


def _placement(rows: list[OpChange]) -> Iterator[ExactChange]:
    moved = dict.fromkeys((row.op, row.base_provider, row.provider) for row in rows if row.base_provider is not None)
    for op, old, new in moved:
        yield ExactChange("provider", op, f"{op} moved from {old} to {new}")
    was = map_reduce(rows, lambda row: row.base_provider or row.provider, lambda row: row.base_count, sum)
    now = map_reduce(rows, lambda row: row.provider, lambda row: row.head_count, sum)
    # A fused partition hides its ops, so a fallback shows only in how many calls each provider has.
    for provider in sorted(was | now) if len(was | now) > 1 else ():
        before, after = was.get(provider, 0), now.get(provider, 0)
        if abs(after - before) >= 0.01:
            yield ExactChange("provider", provider, f"calls on {provider}: {count(before)} → {count(after)}")


def new_events(head: Series, base: Series) -> list[CompilerEvent]:
    """Lists the head's operations that the base lacks, and its other events on lines that have no such event there."""
    if not (head.samples and base.samples and base.live):
        return []

    def key(event: CompilerEvent, side: Series) -> object:
        kind, file, line, what = event
        return what if kind == "operation" else (kind, *side.source.lines(file)[line - 1 : line])

    known = {key(event, base) for sample in base.samples for event in sample.compiler_events}
    return [event for event in head.samples[0].compiler_events if key(event, head) not in known]


def _settings(head: Series, base: Series) -> Iterator[ExactChange]:
    for kind, file, line, why in new_events(head, base):
        if kind != "operation":
            yield ExactChange("setting", kind, f"new {kind} at {file}:{line} ({why})")
    was, now = ({"runtime": side.samples[0].runtime} | side.samples[0].settings for side in (base, head))
    for name in was | now:
        if was.get(name) != now.get(name):
            yield ExactChange("setting", name, f"{name}: {was.get(name) or 'unset'} → {now.get(name) or 'unset'}")
