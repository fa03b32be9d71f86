"""Compares two models, or two sets of traces, that are named on the command line."""

import dataclasses
import time
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.judge.case import alpha_of_each, failed
from perfgate.judge.evidence import Series
from perfgate.judge.overall import finish
from perfgate.judge.trial import Trial
from perfgate.kinds import kind_of, runnable_kind
from perfgate.kinds.installation import are_identical
from perfgate.kinds.standalone import Standalone, standalone_config
from perfgate.lineup.lineup import Lineup
from perfgate.lineup.probes import refuse_what_cannot_be_timed
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.result import CaseResult, Result
from perfgate.run.recorded import find_traces, read_samples
from perfgate.run.side import OtherInputsError, RejectedInputsError
from perfgate.system.machine import now, this_host
from perfgate.system.scratch import Scratch
from perfgate.trials import run_trials
from perfgate.version import __version__


def compare_files(
    base: str, head: str, settings: Mapping[str, Any], options: RunOptions, warmup: int | None = None
) -> Result:
    """Judges `head` against `base`. `settings` are benchmark keys, as in a config."""
    started, runs = time.monotonic(), bool(runnable_kind(head))
    if runs != bool(runnable_kind(base)):
        raise PerfgateError("give two models, two Python benchmarks or two sets of traces")
    with Scratch() as scratch:
        if runs:
            sides = [Standalone(each, settings, options, scratch) for each in (head, base)]
            config = sides[0].config
            lineups = list(_of_runnables(sides[0], sides[1], options))
            refuse_what_cannot_be_timed(lineups[0].live, lineups[0].case.name, options, scratch)
        else:
            config = standalone_config(head, {**settings, "dims": {}})
            lineups = [_of_traces(base, head, config.cases[0], warmup)]
        alpha = alpha_of_each([lineup.case for lineup in lineups], config.false_alarm_rate)
        machine = this_host() if runs else ""
        outcomes = map(_result, lineups, run_trials(lineups, alpha, options, scratch))
        cases = [replace(each, machine=machine) for each in outcomes if each]
    result = Result(
        verdict="error",
        cases=cases,
        warnings=config.warnings,
        machine=machine,
        strict=options.strict,
        seconds=time.monotonic() - started,
        version=__version__,
        files=[base, head],
        date=now(),
    )
    return finish(result)


def _result(lineup: Lineup, trial: Trial | Exception) -> CaseResult | None:
    if isinstance(trial, Trial):
        return trial.result()
    case = lineup.case
    if not (isinstance(trial, RejectedInputsError | OtherInputsError) and (case.branch or case.swept)):
        raise trial
    return None if case.branch else failed(case, str(trial))  # The plain case says that a branch never ran.


def _of_runnables(head: Standalone, base: Standalone, options: RunOptions) -> Iterator[Lineup]:
    for declared, theirs in zip(head.config.cases, base.config.cases, strict=True):
        was = dataclasses.replace(base.side(Role.BASE, theirs), has_the_case=not declared.swept)
        for case in kind_of(declared.benchmark).variants(declared, partial(head.side, Role.HEAD, declared)):
            now = head.side(Role.HEAD, case)
            is_identical = are_identical(now, was) and not options.always_measure
            yield Lineup(case, "identical", {Role.HEAD: now}) if is_identical else Lineup.of_pair(case, now, was)


def _of_traces(base: str, head: str, case: Case, warmup: int | None) -> Lineup:
    def read(pattern: str) -> Series:
        paths = find_traces([pattern], Path())
        samples = read_samples(paths, case.benchmark.part, case.benchmark.separate_jobs, warmup)
        return Series(samples, live=False, source=Source.around(paths[0]))

    return Lineup(case, "stored", recorded={Role.HEAD: read(head), Role.BASE: read(base)})
