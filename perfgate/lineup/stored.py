"""Whether a commit's stored timings may stand in for it."""

from dataclasses import dataclass, replace

from perfgate.baselines.store import Baseline, MachineRecordings
from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import Series
from perfgate.kinds import kind_of
from perfgate.lineup.version import Version
from perfgate.run.side import OtherInputsError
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
    samples = [recording.as_sample(entry.runtime, entry.settings, source) for recording in stored.unpacked()]
    samples = [replace(sample, inputs=(stored.inputs,)) for sample in samples]
    other_machines = None if machine in holders else "; ".join(holders)
    return Stored(Series(samples, live=False, machine=other_machines), entry, stored.dims)


def stand_in(reference: Version, case: Case, fault: PerfgateError) -> Stored | str:
    """Finds recordings that can replace a side which has a `fault`. Otherwise says why not, and what to do."""
    name = case.benchmark_name
    path = reference.baseline_path(name)
    theirs = (reference.nearest(case) or case).benchmark
    if isinstance(fault, OtherInputsError):
        return "its recordings are of other inputs too"
    if isinstance(baseline := reference.baseline(name), PerfgateError):
        return str(baseline)
    if kind_of(theirs).measured_by != kind_of(case.benchmark).measured_by:
        return "a model, a Python benchmark and a trace cannot be compared with each other"
    if (stored := recordings(reference, case)) is None:
        return f"there is no recording of it in {path}. {RECORD_AGAIN}"
    if not reference.is_recorded_in(name):
        lacks_sources = kind_of(theirs).inputs(theirs).is_whole_tree
        hint = ". Declare `sources`, or every commit will outdate the recordings" if lacks_sources else ""
        return f"the recordings in {path} were not made from the model at {reference.commit[:7]}. {RECORD_AGAIN}{hint}"
    has_other_settings = any(getattr(theirs, key) != getattr(case.benchmark, key) for key in INPUT_KEYS)
    if stored.dims != case.sizes or has_other_settings or changed_input_files(reference, case):
        return f"the recordings in {path} were made on other inputs"
    # Another machine's decide nothing, so they serve only if asked for.
    was_asked_for = not kind_of(case.benchmark).can_run or reference.project.options.mode == "stored"
    if stored.series.machine and not was_asked_for:
        return f"the recordings in {path} are from another kind of machine ({stored.series.machine})"
    return stored


def changed_input_files(reference: Version, case: Case) -> list[str]:
    """Lists the head's input files that the reference has with other content."""
    trees = (reference.tree, reference.project.tree)
    paths = input_paths(case.benchmark, reference.project.tree.find)
    in_both = (path for path in paths if all(tree.find(path) for tree in trees))
    return [path for path in in_both if len({file_digest(tree.file(path)) for tree in trees}) > 1]
