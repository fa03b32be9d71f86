"""Runs and times a pair, and makes each side's runs a sample."""

import os
import time
from collections.abc import Mapping

import numpy as np

from perfgate.measures import Measure
from perfgate.normalize.sample import Role, Sample, as_values
from perfgate.run.outputs import OutputComparison
from perfgate.run.pair import Pair, Runs
from perfgate.run.sampler import Subject
from perfgate.run.schedule import ROBUST_ROUNDS, Plan, is_steady
from perfgate.run.values import doubt_of, in_blocks, values_of
from perfgate.system.scratch import Scratch

MAX_EXTENSIONS = 3


def first_run(pair: Pair, subject: Subject, comparison: OutputComparison, scratch: Scratch) -> dict[Role, Runs]:
    """Makes one run of each side, whose outputs are compared in a subject's first two pairs."""
    if subject.taken >= 2 or Role.BASE not in subject.sides:
        return pair.run_untimed(1)
    folders = {role: {"folder": str(scratch.new_directory("outputs"))} for role in subject.sides}
    replies = pair.ask_untimed("save_outputs", folders)
    comparison.add({role: reply["outputs"] for role, reply in replies.items()}, is_first=not subject.taken)
    subject.record(outputs=comparison.found)
    return {role: Runs.of([reply]) for role, reply in replies.items()}


def steady_rounds(pair: Pair, plan: Plan, overhead_s: float, patience: float) -> dict[Role, Runs]:
    """Times the plan's rounds, and repeats them in a disturbed pair while that is cheaper than a new pair."""
    started, runs = time.monotonic(), pair.rounds(plan)
    others = [role for role in runs if role not in (Role.HEAD, Role.ANCHOR)]
    for _ in range(MAX_EXTENSIONS if others else 0):
        head, *rest = (np.median(in_blocks(runs[role].times, plan), axis=1) for role in (Role.HEAD, *others))
        is_long = len(head) >= ROBUST_ROUNDS and time.monotonic() - started > overhead_s * patience
        if is_long or all(is_steady(head, each, patience) for each in rest):
            break
        runs = {role: runs[role].then(more) for role, more in pair.rounds(plan).items()}
    return runs


def timed_sample(pair: Pair, role: Role, runs: Runs, plan: Plan, others: Mapping[Measure, float | None]) -> Sample:
    """Makes a sample of a side's runs. `others` are the measures that do not come from those."""
    return Sample(
        values_of(runs, plan, pair.has_coarse_clocks) | as_values(others),
        runtime=pair.runtimes[role],
        threads=round(float(np.median(runs.threads))),
        cores=pair.workers[role].launch.cores or os.cpu_count() or 1,
        waited_share=float(runs.waits.sum() / (runs.waits.sum() + runs.times.sum())),
        doubt=doubt_of(runs),
    )
