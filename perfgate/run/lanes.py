"""Runs several pairs at once, each on a core of its own, or one process at a time if the sides cannot overlap."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import psutil

from perfgate.errors import PerfgateError
from perfgate.normalize.sample import Effort, Profiling, Role
from perfgate.run.sampler import Outcomes, Sampler, Subject
from perfgate.system.cores import cores_for_lanes
from perfgate.system.parallel import in_parallel

MEMORY_SHARE = 0.5  # Of what is free.


def sample_in_lanes(sampler: Sampler, wanted: Mapping[Subject, Profiling]) -> list[Outcomes]:
    """Takes at least one sample of each subject, and more if there are cores to spare.

    A subject's first pair decides how it is timed, so it has only one at first. Later, the lanes take whole pairs
    where they can, as that shares each process's start among more subjects.
    """
    if any(subject.runs_apart for subject in wanted):
        return [_sample_apart(sampler, wanted)]
    cores = cores_for_lanes(sampler.options.jobs) if sampler.can_overlap(wanted) else []
    if len(cores) > 1 and sampler.options.jobs is None:
        cores = cores[: _pairs_that_fit(wanted)]
    subjects = list(wanted)
    taken = min(subject.taken for subject in subjects)
    copies = min(len(cores), max(2, taken)) if taken else 1
    parts = min(len(cores) // copies, len(subjects)) if cores and subjects[0].head.discovered else 1
    if copies * parts < 2:
        return [sampler.sample(wanted)]
    # Slow cases are often neighbours, so the lanes take them in turn.
    shares = [{subject: wanted[subject] for subject in subjects[lane::parts]} for lane in range(parts)] * copies
    seconds = {subject: subject.seconds for subject in subjects}
    lanes = zip(cores, shares, strict=False)
    done = in_parallel({core: partial(_sample_on, core, sampler, share) for core, share in lanes})
    for subject, before in seconds.items():  # A time limit is one of wall time.
        subject.seconds = before + (subject.seconds - before) / len(shares)
    failed = {s: wanted[s] for outcomes in done.values() for s, each in outcomes.items() if isinstance(each, Exception)}
    if not failed:
        return list(done.values())
    for subject in subjects:  # Its processes may have met in a way that the probe did not show.
        subject.is_self_contained = False
    return [*({s: each for s, each in own.items() if s not in failed} for own in done.values()), sampler.sample(failed)]


def _sample_apart(sampler: Sampler, wanted: Mapping[Subject, Profiling]) -> Outcomes:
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


def _sample_on(core: int, sampler: Sampler, wanted: Mapping[Subject, Profiling]) -> Outcomes:
    os.sched_setaffinity(0, [core])  # Of this thread, and so of all that it starts.
    return sampler.sample(wanted)


def _pairs_that_fit(wanted: Mapping[Subject, Profiling]) -> int:
    """Goes by the subjects' earlier pairs, or before those by the largest process so far, such as a probe."""
    import resource

    sides = len(next(iter(wanted)).sides)
    needed = max(subject.peak_bytes for subject in wanted)
    needed = needed or sides * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    return max(1, int(MEMORY_SHARE * psutil.virtual_memory().available / max(needed, 1)))
