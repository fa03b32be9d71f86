"""One job's samples, reduced to what is worth storing."""

from collections.abc import Sequence
from statistics import median
from typing import Any

import msgspec
import numpy as np

from perfgate.measures import MEASURES, OF_EACH_REQUEST, Measures, of_request
from perfgate.normalize.profile import Group, Key, Profile, keys_of
from perfgate.normalize.sample import Sample, as_values
from perfgate.stats.arrays import Floats, median_of
from perfgate.traces.trace import Kind


class GroupTime(msgspec.Struct, frozen=True):
    """One group's calls and time in a typical run."""

    kind: Kind
    op: str
    provider: str
    shape: str
    calls: float
    time_us: float

    @property
    def key(self) -> Key:
        return Key(self.kind, self.op, self.provider, self.shape)


class Recording(msgspec.Struct, frozen=True):
    """One job's median measures and op times."""

    measures: Measures
    profiled_us: float
    ops: list[GroupTime]

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Recording":
        profiles = [sample.profile for sample in samples if sample.profile]
        ops = []
        for key in keys_of(profiles):
            calls = median(profile.calls(key) for profile in profiles)
            ops.append(GroupTime(*key[:4], calls=round(calls, 3), time_us=typical_us(profiles, key)))
        profiled = median(median_of(profile.run_us) for profile in profiles) if profiles else 0.0
        return cls(measures_of(samples), round(profiled, 2), ops)

    def as_sample(self, runtime: str, settings: dict[str, str], source: str) -> Sample:
        groups = {op.key: Group(op.calls, np.zeros(1, np.int64), np.array([op.time_us])) for op in self.ops}
        profile = Profile("stored", np.array([self.profiled_us]), groups, 1) if groups else None
        of_requests = [of_request(measure, label) for label in self.measures.requests for measure in OF_EACH_REQUEST]
        values = as_values({measure: self.measures.get(measure) for measure in (*MEASURES, *of_requests)})
        return Sample(values, profile, runtime, settings, interleaved=False, source=source)


def measures_of(samples: Sequence[Sample]) -> Measures:
    """Returns the median of each measure that the samples give."""
    by_request: dict[str, dict[str, Any]] = {}
    for measure in dict.fromkeys(measure for sample in samples for measure in sample.values if measure.field):
        typical = median(value for sample in samples if (value := sample.value(measure)) is not None)
        digits = 6 if measure.unit == "rate" or typical < 1 else 3
        by_request.setdefault(measure.request, {})[measure.field] = round(typical, digits)
    return Measures(**by_request.pop(""), requests=by_request)


def typical_us(profiles: Sequence[Profile], *keys: Key) -> float:
    """Returns the summed self time of some groups in a typical run."""
    return round(median(median_of(evened_times(profile, *keys)) for profile in profiles), 2)


def evened_times(profile: Profile, *keys: Key) -> Floats:
    """Returns summed self time by run, spreading occasional calls over all runs so that a median sees them."""
    total = np.zeros(len(profile.run_us))
    for group in filter(None, map(profile.groups.get, keys)):
        spent = group.times_us[group.times_us > 0]
        if len(spent) == len(total):
            total += spent if float(group.calls).is_integer() else spent.mean()
        elif len(spent):
            total += median_of(spent) * len(spent) / len(total)
    return total
