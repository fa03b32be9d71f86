"""The warnings and notes that go with a case's verdict."""

from collections.abc import Iterator
from statistics import median

import numpy as np

from perfgate.config.case import Case
from perfgate.judge.evidence import Evidence, Series, crowded_threads, doubt_of, threads_of
from perfgate.judge.measure_checks import reading_of
from perfgate.measures import LATENCY
from perfgate.normalize.profile import Profile
from perfgate.normalize.sample import SLOW_CLIENT, by_job
from perfgate.runtimes.onnxruntime import CPU
from perfgate.stats.arrays import median_of
from perfgate.stats.jobs import noise_if_surely_higher
from perfgate.units import percent, plural, time

RECORDINGS_WORTH_TAKING = 3
CROWDED = 0.2
MAX_OUTPUTS_NAMED = 5
THREADS_DIFFER = "The sides have different numbers of threads, and a crowded machine takes away what threads gain."
WAITS_MAY_OVERLAP = "The machine was crowded, and one side's threads may have overlapped while they waited for a core."
ALLOWED_FOR = "The interval allows for that; a quiet machine would narrow it."
MIN_PAUSE_RATIO = 1.25
MIN_SHARE_OF_RUN = 0.1
MIN_ADDED_PAUSE_US = 50  # A loop's own overhead moves by less than this from process to process.


def warnings_about(case: Case, evidence: Evidence) -> Iterator[str]:
    head, base = evidence.head, evidence.timed_base
    used, asked = {key.provider for profile in head.profiles for key in profile.groups}, case.benchmark.devices
    if case.benchmark.takes("providers") and asked and used == {CPU}:
        yield f"Every operator ran on the CPU provider, and none on {', '.join(asked)}."
    yield from (text for profile in head.profiles + (base.profiles if base else []) for text in profile.warnings)
    changed = sorted((each for each in evidence.outputs if each.problem), key=lambda each: not each.is_broken)
    yield from (f"The output {each.name} changed: {each.problem}." for each in changed[:MAX_OUTPUTS_NAMED])
    if len(changed) > MAX_OUTPUTS_NAMED:
        yield f"{len(changed) - MAX_OUTPUTS_NAMED} more outputs changed; the JSON lists them."
    if head.blind_spot == SLOW_CLIENT and not (base and base.blind_spot):
        yield "The client was the bottleneck at the head, so its server is quicker than it reads."
    if base is None:
        return
    if base.live and crowded_threads(head, base):
        yield f"{THREADS_DIFFER} {ALLOWED_FOR}"
    if base.live and abs(doubt_of(head) - doubt_of(base)) > case.latency_budget:
        yield f"{WAITS_MAY_OVERLAP} {ALLOWED_FOR}"
    yield from _longer_pauses(head, base)
    recorded = [series.logs(reading_of(LATENCY)) for series in (head, base) if not series.live]
    if shown := noise_if_surely_higher(recorded, evidence.noise):
        yield (
            f"The recordings show that jobs differ by about {shown:.0%}, which is more than `noise` "
            f"({percent(evidence.noise)}). Raise it, or an unchanged model may fail."
        )


def _longer_pauses(head: Series, base: Series) -> Iterator[str]:
    """Warns if the pauses grew. Between interleaved runs they are perfgate's own, so only whole programs count."""
    was = [profile.between_runs_us for profile in base.profiles if profile.between_runs_us is not None]
    now = [profile.between_runs_us for profile in head.profiles if profile.between_runs_us is not None]
    if not (was and now and head.live) or head.ran_in_workers:
        return
    _, before, base_upper = np.percentile(was, [25, 50, 75]).tolist()
    head_lower, after, _ = np.percentile(now, [25, 50, 75]).tolist()
    run_us = median_of(np.concatenate([profile.run_us for profile in base.profiles]))
    is_clear = head_lower > base_upper and after > MIN_PAUSE_RATIO * before
    if is_clear and after - before >= max(MIN_ADDED_PAUSE_US, MIN_SHARE_OF_RUN * run_us):
        yield (
            f"The time between runs grew from {time(before)} to {time(after)}, beside runs of {time(run_us)}. Latency "
            "leaves it out, so look at what the command does between its calls of the runtime."
        )


def notes_about(case: Case, evidence: Evidence) -> Iterator[str]:
    yield from (gap for profile in evidence.head.profiles[:1] for gap in profile.gaps())
    if any(sample.profile and not sample.interleaved for sample in evidence.head.samples):
        yield "Latency includes the profiler, as every run was profiled."
    if (evidence.waited_share or 0) >= CROWDED:
        yield "The machine was crowded. The time that runs waited for a core was left out."
    base = evidence.timed_base
    sides = [side.profiles for side in (base, evidence.head) if side and side.profiles and side.profiles[0].phases_us]
    if sides:
        phases = (f"{phase} {' → '.join(_phase(phase, side) for side in sides)}" for phase in sides[0][0].phases_us)
        yield f"A profiled step: {', '.join(phases)}."
    live = [each for each in (base, evidence.head) if each and each.ran_in_workers]
    if any(max(threads_of(each), each.samples[0].cores) > 1 for each in live):
        yield f"Threads at work: {' → '.join(dict.fromkeys(str(threads_of(each)) for each in live))}."
    if base and not base.live and (jobs := len(by_job(base.samples))) < RECORDINGS_WORTH_TAKING:
        assumed = f"the interval assumes that jobs differ by {percent(evidence.noise)} (`noise`)"
        advice = "Three or more recordings from separate jobs narrow it"
        yield f"With {plural(jobs, 'recording')} of the base, {assumed}. {advice}."


def _phase(phase: str, profiles: list[Profile]) -> str:
    return time(median(profile.phases_us.get(phase, 0) for profile in profiles))
