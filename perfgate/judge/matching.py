"""Matches the base's groups with the head's, and works out what a change took away."""

from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import NamedTuple

from more_itertools import map_reduce

from perfgate.normalize.profile import Key, Profile, keys_of
from perfgate.normalize.recording import typical_us


class Match(NamedTuple):
    """The base's and the head's keys that stand for the same work."""

    base: tuple[Key, ...]
    head: tuple[Key, ...]

    @classmethod
    def union(cls, matches: Sequence["Match"]) -> "Match":
        return cls(tuple(k for each in matches for k in each.base), tuple(k for each in matches for k in each.head))

    @property
    def key(self) -> Key:
        return (self.head or self.base)[0]


def calls_of(profiles: Sequence[Profile], *keys: Key) -> float:
    return round(fmean(profile.calls(*keys) for profile in profiles), 3) if profiles else 0.0


def match_groups(base: Sequence[Profile], head: Sequence[Profile]) -> list[Match]:
    """Matches groups by key, and the rest by op: those that came, went, or changed shape or provider."""
    base_keys, head_keys = keys_of(base), keys_of(head)
    same = [Match((key,), (key,)) for key in head_keys if key in base_keys]
    went = [Match((key,), ()) for key in base_keys if key not in head_keys]
    came = [Match((), (key,)) for key in head_keys if key not in base_keys]
    rest = map_reduce(went + came, lambda match: (match.key.kind, match.key.op))
    return same + [Match.union(alike) for alike in rest.values()]


class Netting:
    """Shares the time of calls that went among the calls that came, so that a fusion is judged net.

    Calls that an op lost at one shape and gained at another only moved. They keep their own time from the base,
    and neither give nor take any other.
    """

    def __init__(self, matches: Sequence[Match], base: Sequence[Profile], head: Sequence[Profile]) -> None:
        self._added: dict[Match, float] = {}
        self._removed: dict[Match, float] = {}
        self._moved: dict[Match, float] = {}  # The base's time of calls that moved in, or less that of those that left.
        for of_one_op in map_reduce(matches, lambda match: match.key.op).values():
            self._net_one_op(of_one_op, base, head)

    def _net_one_op(self, matches: list[Match], base: Sequence[Profile], head: Sequence[Profile]) -> None:
        was = Counter({match: calls_of(base, *match.base) for match in matches})
        now = Counter({match: calls_of(head, *match.head) for match in matches})
        gains, losses = now - was, was - now
        gained, lost = gains.total(), losses.total()
        moved = min(gained, lost)
        for match, calls in losses.items():
            time_us = typical_us(base, *match.base) * calls / was[match]
            self._moved[match] = -time_us * moved / lost
            self._removed[match] = time_us * (1 - moved / lost)
        moved_us = -sum(self._moved[match] for match in losses)
        for match, calls in gains.items():
            time_us = typical_us(head, *match.head) * calls / now[match]
            self._moved[match] = moved_us * calls / gained
            self._added[match] = time_us * (1 - moved / gained)

    def credit_us(self, matches: Sequence[Match]) -> float:
        """Returns the time to add to the base's for these groups, when they are judged together."""
        added = sum(self._added.get(match, 0.0) for match in matches)
        removed = sum(self._removed.get(match, 0.0) for match in matches)
        moved = max(0.0, round(sum(self._moved.get(match, 0.0) for match in matches), 6))
        if added <= removed:
            return moved
        # What went from within these groups is in their base time already.
        credit = (sum(self._removed.values()) - removed) * (added - removed) / (sum(self._added.values()) - removed)
        # Time saved elsewhere pays for new calls only. It must not hide old calls that got slower.
        return moved + (min(credit, added - removed) if moved or any(match.base for match in matches) else credit)


def match_rows(base: Sequence[Profile], head: Sequence[Profile]) -> Iterator[Match]:
    """Gives the rows of a report: pairs by run order where both sides have as many groups, and else single groups."""
    for match in match_groups(base, head):
        if len(match.base) == len(match.head):
            yield from (Match((was,), (now,)) for was, now in zip(match.base, match.head, strict=True))
        else:
            yield from (Match((was,), ()) for was in match.base)
            yield from (Match((), (now,)) for now in match.head)
