"""Chooses the sampler for a kind of side."""

from collections.abc import Mapping

from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.run.commands import CommandSampler
from perfgate.run.models import ModelSampler
from perfgate.run.sampler import Sampler
from perfgate.run.side import OtherKindError, Side
from perfgate.system.scratch import Scratch


def sampler_for(sides: Mapping[Role, Side], options: RunOptions, scratch: Scratch) -> Sampler:
    head = sides[Role.HEAD]
    for side in sides.values():
        if _kind(side) != _kind(head):
            raise OtherKindError(
                side.role, f"this benchmark is a {_kind(side)} on one side and a {_kind(head)} on the other"
            )
    return ModelSampler(options, scratch) if head.spec else CommandSampler(options, scratch)


def processes_of(sides: Mapping[Role, Side]) -> str:
    """The same for cases that one process a side can serve."""
    facts = ((s.role, s.spec or s.case.name, s.python, s.root, s.case.benchmark.timeout_s) for s in sides.values())
    return repr(list(facts))


def _kind(side: Side) -> str:
    return "Python benchmark" if side.case.benchmark.python else "model" if side.spec else "command"
