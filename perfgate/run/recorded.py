"""Takes samples from traces that were recorded elsewhere."""

import glob
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.measures import LATENCY
from perfgate.normalize.grouping import grouped
from perfgate.normalize.profile import Profile
from perfgate.normalize.reduce import ungrouped
from perfgate.normalize.sample import Sample
from perfgate.traces.formats import load_trace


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


def read_profile(path: Path, part: int | None, warmup: int | None = None, name: str | None = None) -> Profile:
    """Reads a trace without grouping its calls. `name` stands for the path in messages."""
    trace = load_trace(path, part, name)
    try:
        return ungrouped(trace, warmup)
    except PerfgateError as error:
        raise PerfgateError(f"{name or path}: {error}") from error


def read_sample(path: Path, part: int | None, warmup: int | None = None, name: str | None = None) -> Sample:
    profile, name = grouped(read_profile(path, part, warmup, name)), name or str(path)
    if profile.defects:
        raise PerfgateError(f"{name}: {' '.join(profile.defects)} A verdict needs a whole trace; record it again")
    sample = Sample.of_profile(profile)
    if not sample.value(LATENCY):
        raise PerfgateError(f"{name}: its runs took no time, so there is nothing to compare. Record it again")
    return sample


def read_samples(
    paths: Iterable[Path], part: int | None, separate_jobs: bool, warmup: int | None = None
) -> list[Sample]:
    return [replace(read_sample(path, part, warmup), job=None if separate_jobs else 0) for path in paths]
