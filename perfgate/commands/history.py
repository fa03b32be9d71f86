"""Finds every step on the first-parent line of a range of commits."""

import time
from collections.abc import Sequence
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.selection import found_as, is_selected
from perfgate.errors import PerfgateError
from perfgate.git.line import line_of
from perfgate.histories.assemble import Assembler
from perfgate.histories.recorded import from_recordings
from perfgate.histories.saved import from_results
from perfgate.histories.survey import from_runs
from perfgate.history_result import History
from perfgate.kinds import kind_of
from perfgate.lineup.checkouts import Checkouts
from perfgate.lineup.runnable import probed_cases
from perfgate.options import StrPath
from perfgate.project import Project
from perfgate.reports.json_file import read_result
from perfgate.result import Result
from perfgate.system.machine import now, this_host
from perfgate.version import __version__


def history(project: Project, range_: str, min_step: float, keep: StrPath | None, saved_in: StrPath | None) -> History:
    if not 0 < min_step < 1:
        raise PerfgateError("the smallest step must lie between 0% and 100%. Try 2%")
    if keep and saved_in:
        raise PerfgateError("--from measures nothing, so there is nothing to --keep. Give one of the two")
    started, date, line = time.monotonic(), now(), line_of(project.repository, range_)
    selected, checkouts = project.config.select(project.options.select), Checkouts(project, line[-1].id)
    results = _results_in(project.options.cwd / saved_in) if saved_in else ()
    if saved_in:
        selected = [each for case in selected for each in _saved_cases(case, results, project.options.select)]
    else:
        selected = [case for case, _ in probed_cases(project, selected, lambda case: checkouts.ends(case, line[0].id))]
    if not (cases := [case.keeping(lambda rule: rule.name == "latency") for case in selected if case.is_timed]):
        raise PerfgateError("a history is of latency, and no selected case has one. Select another with -k")
    alpha = project.config.false_alarm_rate / len(cases)
    assemblers = [Assembler(project, case, line, alpha, min_step) for case in cases]
    runnable = [each for each in assemblers if kind_of(each.case.benchmark).can_run]
    found = [from_recordings(each) for each in assemblers if each not in runnable]
    if saved_in:
        found += [from_results(each, results) for each in runnable]
    elif runnable:
        found += from_runs(runnable, checkouts, project.options.cwd / keep if keep else None)
    by_name = {series.name: series for series in found}
    return History(
        series=[by_name[case.name] for case in cases],
        range=range_,
        commits=[commit.id for commit in line],
        first_date=line[0].date,
        last_date=line[-1].date,
        min_step=min_step,
        false_alarm_rate=project.config.false_alarm_rate,
        machine=this_host() if runnable and not saved_in else "",
        date=date,
        seconds=time.monotonic() - started,
        version=__version__,
    )


def _saved_cases(case: Case, results: Sequence[Result], select: Sequence[str]) -> list[Case]:
    """Lists the selected cases that the results have of a suite, or else the declared one."""
    names = dict.fromkeys(each.name for result in results for each in result.cases if each.suite == case.name)
    found = [found_as(case, name) for name in names] or [case]
    return [each for each in found if is_selected(each, select)]


def _results_in(folder: Path) -> Sequence[Result]:
    if not (files := sorted(folder.rglob("*.json"))):
        raise PerfgateError(f"there is no .json file in {folder}. Give a folder of results from `check --json`")
    return [read_result(file) for file in files]
