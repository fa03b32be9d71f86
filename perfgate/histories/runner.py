"""Runs versions of one case against each other: several in a panel, or two in a trial."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache

import numpy as np
import psutil

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.histories.steps import UntilStepIsClear
from perfgate.judge.trial import Trial
from perfgate.kinds import shared_kind
from perfgate.lineup.checkouts import Checkouts
from perfgate.lineup.lineup import Lineup
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Profiling, Role, peer
from perfgate.run.sampler import Samples
from perfgate.run.side import OtherKindError, Side, SideError, WorkerLaunch
from perfgate.trials import new_trial, sample_until_over

LARGEST_PANEL = 9
SMALLEST_PANEL = 3
PATIENCE = 2  # Steps are smaller than budgets, and more rounds cost less than more processes.
MEMORY_OF_A_MODEL = 4  # In times its files' size.


class VersionError(Exception):
    """One commit could not be built or run."""

    def __init__(self, commit: str, error: PerfgateError) -> None:
        self.commit, self.error = commit, error


class VersionRunner:
    """Runs one case's versions. A version that fails raises VersionError."""

    def __init__(self, checkouts: Checkouts, case: Case, later: Sequence["VersionRunner"]) -> None:
        """`later` are the runners of the cases that are measured after this one."""
        project = checkouts.project
        self.checkouts = checkouts
        self.case = case
        self._same_suite = [each for each in later if case.suite and each.case.benchmark is case.benchmark]
        self._ready: dict[tuple[str, ...], list[Samples]] = defaultdict(list)  # From an earlier case's panels.
        self._options = project.options
        self._sampler = cache(lambda kind: kind.sampler(project.options, project.scratch))

    def panel_size(self, commit: str) -> int:
        """Counts the versions that fit in half of the free memory. It gives few if their needs cannot be known."""
        side = self._side(commit, Role.HEAD)
        if self.case.benchmark.devices or (side.size_bytes is None and isinstance(side.launch, WorkerLaunch)):
            return SMALLEST_PANEL
        fitting = psutil.virtual_memory().available // 2 // (MEMORY_OF_A_MODEL * (side.size_bytes or 1))
        return max(2, min(LARGEST_PANEL, fitting))

    def panel(self, commits: Sequence[str], is_for_all: bool = False) -> list[float]:
        """Runs versions side by side, on the first one's inputs, and gives the log of each one's microseconds.

        If a suite's other cases will ask for the same versions, the same processes sample those too.
        """
        roles = dict(zip((Role.HEAD, *map(peer, range(2, len(commits) + 1))), commits, strict=True))
        with self._naming_faults(roles):
            if not self._ready[tuple(commits)]:
                self._sample_for([self, *self._same_suite] if is_for_all else [self], roles)
            samples = self._ready[tuple(commits)].pop()
            for role in (each for each in roles if samples[each].source != samples[Role.HEAD].source):
                raise OtherKindError(role, "it writes another kind of trace")
        logs = np.log([samples[role].values[LATENCY] for role in roles])
        # What a round's members share is the machine's doing.
        shared = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
        return [round(each, 5) for each in np.median(logs - shared, axis=1).tolist()]

    def _sample_for(self, runners: Sequence["VersionRunner"], roles: Mapping[Role, str]) -> None:
        subjects = {runner._lineup(roles).new_subject(PATIENCE): runner for runner in runners}
        sampler = self._sampler(shared_kind(next(iter(subjects)).sides))
        for subject, outcome in sampler.sample(dict.fromkeys(subjects, Profiling.NOTHING)).items():
            if not isinstance(outcome, PerfgateError):
                subjects[subject]._ready[tuple(roles.values())].append(outcome)
            elif subjects[subject] is self:
                raise outcome

    def trial(self, older: str, newer: str, rule: UntilStepIsClear) -> Trial:
        roles = {Role.HEAD: newer, Role.BASE: older}
        self._lineup(roles)  # This names the commit, should one not build.
        with self._naming_faults(roles):
            for sides in self.checkouts.pairings(self.case, older, newer):
                lineup = Lineup(self.case, "paired", sides)
                trial = new_trial(lineup, rule.alpha, self._options, rule)
                errors = sample_until_over(self._sampler(shared_kind(sides)), {lineup.new_subject(PATIENCE): trial})
                if not errors:
                    return trial
            raise errors.popitem()[1]

    def _lineup(self, roles: Mapping[Role, str]) -> Lineup:
        return Lineup(self.case, "paired", {role: self._side(commit, role) for role, commit in roles.items()})

    def _side(self, commit: str, role: Role) -> Side:
        with self._naming_faults({Role.HEAD: commit}):
            return self.checkouts.side(self.case, commit, role)

    @contextmanager
    def _naming_faults(self, roles: Mapping[Role, str]) -> Iterator[None]:
        try:
            yield
        except PerfgateError as error:
            if isinstance(error, SideError) or len(roles) == 1:
                raise VersionError(roles[error.role if isinstance(error, SideError) else Role.HEAD], error) from error
            raise
