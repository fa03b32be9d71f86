"""Shrinks a set while it keeps a property, with few tests of that property."""

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from itertools import combinations
from typing import Generic, TypeVar

Item = TypeVar("Item", bound=Hashable)
MAX_ITEMS_TO_PAIR = 8


class Shrinker(Generic[Item]):
    """Takes items away in halves, the least likely first. `holds` gives None for a set that it cannot judge.

    A set that lacks the property is taken to have no subset that has it.
    """

    def __init__(self, holds: Callable[[frozenset[Item]], bool | None], likelihood: Callable[[Item], int]) -> None:
        self._holds, self._likelihood = holds, likelihood
        self._known: dict[frozenset[Item], bool | None] = {frozenset(): False}

    def smallest(self, groups: Sequence[Sequence[Item]]) -> frozenset[Item]:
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

    def _without_halves(self, kept: frozenset[Item], groups: Sequence[Sequence[Item]]) -> frozenset[Item]:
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

    def _likelihood_of(self, group: Sequence[Item]) -> int:
        return max(map(self._likelihood, group))

    def _test(self, items: frozenset[Item]) -> bool | None:
        if items not in self._known:
            lacks_it = any(held is False and items <= each for each, held in self._known.items())
            self._known[items] = False if lacks_it else self._holds(items)
        return self._known[items]
