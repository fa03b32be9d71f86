"""Whether a commit's stored timings may stand in for it."""

from dataclasses import dataclass, replace

from perfgate.baselines.store import Baseline, MachineRecordings
from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import Series
from perfgate.prepare.input_files import input_paths
from perfgate.prepare.recipe import file_digest
from perfgate.prepare.reference import Reference
from perfgate.system.machine import host_with

RECORD_AGAIN = "Run `perfgate update` on the base branch, and commit the result"


@dataclass(frozen=True)
class Stored:
    series: Series
    machine: MachineRecordings
    dims: dict[str, int]


@dataclass(frozen=True)
class Unusable:
    why: str  # With what to do about it.


def machine_of(case: Case) -> str:
    return case.benchmark.machine or host_with(next(iter(case.benchmark.accelerators), None))


def recordings(reference: Reference, case: Case) -> Stored | None:
    """A case's recordings, whatever they are of. They are from this kind of machine, if any are."""
    baseline, machine = reference.baseline(case.benchmark_name), machine_of(case)
    if not isinstance(baseline, Baseline):
        return None
    label = replace(reference.declared(case) or case, branch=case.branch).label
    # A file that was moved along with its benchmark still holds the old name.
    name = baseline.benchmark + label
    holders = {kind: entry for kind, entry in baseline.machines.items() if name in entry.cases}
    if not holders:
        return None
    entry = holders.get(machine) or next(iter(holders.values()))
    stored, source = entry.cases[name], entry.likely_source
    samples = [
        replace(each.as_sample(entry.runtime, entry.settings, source), inputs=(stored.inputs,))
        for each in stored.unpacked()
    ]
    return Stored(
        Series(samples, live=False, machine=None if machine in holders else "; ".join(holders)), entry, stored.dims
    )


def stand_in(reference: Reference, case: Case, was_asked_for: bool) -> Stored | Unusable:
    """Timings from another kind of machine decide nothing, so they serve only a user who asked for stored ones."""
    name, path = case.benchmark_name, reference.baseline_path(case.benchmark_name)
    theirs, stored = reference.nearest(case) or case, recordings(reference, case)
    if isinstance(fault := reference.baseline(name), PerfgateError):
        return Unusable(str(fault))
    if any(bool(getattr(theirs.benchmark, key)) != bool(getattr(case.benchmark, key)) for key in ("model", "python")):
        return Unusable("a model, a Python benchmark and a trace are different kinds of source")
    if stored is None:
        return Unusable(f"there is no recording of it in {path}. {RECORD_AGAIN}")
    if not reference.is_recorded_in(name):
        has_sources = theirs.benchmark.sources or (theirs.benchmark.model and not theirs.benchmark.build)
        hint = "" if has_sources else ". Declare `sources`, or every commit will outdate the recordings"
        return Unusable(
            f"the recordings in {path} were not made from the model at {reference.commit[:7]}. {RECORD_AGAIN}{hint}"
        )
    if (
        stored.dims != case.dims
        or (theirs.benchmark.inputs, theirs.benchmark.sample) != (case.benchmark.inputs, case.benchmark.sample)
        or changed_input_files(reference, case)
    ):
        return Unusable(f"the recordings in {path} were made on other inputs")
    if stored.series.machine and not was_asked_for:
        return Unusable(f"the recordings in {path} are from another kind of machine ({stored.series.machine})")
    return stored


def changed_input_files(reference: Reference, case: Case) -> list[str]:
    """Those that the reference has with other content."""
    trees = (reference.tree, reference.project.tree)
    paths = input_paths(case.benchmark, reference.project.tree.find)
    in_both = (path for path in paths if all(tree.find(path) for tree in trees))
    return [path for path in in_both if len({file_digest(tree.file(path)) for tree in trees}) > 1]
