"""Finds the moved pins that the sides' environments do not follow."""

from dataclasses import replace

from perfgate.config.schema import Benchmark
from perfgate.kinds import kind_of
from perfgate.kinds.dependencies import Dependencies
from perfgate.lineup.reference import Reference
from perfgate.run.side import Side


def with_unmet_pins(reference: Reference, benchmark: Benchmark, head: Side, base: Side) -> tuple[Side, str | None]:
    """Gives the base with the pins that a run must be checked for, and an error if one is known to be used already."""
    options, moved = reference.project.options, reference.moved_pins(benchmark.requirements)
    if not moved or options.baseline_python or (options.python and head.shared_python != base.shared_python):
        return base, None
    from perfgate.kinds.usage import Usage, moved_pin_error, used_pins

    records = Dependencies.of(head), Dependencies.of(base)
    now, was = (each.built_in.versions() | each.runs_in.versions() for each in records)
    overridden = {name for each in records for name in each.built_in.built_packages()}
    unmet = [
        pin
        for pin in moved
        if (pin.is_condas or pin.path != benchmark.requirements or pin.packages & overridden)
        and all(now.get(package) == was.get(package) for package in pin.packages)
    ]
    record, (heads, bases) = (
        replace(records[1], unmet_pins=unmet),
        (Usage.of_log(each.built_in.usage_log) for each in records),
    )
    problem = next(used_pins(record, bases, records[0], heads, are_of_builds=True), None)
    if record.inputs.artifact and (runtime := kind_of(benchmark).runtime(benchmark)):
        # A model uses its runtime. Only a run can tell what that or the user's native code loads.
        if own := [pin for pin in unmet if pin.was and pin.packages & {*runtime.packages} and not head.runtime_folders]:
            problem = moved_pin_error(own, record)
        record = replace(record, unmet_pins=[pin for pin in unmet if pin.is_condas or record.inputs.runs_other_code])
    return replace(base, dependencies=record), problem
