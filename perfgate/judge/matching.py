"""Matches the base's groups with the head's, and works out what a change took away."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from perfgate.normalize.profile import Key, Profile
from perfgate.normalize.recording import typical_us


@dataclass(frozen=True)
class Match:
    base: tuple[Key, ...]
    head: tuple[Key, ...]

    @classmethod
    def union(cls, matches: Sequence["Match"]) -> "Match":
        return cls(tuple(k for each in matches for k in each.base), tuple(k for each in matches for k in each.head))

    @property
    def key(self) -> Key:
        return (self.head or self.base)[0]


def keys_of(profiles: Iterable[Profile]) -> dict[Key, None]:
    return dict.fromkeys(key for profile in profiles for key in profile.groups)


def calls_of(profiles: Sequence[Profile], *keys: Key) -> float:
    return round(fmean(profile.calls(*keys) for profile in profiles), 3) if profiles else 0.0


def match_groups(base: Sequence[Profile], head: Sequence[Profile]) -> list[Match]:
    """Equal keys match. The rest, whose shape or provider changed or which came or went, match by op."""
    base_keys, head_keys = keys_of(base), keys_of(head)
    rest: dict[tuple[str, str], list[Match]] = {}
    for key in base_keys | head_keys:
        if key not in base_keys or key not in head_keys:
            alone = Match((key,), ()) if key in base_keys else Match((), (key,))
            rest.setdefault((key.kind, key.op), []).append(alone)
    same = [Match((key,), (key,)) for key in head_keys if key in base_keys]
    return same + [Match.union(alike) for alike in rest.values()]


class Netting:
    """Shares the time of calls that went among the calls that came, so that a fusion is judged net."""

    def __init__(self, matches: Sequence[Match], base: Sequence[Profile], head: Sequence[Profile]) -> None:
        self._added: dict[Match, float] = {}
        self._removed: dict[Match, float] = {}
        for match in matches:
            was, now = calls_of(base, *match.base), calls_of(head, *match.head)
            if now > was:
                self._added[match] = typical_us(head, *match.head) * (now - was) / now
            elif was > now:
                self._removed[match] = typical_us(base, *match.base) * (was - now) / was

    def credit_us(self, matches: Sequence[Match]) -> float:
        """What to add to the base's time of these groups, judged together."""
        added, removed = (sum(side.get(match, 0.0) for match in matches) for side in (self._added, self._removed))
        if added <= removed:
            return 0.0
        # What went from within these groups is in their base time already.
        credit = (sum(self._removed.values()) - removed) * (added - removed) / (sum(self._added.values()) - removed)
        # Time saved elsewhere pays for new calls only. It must not hide old calls that got slower.
        return min(credit, added - removed) if any(match.base for match in matches) else credit
