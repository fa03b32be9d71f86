"""Samples cases whose sides cannot run at the same time, as when both serve on one port."""

from collections.abc import Mapping
from dataclasses import replace

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Effort, Profiling, Role
from perfgate.run.sampler import Outcomes, Sampler, Subject


def sample_apart(sampler: Sampler, wanted: Mapping[Subject, Profiling]) -> Outcomes:
    """Runs one whole process of each side after the other, in a random order. It takes no profiles."""
    outcomes: Outcomes = {subject: {} for subject in wanted}
    roles = list(next(iter(wanted)).sides)
    for role in sampler.rng.sample(roles, len(roles)):
        alone = {replace(each, sides={Role.HEAD: each.sides[role]}, effort=Effort.FULL): each for each in wanted}
        for single, found in sampler.sample(dict.fromkeys(alone, Profiling.NOTHING)).items():
            subject = alone[single]
            subject.seconds = single.seconds
            if isinstance(found, PerfgateError):
                outcomes[subject] = found
            elif isinstance(samples := outcomes[subject], dict):
                samples[role] = replace(found[Role.HEAD], interleaved=False)
    for subject in wanted:
        subject.taken += 1
    return outcomes
