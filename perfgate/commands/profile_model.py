"""Profiles one model that is named on the command line."""

from collections.abc import Mapping
from typing import Any

from perfgate.errors import PerfgateError
from perfgate.normalize.findings import FedInput, unexercised_warning
from perfgate.normalize.profile import Grouping, Profile
from perfgate.normalize.reading import for_reading
from perfgate.normalize.sample import Profiling, Role
from perfgate.options import RunOptions
from perfgate.prepare.loose import loose_cases, loose_side, to_run
from perfgate.run.models import ModelSampler
from perfgate.run.sampler import Subject
from perfgate.system.scratch import Scratch


def profile_model(
    path: str, settings: Mapping[str, Any], options: RunOptions, by: Grouping
) -> tuple[Profile, list[FedInput]]:
    case, *others = loose_cases(to_run(path), settings)
    if others:
        raise PerfgateError("`show` profiles one size at a time. Give each --dim one size, or sweep with `compare`")
    with Scratch() as scratch:
        subject = Subject({Role.HEAD: loose_side(Role.HEAD, case, options, scratch)})
        samples = ModelSampler(options, scratch).sample({subject: Profiling.TIMES})[subject]
    if isinstance(samples, PerfgateError):
        raise samples
    profile, found = samples[Role.HEAD].profile, subject.findings
    if profile is None:
        raise PerfgateError(found.warnings[-1])
    profile.warnings += [
        *found.notes,
        *found.warnings,
        *(unexercised_warning(each, False) for each in found.unexercised),
    ]
    return for_reading(profile, by, subject.head.source), found.inputs
