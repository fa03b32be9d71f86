"""Probes the sides of cases that share a process, and judges their records."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple, Self

from perfgate.errors import attempt
from perfgate.kinds import shared_kind
from perfgate.kinds.separation import check_usage
from perfgate.normalize.findings import are_equal
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.printed_units import meaning_of
from perfgate.run.outputs import differences
from perfgate.run.probe import ReportedError, Tryout
from perfgate.run.side import OtherInputsError, RefusedError, Side, SideError, SkippedError, TooSlowError
from perfgate.run.usage import Usage
from perfgate.system.parallel import in_parallel
from perfgate.system.scratch import Scratch
from perfgate.worker.contract import Listing

Faults = dict[Role, SideError]
Tryouts = dict[Role, Tryout | SideError]
DEVICES = ("/dev/nvidia", "/dev/dri", "/dev/kfd", "/dev/accel", "/dev/dxg", "/dev/neuron", "/dev/vfio")
OTHER_USE_OF_CORES = 1.25  # A ratio of the cores that are busy in a run.
# Processes may write these beside each other.
HARMLESS = re.compile(r"^/dev/|\.pyc\b|cache\.pickle$")


class Tried(NamedTuple):
    """What one untimed run of a case on each side has shown."""

    faults: Faults
    ran_the_same: bool = False  # Whether both are known to have called the same Python code, equally often.
    uses_cores_alike: bool = True


class Probes:
    """One untimed process for each side. Entering it starts them, and raises any error of the head's."""

    def __init__(
        self,
        sides: Mapping[Role, Side],
        name: str,
        options: RunOptions,
        scratch: Scratch,
        are_apart: bool = False,
        borrower: Role | None = None,
    ) -> None:
        """If they `are_apart`, each ends before the next starts. A `borrower` may fail to import some of its files."""
        self._borrower = borrower
        self.are_apart = are_apart
        sampler = shared_kind(sides).sampler(options, scratch)
        self.sides = sides
        self._name = name
        self._progress = options.progress
        # The side that was built last goes first, as its files are then the ones on any device.
        self._probes = {role: sampler.probe(side) for role, side in reversed(list(sides.items()))}
        self.listings: dict[Role, Listing | None] = {}
        self.faults: Faults = {}  # Of the sides that did not start.
        self.usage: dict[Role, Usage] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.push(self)
            self._progress.step(f"probing {self._name}")
            self._on_each_side(self._list_cases)
            if Role.HEAD in self.faults:
                raise self.faults[Role.HEAD]
            stack.pop_all()
        return self

    def _list_cases(self, role: Role) -> None:
        listing = attempt(SideError, self._probes[role].list_cases)
        if isinstance(listing, SideError):
            self.faults[role] = listing
        elif listing and listing.errors and role is not self._borrower:
            error = "\n".join(listing.errors[:3]).replace(f"{self.sides[role].root}/", "").strip()
            self.faults[role] = RefusedError(role, f"collecting the benchmarks failed: {error}")
        else:
            self.listings[role] = listing

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        with ExitStack() as stack:
            for role in self._probes:
                stack.callback(self._close, role, error)

    def _close(self, role: Role, error: BaseException | None) -> None:
        closed = attempt(SideError, self._probes[role].close, error)
        if isinstance(closed, SideError):
            self.faults.setdefault(role, closed)
        else:
            self.usage[role] = closed

    def try_cases(self, cases: Sequence[Mapping[Role, Side]]) -> list[Tried]:
        """Runs each case once on each of its sides that started."""
        tried: list[Tryouts] = [{} for _ in cases]

        def try_all(role: Role) -> None:
            for number, sides in enumerate(cases):
                if role in sides and role in self.listings:
                    saves_outputs = any(side.must_match_outputs for side in sides.values())
                    tried[number][role] = attempt(SideError, self._probes[role].try_case, sides[role], saves_outputs)
                if role is Role.HEAD:
                    self._progress.went_on(f"probing {self._name}: case {number + 1} of {len(cases)}")

        self._on_each_side(try_all)
        return list(map(_judged, tried, cases))

    @cached_property
    def is_self_contained(self) -> bool:
        """Once they have ended, says whether two processes of one side could run at once without meeting."""
        for usage in self.usage.values():
            has_written = not all(map(HARMLESS.search, usage.written))
            has_a_device = any(file.startswith(DEVICES) for file in usage.read)
            if has_written or has_a_device or usage.started or usage.listening or usage.connected:
                return False
        return True

    def may_have_read(self, paths: frozenset[str]) -> bool:
        """Another program may have read any file."""
        read = {path for role, usage in self.usage.items() for path in usage.inside(self.sides[role].root)}
        return bool(paths & read or (paths and any(usage.started for usage in self.usage.values())))

    @property
    def share_a_port(self) -> bool:
        head, base = (self.usage.get(role, Usage()) for role in (Role.HEAD, Role.BASE))
        return bool(head.bound & base.bound or head.connected & base.listening or base.connected & head.listening)

    def judge(self) -> Faults:
        """Once they have ended, returns the faults that concern all of their cases."""
        used = {role: usage for role, usage in self.usage.items() if role not in self.faults}
        if self.are_apart:  # Then neither can have reached the other's server.
            used = {role: replace(usage, connected=frozenset()) for role, usage in used.items()}
        if Role.HEAD in used and (problem := attempt(SideError, check_usage, {r: self.sides[r] for r in used}, used)):
            return {**self.faults, problem.role: problem}
        return self.faults

    def _on_each_side(self, step: Callable[[Role], None]) -> None:
        share_a_place = any(side.turn for side in self.sides.values())
        if not (self.are_apart or share_a_place or shared_kind(self.sides).probes_in_turn):
            in_parallel({role: partial(step, role) for role in self._probes})
            return
        for role in self._probes:
            step(role)
            if self.are_apart:
                self._close(role, None)


