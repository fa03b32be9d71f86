"""Profiles a pair's runs, and divides each trace among the cases whose runs it holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from perfgate.errors import PerfgateError
from perfgate.normalize.profile import Profile
from perfgate.normalize.reduce import LastRuns, normalize
from perfgate.normalize.sample import Profiling, Role
from perfgate.normalize.trace_sets import files_in, load_traces
from perfgate.run.channel import call
from perfgate.run.pair import Runs
from perfgate.run.schedule import SLOW_RUN_US, VERY_SLOW_RUN_US, Plan
from perfgate.run.session import Session
from perfgate.run.timing import ONE_RUN, Pace
from perfgate.system.janitor import remove
from perfgate.traces.trace import EventCapError
from perfgate.worker.contract import Workload
from perfgate.worker.stopwatch import Timing

PROFILING_S = {Profiling.COUNTS: 0.01, Profiling.TIMES: 0.03}
MAX_PROFILED_RUNS = 100
# Samples of Python need longer than a record of every op.
SAMPLING_FACTOR = 3
MAX_SAMPLED_RUNS = 1000


@dataclass(frozen=True)
class ProfiledRuns:
    """One case's part of a trace."""

    timings: Mapping[Role, list[Timing]]
    dropped: list[bool]  # For each of those runs.
    warm_up: int = 0  # How many runs of the trace came before them.


def profiled_runs(session: Session, pace: Pace, need: Profiling, warm_up: int, may_be_brief: bool) -> ProfiledRuns:
    """Has the case that is entered take rounds under the profiler."""
    pair = session.pair
    folder = session.purpose.profile_folder or session.scratch.new_directory("profiles")
    requests = {role: call(Workload.begin_profile, str(folder / role), pace.loops) for role in pair.workers}
    if all(pair.ask_each(requests).values()):
        pair.run_untimed(1, pace.loops)  # The traced run, which the trace does not count among its runs.
        plan = Plan.fit(pace.run_us, SAMPLING_FACTOR * PROFILING_S[need], max_runs=MAX_SAMPLED_RUNS)
    else:
        plan = Plan.fit(pace.run_us, PROFILING_S[need], max_runs=MAX_PROFILED_RUNS)
    if may_be_brief and pace.run_us >= (SLOW_RUN_US if need is Profiling.COUNTS else VERY_SLOW_RUN_US):
        plan = ONE_RUN
    return ProfiledRuns(pair.rounds(plan, pace.loops), plan.which_are_dropped, warm_up)


def divide_traces(
    session: Session, traces: Mapping[Role, Path], parts: Sequence[ProfiledRuns]
) -> list[dict[Role, Profile]]:
    """Makes a profile of each part. They are the last runs of each trace, in order. The traces are removed."""
    found: list[dict[Role, Profile]] = [{} for _ in parts]
    try:
        for role, path in traces.items():
            model = session.pair.workers[role].launch.spec["model"]
            ((_, trace),) = load_traces(files_in(path), models=[Path(model)] if model else ())
            later = sum(part.warm_up + len(part.dropped) for part in parts)
            for part, profiles in zip(parts, found, strict=True):
                later -= part.warm_up + len(part.dropped)
                kept = ~np.array(part.dropped)
                runs = Runs.of(part.timings[role])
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
