"""Compares two models, or two sets of traces, that are named on the command line."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfgate.errors import PerfgateError
from perfgate.gate import run_trial
from perfgate.judge.case import alpha_of_each
from perfgate.judge.evidence import Series
from perfgate.judge.overall import finish
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.prepare.lineup import Lineup
from perfgate.prepare.loose import loose_case, loose_side
from perfgate.result import Result
from perfgate.run.recorded import find_traces, read_samples
from perfgate.runtimes import is_model
from perfgate.system.machine import this_host
from perfgate.system.scratch import Scratch
from perfgate.version import __version__

FALSE_ALARM_RATE = 0.01


def compare_files(
    base: str, head: str, settings: Mapping[str, Any], options: RunOptions, warmup: int | None = None
) -> Result:
    """`settings` are benchmark keys, as in a config."""
    started = time.monotonic()
    if is_model(base) != is_model(head):
        raise PerfgateError("give two models or two sets of traces, not one of each")
    with Scratch() as scratch:
        if is_model(head):
            lineup = _of_models(base, head, settings, options, scratch)
        else:
            lineup = _of_traces(base, head, settings, warmup)
        outcome = run_trial(lineup, alpha_of_each([lineup.case], FALSE_ALARM_RATE), options, scratch).result()
    seconds, machine = time.monotonic() - started, this_host() if lineup.live else ""
    cases = [replace(outcome, seconds=seconds, machine=machine)]
    return finish(
        Result(
            verdict="error", cases=cases, machine=machine, strict=options.strict, seconds=seconds, version=__version__
        )
    )


def _of_models(base: str, head: str, settings: Mapping[str, Any], options: RunOptions, scratch: Scratch) -> Lineup:
    now = loose_side(Role.HEAD, loose_case({"model": head}, settings), options, scratch)
    was = loose_side(Role.BASE, loose_case({"model": base}, settings), options, scratch)
    if now.cannot_differ_from(was) and not options.always_measure:
        return Lineup(now.case, "identical", {Role.HEAD: now})
    return Lineup.of_pair(now.case, now, was)


def _of_traces(base: str, head: str, settings: Mapping[str, Any], warmup: int | None) -> Lineup:
    case = loose_case({"traces": [head]}, settings)

    def read(pattern: str) -> Series:
        return Series(read_samples(find_traces([pattern], Path()), case.benchmark, warmup), live=False)

    return Lineup(case, "stored", recorded={Role.HEAD: read(head), Role.BASE: read(base)})
