"""Takes samples from traces that were recorded elsewhere."""

import glob
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.measures import LATENCY
from perfgate.normalize.grouping import grouped
from perfgate.normalize.profile import Profile
from perfgate.normalize.reduce import mean_profile, ungrouped
from perfgate.normalize.sample import Sample
from perfgate.normalize.trace_sets import load_traces
from perfgate.traces.formats import format_of, naming


def find_traces(patterns: Iterable[str], root: Path) -> list[Path]:
    """Expands patterns, each of which is a file, a folder of files, or a glob."""
    found: list[Path] = []
    for pattern in patterns:
        path = root / pattern
        if path.is_dir():
            matches = [each for each in path.iterdir() if not each.name.startswith(".")]
        elif path.exists():
            matches = [path]
        else:
            matches = [root / each for each in glob.glob(pattern, root_dir=root, recursive=True)]  # noqa: PTH207
        if not (files := sorted(each for each in matches if each.is_file())):
            raise PerfgateError(f"no file matches '{pattern}'. Check the path, or record the traces first")
        found += files
    return list(dict.fromkeys(found))


def read_profiles(
    paths: Sequence[Path],
    part: int | None,
    warmup: int | None = None,
    models: Sequence[Path] = (),
    name: str | None = None,
) -> Iterator[tuple[Path, Profile]]:
    """Reads traces without grouping their calls. `name` stands for each path in messages."""
    for path, trace in load_traces(paths, part, models, name):
        with naming(name or str(path)):
            profile = ungrouped(trace, warmup)
        yield path, profile


def read_samples(
    paths: Sequence[Path],
    part: int | None,
    separate_jobs: bool,
    warmup: int | None = None,
    models: Sequence[Path] = (),
) -> list[Sample]:
    samples = (_sample(profile, str(path)) for path, profile in read_profiles(paths, part, warmup, models))
    return [replace(each, job=None if separate_jobs else 0) for each in samples]


def read_one_sample(paths: Sequence[Path], part: int | None, models: Sequence[Path], name: str) -> tuple[Sample, int]:
    """Reads all that one run of a command wrote. Gives the mean of its traces, and their number.

    The mean suits both repeats of one model and different models, of which a median would miss the few that changed.
    """
    # An empty profile is that of a process that was killed, and must not pass for a file of another kind.
    traces = [each for each in paths if format_of(each) or (each.suffix == ".json" and not each.stat().st_size)]
    samples = [_sample(profile, name) for _, profile in read_profiles(traces or paths, part, None, models, name)]
    samples = [each for each in samples if each.profile and each.profile.groups] or samples
    if len(sources := sorted({each.source for each in samples})) > 1:
        raise PerfgateError(f"{name}: it holds traces of {' and '.join(sources)}. Keep those of one profiler")
    if len(samples) == 1:
        return samples[0], 1
    shared = (measure for measure in samples[0].values if all(measure in each.values for each in samples))
    values = {measure: np.mean([each.values[measure] for each in samples], axis=0) for measure in shared}
    profile = grouped(mean_profile([each.profile for each in samples if each.profile]))
    return replace(samples[0], values=values, profile=profile), len(samples)


def _sample(profile: Profile, name: str) -> Sample:
    if profile.defects:
        raise PerfgateError(f"{name}: {' '.join(profile.defects)} A verdict needs a whole trace")
    sample = Sample.of_profile(grouped(profile))
    if not sample.value(LATENCY):
        raise PerfgateError(f"{name}: its runs took no time, so there is nothing to compare. Record it again")
    return sample
