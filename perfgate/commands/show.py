"""The statistics of traces, or of a model that is profiled now."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfgate.errors import PerfgateError
from perfgate.kinds import runnable_kind
from perfgate.normalize.profile import Grouping
from perfgate.normalize.reading import for_reading
from perfgate.normalize.source import Source
from perfgate.normalize.summary import TraceSummary, summarize
from perfgate.options import RunOptions
from perfgate.run.recorded import find_traces, read_profiles


def summarize_paths(
    paths: Sequence[str],
    by: Grouping,
    warmup: int | None,
    part: int | None,
    settings: Mapping[str, Any],
    options: RunOptions,
) -> TraceSummary:
    traces = find_traces([path for path in paths if not runnable_kind(path)], Path())
    profiles = [for_reading(each, by, Source.around(path)) for path, each in read_profiles(traces, part, warmup)]
    inputs = []
    for model in filter(runnable_kind, paths):
        # Only a model needs the config's types and the runner, which are slow to import.
        from perfgate.commands.profile_model import profile_model

        profile, fed = profile_model(model, settings, options, by)
        profiles.append(profile)
        inputs += fed
    if len(sources := sorted({profile.source for profile in profiles})) > 1:
        raise PerfgateError(f"traces of {' and '.join(sources)} cannot be averaged. Show each profiler's traces apart")
    return replace(summarize(profiles), inputs=inputs, files=list(paths))
