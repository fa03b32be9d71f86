"""Profiles one model that is named on the command line."""

from collections.abc import Mapping
from typing import Any

from perfgate.errors import PerfgateError
from perfgate.normalize.profile import Grouping, Profile
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.prepare.loose import loose_case, loose_side
from perfgate.run.models import ModelSampler
from perfgate.system.scratch import Scratch


def profile_model(path: str, settings: Mapping[str, Any], options: RunOptions, by: Grouping) -> Profile:
    with Scratch() as scratch:
        side = loose_side(Role.HEAD, loose_case({"model": path}, settings), options, scratch)
        sampler = ModelSampler({Role.HEAD: side}, options, scratch, by)
        profile = sampler.sample(profile=True)[Role.HEAD].profile
    if profile is None:
        raise PerfgateError(sampler.warnings[-1])
    profile.warnings += sampler.notes + sampler.warnings
    return profile
