"""Divides a worker's trace among the cases whose runs it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.normalize.profile import Profile
from perfgate.normalize.reduce import LastRuns, normalize
from perfgate.normalize.sample import Role
from perfgate.normalize.trace_sets import files_in, load_traces
from perfgate.run.pair import Runs
from perfgate.system.janitor import remove
from perfgate.traces.trace import EventCapError


@dataclass(frozen=True)
class ProfiledRuns:
    """One case's part of a trace."""

    runs: Mapping[Role, Runs]
    dropped: list[bool]  # For each of those runs.
    warm_up: int = 0  # How many runs came before them.


def divide_traces(
    traces: Mapping[Role, Path], parts: Sequence[ProfiledRuns], models: Mapping[Role, Path] | None = None
) -> list[dict[Role, Profile]]:
    """Makes a profile of each part. They are the last runs of each trace, in order. The traces are removed."""
    found: list[dict[Role, Profile]] = [{} for _ in parts]
    try:
        for role, path in traces.items():
            ((_, trace),) = load_traces(files_in(path), models=[models[role]] if models else ())
            later = sum(part.warm_up + len(part.dropped) for part in parts)
            for part, profiles in zip(parts, found, strict=True):
                later -= part.warm_up + len(part.dropped)
                kept, runs = ~np.array(part.dropped), part.runs[role]
                last = LastRuns(np.append(kept, np.zeros(later, bool)), runs.waits[kept], runs.times[kept])
                profiles[role] = normalize(trace, last)
    except EventCapError:
        raise
    except PerfgateError as error:
        # The runtime does not report a write that failed.
        raise PerfgateError(f"{error}. Check that the disk which holds TMPDIR is not full") from error
    finally:
        for path in traces.values():
            remove(path)
    return found
