"""Searches a change's edits for those that make a case slower, and confirms them in both directions."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from perfgate.cause.edits import Edit
from perfgate.cause.shrink import Shrinker
from perfgate.stats.intervals import Interval

Edits = frozenset[Edit]

# Shares of a slowdown, on a log scale.
REPRODUCES = 1 / 3  # Under a half, so that each of two independent causes is found by itself.
REAL_PART = 1 / 4
MAX_CAUSES = 4


class OutOfTimeError(Exception):
    """The search has used its time limit."""


class Experiments(Protocol):
    """Runs the base with some edits against the plain base. Sizes are log ratios, and None means that it is broken."""

    def exceeds(self, edits: Edits, threshold: float, care: int) -> bool | None:
        """Takes a quick look. More `care` takes more samples."""

    def measure(self, edits: Edits) -> Interval | None:
        """Measures with samples that no quick look has seen."""


class Part(NamedTuple):
    """One independent cause, and what it adds alone."""

    edits: Edits
    alone: Interval


class Finding(NamedTuple):
    """The confirmed causes, largest first."""

    parts: list[Part]
    together: Interval
    without: Interval  # What the change adds without them.


class Search:
    """One case's search. `smallest` is the smallest set so far that seemed to reproduce the slowdown."""

    def __init__(
        self, groups: Sequence[Sequence[Edit]], suspicion: Callable[[Edit], int], experiments: Experiments
    ) -> None:
        self._groups, self._suspicion, self._experiments = groups, suspicion, experiments
        self._all = self.smallest = frozenset(edit for group in groups for edit in group)

    def run(self, total: float, budget: float) -> Finding | None:
        """Looks for causes until the rest of the change is small and within `budget`."""
        parts, pool, left, found = list[Part](), self._all, total, None
        try:
            while len(parts) < MAX_CAUSES and (part := self._one_cause(pool, left)):
                parts.append(part)
                pool = self._running_part_of(pool - part.edits, part.edits)
                if (without := self._experiments.measure(pool)) is None:
                    break
                if without.high < total and without.estimate <= (1 - REAL_PART) * total:
                    found = self._confirmed(parts, pool, without)
                if without.low <= 0 or (left := without.estimate) <= min(budget, REAL_PART * total):
                    break
        except OutOfTimeError:
            if found is None:
                raise
        return found

    def _one_cause(self, pool: Edits, size: float) -> Part | None:
        """Searches again with more care if the first answer is not confirmed."""
        for care in (1, 2):

            def reproduces(edits: Edits, care: int = care) -> bool | None:
                if held := self._experiments.exceeds(edits, REPRODUCES * size, care):
                    self.smallest = min(self.smallest, edits, key=len)
                return held

            edits = Shrinker(reproduces, self._suspicion).smallest(self._groups_in(pool))
            if part := self._without_passengers(edits, size):
                return part
            if edits == pool:
                break
        return None

    def _without_passengers(self, edits: Edits, size: float) -> Part | None:
        """Measures a set, and drops each edit that it can spare. Gives None if that cannot be told."""
        alone = self._experiments.measure(edits)
        if alone is None or alone.low <= 0 or alone.estimate < REAL_PART * size:
            return None
        for edit in (each for group in self._groups_in(edits) for each in group if len(edits) > 1):
            if (rest := self._experiments.measure(edits - {edit})) is None:
                continue
            if rest.estimate > (1 - REAL_PART) * alone.estimate:
                return self._without_passengers(edits - {edit}, size)
            if rest.high >= alone.estimate:
                return None
        return Part(edits, alone)

    def _running_part_of(self, rest: Edits, cause: Edits) -> Edits:
        """Gives the rest of the change, less the edits that do not run without the cause."""

        def runs_without(edits: Edits) -> bool:
            return self._experiments.exceeds(rest - edits, math.inf, 0) is not None

        if self._experiments.measure(rest) is not None:
            return rest
        related = {edit for group in self._groups if not cause.isdisjoint(group) for edit in group}
        # A set that does not run says nothing about its subsets.
        shrinker = Shrinker[Edit](lambda edits: runs_without(edits) or None, lambda edit: edit in related)
        return rest - shrinker.smallest(self._groups_in(rest))

    def _confirmed(self, parts: list[Part], rest: Edits, without: Interval) -> Finding | None:
        """Drops each part that is slow alone but adds nothing to the rest, as another edit makes up for it."""
        for part in parts if len(parts) > 1 else ():
            with_it = self._experiments.measure(rest | part.edits)
            if with_it and with_it.low <= without.estimate:
                return self._confirmed([each for each in parts if each is not part], rest | part.edits, with_it)
        together = self._experiments.measure(frozenset().union(*(each.edits for each in parts)))
        return Finding(sorted(parts, key=lambda each: -each.alone.estimate), together, without) if together else None

    def _groups_in(self, edits: Edits) -> list[list[Edit]]:
        return list(filter(None, ([edit for edit in group if edit in edits] for group in self._groups)))
