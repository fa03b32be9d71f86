"""Probes a command with one run, which lists its named results and tries them all."""

import re

from perfgate.kinds.command.launch import CommandLaunch, Results, output_of, results_unless_a_trace
from perfgate.run.probe import Probe, ReportedError, Tryout
from perfgate.run.side import RefusedError, Side, SideError, raise_for
from perfgate.run.usage import Usage
from perfgate.system.scratch import Scratch
from perfgate.traces.named_results import GOOGLE, NamedResult
from perfgate.worker.contract import Entry, Listing, Outcome
from perfgate.worker.usage import LOG_VARIABLE, PROBE_VARIABLE, UsageLog

LISTING_S = 0.001  # Google Benchmark's least time for a case. Every version takes seconds with no unit.
# These parts of its names only say how long a case runs.
ITERATIONS = re.compile(r"/(iterations|repeats|min_time|min_warmup_time):[\d.]+")


class CommandProbe(Probe):
    can_overlap = False  # The sides may share a device.

    def __init__(self, side: Side, scratch: Scratch) -> None:
        self._side = side
        self._scratch = scratch
        self._log = scratch.new_path("usage")
        self._results: Results | None = None

    def list_cases(self) -> Listing | None:
        launch = self._side.launched_as(CommandLaunch)
        # A native program logs nothing, so its name and the files that its arguments may name are logged here.
        program, *arguments = launch.words
        log = UsageLog(self._log)
        log.add("started", program)
        log.add("read", program, *(str(self._side.root / word.rpartition("=")[2]) for word in arguments))
        variables = {LOG_VARIABLE: str(self._log), PROBE_VARIABLE: "1"}
        with output_of(self._side, launch.options_for((), LISTING_S), variables, self._scratch) as output:
            self._results = results_unless_a_trace(output, launch)
        if self._results is None:
            return None
        units = {name: result.units for name, result in self._results.items()}
        return Listing({name: Entry((), signature=ITERATIONS.sub("", name), units=units[name]) for name in units})

    def try_case(self, side: Side, saves_outputs: bool) -> Tryout:
        if not side.discovered:
            return Tryout()
        result = result_of(side, self._results)
        return Tryout(units=result.units, namesakes=result.namesakes)

    def close(self, error: BaseException | None = None) -> Usage:
        return Usage.of_logs([self._log])


def result_of(side: Side, results: Results | None) -> NamedResult:
    """Finds a side's case among the results of a run. Raises SideError if it has no value there."""
    if not results:
        what = side.launched_as(CommandLaunch).described
        raise SideError(side.role, f"{what} gave no named results. Have both sides print the same format")
    if side.discovered not in results:
        raise_for(Outcome("absent"), side)
    result = results[side.discovered]
    if result.problem is not None and result.is_error:
        # Google Benchmark also reports an error for a case that the machine cannot run.
        raise (ReportedError if result.source == GOOGLE else RefusedError)(side.role, result.problem)
    if result.problem is not None:
        raise_for(Outcome("skipped", result.problem), side)
    return result
