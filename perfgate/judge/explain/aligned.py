"""Aligns both sides' profiles for subtraction: the same undisturbed runs, with varying shapes merged."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from more_itertools import map_reduce

from perfgate.judge.evidence import Series
from perfgate.normalize.grouping import VARIES, grouped, with_shapes_folded
from perfgate.normalize.profile import Group, Mask, Profile
from perfgate.normalize.source import NO_SOURCE, Source

DISTURBED_MADS = 3
DISTURBED_SHARE = 0.02

Op = tuple[str, ...]  # A key without its shape.


@dataclass(frozen=True)
class Profiles:
    """One side's aligned profiles. Every mean is over the same runs, so that the means add up."""

    profiles: list[Profile]
    source: Source
    by_run: bool  # Whether each run is one of a pair, and counts alike. If not, each profile does.

    @property
    def weights(self) -> list[float]:
        sizes = [len(profile.run_us) if self.by_run else 1 for profile in self.profiles]
        return [size / sum(sizes) for size in sizes]

    @property
    def has_ops(self) -> bool:
        return bool(self.profiles and self.profiles[0].groups)

    def run_us(self) -> float:
        return sum(float(p.run_us.mean()) * weight for p, weight in zip(self.profiles, self.weights, strict=True))


def align(head: Series, base: Series | None) -> tuple[Profiles, Profiles]:
    now = head.profiles + head.later_profiles
    was = base.profiles + base.later_profiles if base and not base.machine else []
    head_kept = [_undisturbed(profile, head.live) for profile in now]
    base_kept = [_undisturbed(profile, bool(base and base.live)) for profile in was]
    by_run = bool(was and base and base.live and head.samples[0].interleaved)
    if by_run:
        head_kept = base_kept = [h & b if (h & b).any() else h | b for h, b in zip(head_kept, base_kept, strict=True)]
    varying = _varying_ops(now) | _varying_ops(was)
    now = [_aligned(profile, kept, varying) for profile, kept in zip(now, head_kept, strict=True)]
    was = [_aligned(profile, kept, varying) for profile, kept in zip(was, base_kept, strict=True)]
    return Profiles(now, head.source, by_run), Profiles(was, base.source if base else NO_SOURCE, by_run)


def _aligned(profile: Profile, kept: Mask, varying: set[Op]) -> Profile:
    if kept.all() and not varying:
        return profile
    if profile.log:
        log = with_shapes_folded(profile.log.only(kept[profile.log.run]), lambda form: form[:3] in varying)
        renumbered = replace(log, run=(np.cumsum(kept) - 1)[log.run])
        return grouped(replace(profile, run_us=profile.run_us[kept], log=renumbered))
    # A stored profile has groups, but no calls to sum again.
    alike = map_reduce(profile.groups, lambda key: key._replace(shape=VARIES) if key[:3] in varying else key)
    runs = np.arange(kept.sum())
    groups = {key: Group(profile.calls(*own), runs, profile.times(*own)[kept]) for key, own in alike.items()}
    return replace(profile, run_us=profile.run_us[kept], groups=groups)


def _undisturbed(profile: Profile, live: bool) -> Mask:
    """Masks out unusually slow runs. One that lost the processor would blame whichever op it was in."""
    runs = profile.run_us
    if not live:
        return np.ones(len(runs), bool)
    middle = np.median(runs)
    return np.asarray(runs <= middle + max(DISTURBED_MADS * np.median(np.abs(runs - middle)), DISTURBED_SHARE * middle))


def _varying_ops(profiles: list[Profile]) -> set[Op]:
    """Finds the ops with several shapes that only some of a side's runs have."""
    keys = {key for profile in profiles for key in profile.groups if key.shape}
    occasional = Counter(key[:3] for key in keys if any(profile.calls(key) < 1 for profile in profiles))
    return {op for op, shapes in occasional.items() if shapes > 1}
