"""Chooses the sampler for a kind of side."""

from collections.abc import Mapping

from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.commands import CommandSampler
from perfgate.run.models import ModelSampler
from perfgate.run.sampler import Sampler
from perfgate.run.side import Side, SideError
from perfgate.system.scratch import Scratch


def sampler_for(sides: Mapping[Role, Side], options: RunOptions, scratch: Scratch) -> Sampler:
    head = sides[Role.HEAD]
    for side in sides.values():
        if (side.spec is None) != (head.spec is None):
            raise SideError(side.role, "this benchmark is of another kind: one side has a model, the other a command")
    return ModelSampler(options, scratch) if head.spec else CommandSampler(options, scratch)


def processes_of(sides: Mapping[Role, Side]) -> str:
    """The same for cases that one process a side can serve."""
    return repr([(role, side.spec or side.case.name, side.python, side.root) for role, side in sides.items()])
