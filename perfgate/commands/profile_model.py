"""Profiles one model that is named on the command line."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from perfgate.errors import PerfgateError
from perfgate.kinds import kind_of
from perfgate.kinds.standalone import Standalone
from perfgate.lineup.probes import refuse_what_cannot_be_timed
from perfgate.normalize.findings import FedInput, unexercised_warning
from perfgate.normalize.profile import Grouping, Profile
from perfgate.normalize.reading import for_reading
from perfgate.normalize.sample import Profiling, Role
from perfgate.options import RunOptions
from perfgate.run.sampler import Subject
from perfgate.system.scratch import Scratch


def profile_model(
    path: str, settings: Mapping[str, Any], options: RunOptions, by: Grouping
) -> tuple[Profile, list[FedInput]]:
    with Scratch() as scratch:
        named = Standalone(path, settings, options, scratch)
        case, *others = named.config.cases
        if others:
            raise PerfgateError("`show` profiles one size at a time. Give each --dim one size, or sweep with `compare`")
        subject = Subject(case.name, {Role.HEAD: named.side(Role.HEAD, case)})
        refuse_what_cannot_be_timed(subject.sides, case.name, options, scratch)
        samples = kind_of(case.benchmark).sampler(options, scratch).sample({subject: Profiling.TIMES})[subject]
        if isinstance(samples, PerfgateError):
            raise samples
        profile, found = samples[Role.HEAD].profile, subject.findings
        if profile is None:
            raise PerfgateError(found.warnings[-1])
        unexercised = (unexercised_warning(each) for each in found.unexercised)
        warnings = [*named.config.warnings, *profile.warnings, *found.notes, *found.warnings, *unexercised]
        return for_reading(replace(profile, warnings=warnings), by, subject.head.source), found.inputs
