"""Whether a commit's stored timings may stand in for it."""

from dataclasses import dataclass, replace

from perfgate.baselines.store import Baseline, MachineRecordings
from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import Series
from perfgate.kinds import kind_of
from perfgate.lineup.version import Version
from perfgate.system.machine import host_with
from perfgate.workspace.hashes import file_digest
from perfgate.workspace.inputs import input_paths

INPUT_KEYS = ("inputs", "sample", "request")
RECORD_AGAIN = "Run `perfgate update` on the base branch, and commit the result"


@dataclass(frozen=True)
class Stored:
    """One case's recordings from one kind of machine."""

    series: Series
    machine: MachineRecordings
    dims: dict[str, int | float]


@dataclass(frozen=True)
class Unusable:
    why: str  # With what to do about it.


def machine_of(case: Case) -> str:
    return case.benchmark.machine or host_with(next(iter(case.benchmark.devices), None))


def recordings(reference: Version, case: Case) -> Stored | None:
    """Finds a case's recordings, of any recipe. They are from this kind of machine, if any are."""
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


def stand_in(reference: Version, case: Case, was_asked_for: bool) -> Stored | Unusable:
    """Finds recordings that can replace a run. Another machine's decide nothing, so they serve only if asked for."""
    name, path = case.benchmark_name, reference.baseline_path(case.benchmark_name)
    theirs, stored = reference.nearest(case) or case, recordings(reference, case)
    if isinstance(fault := reference.baseline(name), PerfgateError):
        return Unusable(str(fault))
    if kind_of(theirs.benchmark).measured_by != kind_of(case.benchmark).measured_by:
        return Unusable("a model, a Python benchmark and a trace cannot be compared with each other")
    if stored is None:
        return Unusable(f"there is no recording of it in {path}. {RECORD_AGAIN}")
    if not reference.is_recorded_in(name):
        lacks_sources = kind_of(theirs.benchmark).inputs(theirs.benchmark).is_whole_tree
        hint = ". Declare `sources`, or every commit will outdate the recordings" if lacks_sources else ""
        return Unusable(
            f"the recordings in {path} were not made from the model at {reference.commit[:7]}. {RECORD_AGAIN}{hint}"
        )
    if (
        stored.dims != case.sizes
        or any(getattr(theirs.benchmark, key) != getattr(case.benchmark, key) for key in INPUT_KEYS)
        or changed_input_files(reference, case)
    ):
        return Unusable(f"the recordings in {path} were made on other inputs")
    if stored.series.machine and not was_asked_for:
        return Unusable(f"the recordings in {path} are from another kind of machine ({stored.series.machine})")
    return stored


def changed_input_files(reference: Version, case: Case) -> list[str]:
    """Lists the head's input files that the reference has with other content."""
    trees = (reference.tree, reference.project.tree)
    paths = input_paths(case.benchmark, reference.project.tree.find)
    in_both = (path for path in paths if all(tree.find(path) for tree in trees))
    return [path for path in in_both if len({file_digest(tree.file(path)) for tree in trees}) > 1]
