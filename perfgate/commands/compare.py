"""Compares two models, or two sets of traces, that are named on the command line."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfgate.errors import PerfgateError
from perfgate.judge.case import alpha_of_each, failed
from perfgate.judge.evidence import Series
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.prepare.lineup import Lineup
from perfgate.prepare.loose import loose_cases, loose_side, to_run
from perfgate.result import CaseResult, Result
from perfgate.run.inputs.feed import with_branches
from perfgate.run.recorded import find_traces, read_samples
from perfgate.run.side import OtherInputsError, RejectedInputsError
from perfgate.runtimes import is_runnable
from perfgate.system.machine import now, this_host
from perfgate.system.scratch import Scratch
from perfgate.trials import run_trials
from perfgate.version import __version__

FALSE_ALARM_RATE = 0.01


def compare_files(
    base: str, head: str, settings: Mapping[str, Any], options: RunOptions, warmup: int | None = None
) -> Result:
    """`settings` are benchmark keys, as in a config."""
    started = time.monotonic()
    if is_runnable(base) != is_runnable(head):
        raise PerfgateError("give two models, two Python benchmarks or two sets of traces")
    with Scratch() as scratch:
        if is_runnable(head):
            lineups = list(_of_models(base, head, settings, options, scratch))
        else:
            lineups = [_of_traces(base, head, settings, warmup)]
        alpha = alpha_of_each([lineup.case for lineup in lineups], FALSE_ALARM_RATE)
        machine = this_host() if is_runnable(head) else ""
        outcomes = map(_result, lineups, run_trials(lineups, alpha, options, scratch))
        cases = [replace(each, machine=machine) for each in outcomes if each]
    seconds = time.monotonic() - started
    return finish(
        Result(
            verdict="error",
            cases=cases,
            machine=machine,
            strict=options.strict,
            seconds=seconds,
            version=__version__,
            files=[base, head],
            date=now(),
        )
    )


def _result(lineup: Lineup, trial: Trial | Exception) -> CaseResult | None:
    if isinstance(trial, Trial):
        return trial.result()
    case = lineup.case
    if not (isinstance(trial, RejectedInputsError | OtherInputsError) and (case.branch or case.swept)):
        raise trial
    return None if case.branch else failed(case, str(trial))  # The plain case says that a branch never ran.


def _of_models(
    base: str, head: str, settings: Mapping[str, Any], options: RunOptions, scratch: Scratch
) -> Iterator[Lineup]:
    for own, theirs in zip(loose_cases(to_run(head), settings), loose_cases(to_run(base), settings), strict=True):
        now, was = loose_side(Role.HEAD, own, options, scratch), loose_side(Role.BASE, theirs, options, scratch)
        was = dataclasses.replace(was, has_the_case=not own.swept)
        for case in with_branches(now):
            side = dataclasses.replace(now, case=case)
            if now.cannot_differ_from(was) and not options.always_measure:
                yield Lineup(case, "identical", {Role.HEAD: side})
            else:
                yield Lineup.of_pair(case, side, was)


def _of_traces(base: str, head: str, settings: Mapping[str, Any], warmup: int | None) -> Lineup:
    case = loose_cases({"traces": [head]}, {**settings, "dims": {}})[0]

    def read(pattern: str) -> Series:
        paths = find_traces([pattern], Path())
        return Series(read_samples(paths, case.benchmark, warmup), live=False, source=Source.around(paths[0]))

    return Lineup(case, "stored", recorded={Role.HEAD: read(head), Role.BASE: read(base)})
