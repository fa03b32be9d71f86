"""Finds the moved pins that the sides' environments do not follow."""

from dataclasses import replace

from perfgate.config.schema import Benchmark
from perfgate.kinds import kind_of
from perfgate.kinds.dependencies import Dependencies
from perfgate.kinds.unmet_pins import moved_pin_error, used_pins
from perfgate.lineup.version import Version
from perfgate.run.side import Side, UnequalSidesError
from perfgate.run.usage import Usage


def with_unmet_pins(version: Version, benchmark: Benchmark, head: Side, side: Side) -> Side:
    """Gives a side the pins that its runs must be checked for. Raises UnequalSidesError if one is known to be used."""
    own = Dependencies.of(side)
    heads = Dependencies.of(head)
    moved = version.moved_pins(benchmark.requirements)
    has_its_own_python = own.runs_in.named or own.runs_in.packages.python != heads.runs_in.packages.python
    if not moved or (has_its_own_python and (own.runs_in.named or heads.runs_in.named)):
        return side
    now, was = (record.built_in.versions() | record.runs_in.versions() for record in (heads, own))
    overridden = {*heads.built_in.built_packages(), *own.built_in.built_packages()}
    unfollowed = (
        pin for pin in moved if pin.is_condas or pin.path != benchmark.requirements or pin.packages & overridden
    )
    unmet = [pin for pin in unfollowed if all(now.get(package) == was.get(package) for package in pin.packages)]
    own = replace(own, unmet_pins=unmet)
    builds = Usage.of_logs([own.built_in.usage_log]), Usage.of_logs([heads.built_in.usage_log])
    problem = next(used_pins(own, builds[0], heads, builds[1], are_of_builds=True), None)
    if own.inputs.artifact and (runtime := kind_of(benchmark).runtime(benchmark)):
        # A model uses its runtime. Only a run can tell what that or the user's native code loads.
        of_the_runtime = [pin for pin in unmet if pin.was and not pin.packages.isdisjoint(runtime.packages)]
        if of_the_runtime and not head.runtime_folders:
            problem = moved_pin_error(of_the_runtime, own)
        own = replace(own, unmet_pins=[pin for pin in unmet if pin.is_condas or own.inputs.runs_other_code])
    if problem:
        raise UnequalSidesError(side.role, problem)
    return replace(side, dependencies=own)
