"""Lists the cases for a command that runs single versions, with each suite replaced by the cases in it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from perfgate.config.case import Case
from perfgate.config.selection import is_selected, selects_nothing
from perfgate.errors import PerfgateError
from perfgate.kinds import kind_of
from perfgate.lineup.listings import cases_in, with_measures
from perfgate.lineup.probes import Probes
from perfgate.normalize.sample import Role
from perfgate.project import Project
from perfgate.run.side import Side, SkippedError, TooSlowError, reason_of

SidesOf = Callable[[Case], Mapping[Role, Side]]


class Probed(NamedTuple):
    case: Case
    ran_the_same: bool = False  # Whether it called the same Python code at the base.


def probed_cases(project: Project, cases: Sequence[Case], sides_of: SidesOf) -> list[Probed]:
    """Probes the selected cases. The head's suites count, and any base only shows how the sides differ."""
    listed = []
    select = project.options.select
    for case in cases:
        try:
            listed += _probe(project, case, sides_of)
        except PerfgateError as error:
            raise PerfgateError(f"{case.name}: {reason_of(error)}") from error
    if cases and not listed:
        raise PerfgateError(selects_nothing(select[0], ()) if select else "every benchmark was skipped")
    return listed


def _probe(project: Project, case: Case, sides_of: SidesOf) -> list[Probed]:
    """Lists the selected cases that a suite runs. Any other benchmark stands for itself."""
    itself = [Probed(case)] if is_selected(case, project.options.select) else []
    if not kind_of(case.benchmark).needs_a_probe:
        return itself
    try:
        sides = sides_of(case)
        with Probes(sides, case.name, project.options, project.scratch) as probes:
            listing = probes.listings[Role.HEAD]
            found = cases_in(case, with_measures(listing, case)) if listing else [case]
            chosen = [each for each in found if is_selected(each, project.options.select)]
            named = [{role: replace(s, discovered=each.discovered) for role, s in sides.items()} for each in chosen]
            tried = probes.try_cases(named)
    except PerfgateError:
        if case.benchmark.row.is_suite:
            raise
        return itself  # Other versions may run, and running this one will report the fault.
    if shared := probes.judge().get(Role.HEAD):
        raise shared
    faults = SkippedError | TooSlowError
    ran = (pair for pair in zip(chosen, tried, strict=True) if not isinstance(pair[1].faults.get(Role.HEAD), faults))
    return [Probed(each, own.ran_the_same) for each, own in ran] if listing else itself
