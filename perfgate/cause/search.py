"""Searches a change's edits for those that make a case slower, and confirms them in both directions."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations
from typing import NamedTuple, Protocol

from perfgate.cause.edits import Edit
from perfgate.stats.intervals import Interval

Edits = frozenset[Edit]

# Shares of a slowdown, on a log scale.
REPRODUCES = 1 / 3  # Under a half, so that each of two independent causes is found by itself.
REAL_PART = 1 / 4
MAX_CAUSES = 4
MAX_ITEMS_TO_PAIR = 8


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


class Shrinker:
    """Shrinks a set of edits while it keeps a property, by taking items away in halves, the least likely first.

    `holds` gives None for a set that it cannot judge. One that lacks the property is taken to have no subset with it.
    """

    def __init__(self, holds: Callable[[Edits], bool | None], likelihood: Callable[[Edit], int]) -> None:
        self._holds, self._likelihood = holds, likelihood
        self._known: dict[Edits, bool | None] = {frozenset(): False}

    def smallest(self, groups: Sequence[Sequence[Edit]]) -> Edits:
        """Finds a subset that can spare none of its items. Whole groups go first, and then single items."""
        kept = self._without_halves(frozenset(item for group in groups for item in group), groups)
        order = [item for group in groups for item in group]
        while True:
            fewer = self._without_halves(kept, [[item] for item in order if item in kept])
            # Two items that only work together can only go together.
            stuck = [item for item in order if item in fewer and self._test(fewer - {item}) is None]
            sets = [stuck, *combinations(stuck, 2)] if len(stuck) <= MAX_ITEMS_TO_PAIR else [stuck]
            fewer = next((fewer - set(each) for each in sets if each and self._test(fewer - set(each))), fewer)
            if fewer == kept:
                return kept
            kept = fewer

    def _without_halves(self, kept: Edits, groups: Sequence[Sequence[Edit]]) -> Edits:
        queue = deque([sorted(groups, key=self._likelihood_of)])
        while queue:
            chunk = queue.popleft()
            if self._test(rest := kept.difference(*chunk)):
                kept = rest
            elif len(chunk) > 1:
                likelihoods = list(map(self._likelihood_of, chunk))
                middle = likelihoods.index(likelihoods[-1]) or len(chunk) // 2
                queue += [chunk[:middle], chunk[middle:]]
        return kept

    def _likelihood_of(self, group: Sequence[Edit]) -> int:
        return max(map(self._likelihood, group))

    def _test(self, items: Edits) -> bool | None:
        if items not in self._known:
            lacks_it = any(held is False and items <= each for each, held in self._known.items())
            self._known[items] = False if lacks_it else self._holds(items)
        return self._known[items]


class Search:
    """One case's search. Should time run out, `finding` has what is confirmed, and `smallest` the best lead."""

    def __init__(
        self,
        groups: Sequence[Sequence[Edit]],
        ties: Iterable[Iterable[Edit]],
        suspicion: Callable[[Edit], int],
        experiments: Experiments,
    ) -> None:
        """A group is tried whole at first. Tied edits, such as the halves of a move, are always searched whole."""
        self._groups, self._suspicion, self._experiments = groups, suspicion, experiments
        self._all = self.smallest = frozenset(edit for group in groups for edit in group)
        self.finding: Finding | None = None
        self._tied = {edit: frozenset([edit]) for edit in self._all}
        for edits in ties:
            self._tie(edits)

    def run(self, total: float, budget: float) -> None:
        """Looks for causes until the rest of the change is a small part of the `total`, and within `budget`."""
        for _ in range(MAX_CAUSES):
            if not (harmless := self._find_causes(total, budget)):
                return
            self._tie(harmless)

    def _find_causes(self, total: float, budget: float) -> Edits | None:
        """Sets `finding`. If a supposed cause is harmless together with other edits, it stops and gives them all."""
        parts, pool, left, self.finding = list[Part](), self._all, total, None
        while len(parts) < MAX_CAUSES and (part := self._one_cause(pool, left)):
            parts.append(part)
            pool = self._running_part_of(pool - part.edits, part.edits)
            if (without := self._experiments.measure(pool)) is None:
                break
            for each in parts:
                if harmless := self._with_its_offset(each, pool, total):
                    self.finding = None
                    return harmless
            if without.high < total and without.estimate <= (1 - REAL_PART) * total:
                self.finding = self._confirmed(parts, pool, without)
            if without.low <= 0 or (left := without.estimate) <= min(budget, REAL_PART * total):
                break
        return None

    def _one_cause(self, pool: Edits, size: float) -> Part | None:
        """Searches again with more care if the first answer is not confirmed."""
        for care in (1, 2):

            def reproduces(edits: Edits, care: int = care) -> bool | None:
                if held := self._experiments.exceeds(self._whole(edits) & pool, REPRODUCES * size, care):
                    self.smallest = min(self.smallest, edits, key=len)
                return held

            edits = self._whole(Shrinker(reproduces, self._suspicion).smallest(self._groups_in(pool))) & pool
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
            is_half_a_move = len(self._tied[edit]) > 1 and rest.low > (1 + REAL_PART) * alone.estimate
            if rest.estimate > (1 - REAL_PART) * alone.estimate and not is_half_a_move:
                return self._without_passengers(edits - {edit}, size)
            if rest.high >= alone.estimate and not is_half_a_move:
                return None
        return Part(edits, alone)

    def _with_its_offset(self, part: Part, rest: Edits, total: float) -> Edits | None:
        """Finds the edits with which a slow part is harmless, as when one adds a call and another removes the old one.

        Gives them with the part, or None if there are none.
        """
        limit, files = (1 - REAL_PART) * part.alone.estimate, {each.name for each in part.edits}

        def lowers_it(others: Edits) -> bool | None:
            edits = part.edits | others
            is_over = total > limit if edits == self._all else self._experiments.exceeds(edits, limit, 1)
            return is_over is False or None  # Another cause among them says nothing about their subsets.

        for others in (frozenset(each for each in rest if each.name in files), rest):
            if others and lowers_it(others):
                offset = Shrinker(lowers_it, lambda edit: edit.name in files).smallest(self._groups_in(others))
                together = self._experiments.measure(part.edits | offset)
                is_harmless = together and together.estimate < REAL_PART * min(part.alone.estimate, total)
                return part.edits | offset if is_harmless else None
        return None

    def _running_part_of(self, rest: Edits, cause: Edits) -> Edits:
        """Gives the rest of the change, less the edits that do not run without the cause."""

        def runs_without(edits: Edits) -> bool:
            return self._experiments.exceeds(rest - edits, math.inf, 0) is not None

        if self._experiments.measure(rest) is not None:
            return rest
        related = {edit for group in self._groups if not cause.isdisjoint(group) for edit in group}
        # A set that does not run says nothing about its subsets.
        shrinker = Shrinker(lambda edits: runs_without(edits) or None, lambda edit: edit in related)
        return rest - shrinker.smallest(self._groups_in(rest))

    def _confirmed(self, parts: list[Part], rest: Edits, without: Interval) -> Finding | None:
        """Drops each part that is slow alone but adds nothing to the rest, as another edit makes up for it."""
        for part in parts if len(parts) > 1 else ():
            with_it = self._experiments.measure(rest | part.edits)
            if with_it and with_it.low <= without.estimate:
                return self._confirmed([each for each in parts if each is not part], rest | part.edits, with_it)
        together = self._experiments.measure(frozenset().union(*(each.edits for each in parts)))
        return Finding(sorted(parts, key=lambda each: -each.alone.estimate), together, without) if together else None

    def _tie(self, edits: Iterable[Edit]) -> None:
        whole = self._whole(edits)
        self._tied |= dict.fromkeys(whole, whole)

    def _whole(self, edits: Iterable[Edit]) -> Edits:
        return frozenset[Edit]().union(*(self._tied[each] for each in edits))

    def _groups_in(self, edits: Edits) -> list[list[Edit]]:
        return list(filter(None, ([edit for edit in group if edit in edits] for group in self._groups)))