def _judged(tried: Tryouts, sides: Mapping[Role, Side]) -> Tried:
    """Judges one case's tryouts together, since what one side's fault means can depend on the other's."""
    faults = {role: found for role, found in tried.items() if isinstance(found, SideError)}
    head = tried[Role.HEAD]
    base = tried.get(Role.BASE)
    if isinstance(head, ReportedError) and not isinstance(base, Tryout):
        return Tried({role: SkippedError(role, head.why) for role in tried})
    if not all(isinstance(found, TooSlowError) for found in tried.values()):
        # The change may be what made one side too slow, so such a case is timed.
        faults = {role: fault for role, fault in faults.items() if not isinstance(fault, TooSlowError)}
    if not (isinstance(head, Tryout) and isinstance(base, Tryout)):
        return Tried(faults)
    if why := _why_unlike(head, base):
        faults[Role.BASE] = RefusedError(Role.BASE, why)
    if sides[Role.BASE].must_match_outputs and not are_equal(outputs := differences(head.outputs, base.outputs)):
        why = "it gives other outputs" if outputs else "its run returns nothing to compare"
        faults[Role.BASE] = OtherInputsError(Role.BASE, f"the benchmark may not do the same job: {why}")
    ran_the_same = bool(head.code) and head.code == base.code
    fewer, more = sorted((head.busy_cores, base.busy_cores))
    is_as_busy = ran_the_same or more < OTHER_USE_OF_CORES * fewer
    return Tried(faults, ran_the_same, head.threads == base.threads and is_as_busy)


def _why_unlike(head: Tryout, base: Tryout) -> str | None:
    """Says why the values that two sides report under one name may be of different things."""
    if head.namesakes != base.namesakes:
        return f"{base.namesakes} results have this name, and at the head {head.namesakes}. Give each its own"
    was, now = ({m.measure: m.thing for m in map(meaning_of, side.units) if m} for side in (base, head))
    fix = "Keep the unit, or give the result a new name"
    for measure in (measure for measure in now if was.get(measure, now[measure]) != now[measure]):
        return f"its {measure.name} counts each {was[measure]}, and the head's each {now[measure]}. {fix}"
    unknown = [unit for unit in head.units if not meaning_of(unit) and unit not in base.units]
    return f"it has no value in {unknown[0]}. {fix}" if unknown and not all(map(meaning_of, base.units)) else None


def refuse_what_cannot_be_timed(sides: Mapping[Role, Side], name: str, options: RunOptions, scratch: Scratch) -> None:
    """Probes the sides of one case, for a command that has no other side to fall back on. Raises any fault."""
    if shared_kind(sides).needs_a_probe:
        with Probes(sides, name, options, scratch) as probes:
            (tried,) = probes.try_cases([sides])
        if faults := tried.faults | probes.judge():
            raise faults.get(Role.HEAD) or faults[Role.BASE]
