"""Updates a baseline with a result's recordings or with an approval."""

import math
from collections.abc import Iterator
from datetime import UTC, datetime
from statistics import median

from msgspec.structs import replace

from perfgate.baselines.store import Approval, Baseline, MachineRecordings, StoredCase
from perfgate.normalize.recording import Recording
from perfgate.normalize.sample import INPUTS_OF_FORMAT_1, Sample, by_job
from perfgate.result import CaseResult, Recorded
from perfgate.stats.intervals import MIN_PAIRS
from perfgate.units import percent, plural, time

KEPT_RECORDINGS = 10


def recorded_head(
    dims: dict[str, int | float], fingerprint: str | None, samples: list[Sample], live: bool
) -> Recorded | None:
    """Reduces the head's samples to what `update` stores, or None if a live run took too few."""
    if live and len(samples) < MIN_PAIRS:
        return None
    jobs = [samples] if live else by_job(samples)
    recordings = [Recording.of(job) for job in jobs]
    first = samples[0]
    return Recorded(dims, fingerprint, first.runtime, first.settings, recordings, first.source, first.inputs)


def with_recordings(old: Baseline | None, name: str, recipe: str, cases: list[CaseResult]) -> Baseline:
    """Adds the cases' recordings to a baseline, dropping those of another recipe, runtime, source or input."""
    machines = dict(old.machines) if old and (old.recipe, old.benchmark) == (recipe, name) else {}
    for case in cases:
        if (new := case.recorded) is None:
            continue
        known = machines.get(case.machine)
        is_alike = known and known.runtime == new.runtime and known.likely_source in ("", new.source)
        stored = dict(known.cases) if known and is_alike else {}
        inputs = new.inputs or (INPUTS_OF_FORMAT_1,)
        earlier = stored[case.name].unpacked() if case.name in stored and stored[case.name].inputs in inputs else []
        # The same trace or result given twice is still one job.
        fresh = [each for each in new.recordings if _identity(each) not in map(_identity, earlier)]
        stored[case.name] = StoredCase.of(new.dims, (earlier + fresh)[-KEPT_RECORDINGS:], inputs[0])
        machines[case.machine] = MachineRecordings(new.runtime, new.fingerprint, new.settings, stored, new.source)
    return Baseline(benchmark=name, recipe=recipe, approval=old.approval if old else None, machines=machines)


def _identity(recording: Recording) -> tuple[float | None, ...]:
    """Returns the values that identify a recording. The mean is left out, as older recordings lack it."""
    measures = recording.measures
    return measures.latency_us, measures.p95_us, measures.load_us, measures.peak_bytes


def with_approval(
    baseline: Baseline, reason: str, allow: float | None, cases: list[CaseResult], whole: bool
) -> Baseline:
    """Adds an approval of these cases to a baseline. `whole` says that they are all of the benchmark's cases."""
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    if allow is not None and whole:
        return replace(baseline, approval=Approval(reason, baseline.recipe, allow, written=now))
    old = baseline.approval
    kept = old if old and old.recipe == baseline.recipe and not whole else Approval(reason, baseline.recipe)
    sizes = kept.sizes | {case.name: _sizes(case, allow) for case in cases}
    return replace(baseline, approval=Approval(reason, baseline.recipe, kept.allow, sizes, now))


def _sizes(case: CaseResult, allow: float | None) -> dict[str, float]:
    relative = [check for check in case.checks if check.is_relative]
    if allow is not None:
        return {check.name: allow for check in relative}
    return {check.name: math.ceil(size * 1000) / 1000 for check in relative if (size := check.size_to_approve)}


def describe_changes(old: Baseline | None, new: Baseline) -> Iterator[str]:
    if old and old.recipe != new.recipe:
        yield "the recipe changed, so earlier recordings were dropped"
    for machine, entry in new.machines.items():
        before = old.machines[machine].cases if old and machine in old.machines else {}
        for name, case in entry.cases.items():
            if case != before.get(name):
                was = f"{_latency(before[name])} → " if name in before else ""
                yield f"{name}: {was}{_latency(case)}, {plural(len(case.recordings), 'recording')} on {machine}"
    if (approval := new.approval) and approval != (old and old.approval):
        yield f"approved: {approval.reason}"
        if approval.allow == 0:
            yield "lets this change through unmeasured if the base cannot be compared with it"
        elif approval.allow is not None:
            yield f"allows +{percent(approval.allow)} on every relative check"
        for name, sizes in approval.sizes.items():
            yield from (f"allows +{percent(size)} on {name} {check}" for check, size in sizes.items())


def _latency(case: StoredCase) -> str:
    return time(median(recording.latency_us for recording in case.recordings))
