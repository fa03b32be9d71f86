"""Lists the cases for a command that runs single versions, with each suite replaced by the cases in it."""

from collections.abc import Callable, Sequence

from perfgate.config.case import Case
from perfgate.config.selection import is_selected, selects_nothing
from perfgate.errors import PerfgateError
from perfgate.lineup.discovery import cases_run_by
from perfgate.project import Project
from perfgate.run.side import Side, reason_of


def with_suites_listed(project: Project, cases: Sequence[Case], side_of: Callable[[Case], Side]) -> list[Case]:
    """`side_of` gives the version whose suites count."""
    listed, select = [], project.options.select
    for case in cases:
        row, found = case.benchmark.row, None
        try:
            found = cases_run_by(side_of(case), case, project) if row.is_suite or row.may_be_suite else None
        except PerfgateError as error:
            if row.is_suite:  # A command may well write a trace, and running it will report the fault.
                raise PerfgateError(f"{case.name}: {reason_of(error)}") from error
        listed += [case] * is_selected(case, select) if found is None else found
    if cases and not listed:
        raise PerfgateError(selects_nothing(select[0], ()) if select else "every benchmark was skipped")
    return listed
