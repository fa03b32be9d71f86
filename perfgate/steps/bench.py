"""Runs versions of one case against each other: several in a panel, or two in a trial."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import psutil

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.measures import LATENCY
from perfgate.normalize.sample import Profiling, Role, peer
from perfgate.prepare.checkouts import Checkouts
from perfgate.prepare.lineup import Lineup
from perfgate.run.sampler import Subject
from perfgate.run.samplers import sampler_for
from perfgate.run.side import OtherKindError, Side, SideError, reason_of
from perfgate.steps.step_trial import StepTrial
from perfgate.trials import run_own_trial

LARGEST_PANEL = 9
SMALLEST_PANEL = 3
PATIENCE = 2  # Steps are smaller than budgets, and more rounds cost less than more processes.
MEMORY_OF_A_MODEL = 4  # In times its files' size.


class VersionError(Exception):
    def __init__(self, commit: str, error: PerfgateError) -> None:
        self.commit, self.error = commit, error
        self.reason = reason_of(error)


class Bench:
    def __init__(self, checkouts: Checkouts, case: Case) -> None:
        self.checkouts, self.case, self.project = checkouts, case, checkouts.project
        self._shared_modules: list[str] | None = None

    def panel_size(self, commit: str) -> int:
        """As many as fit in half of the free memory. What Python code holds is not known, so it gets few."""
        side = self._side(commit, Role.HEAD)
        if side.case.benchmark.python or side.case.benchmark.accelerators:
            return SMALLEST_PANEL
        fitting = psutil.virtual_memory().available // 2 // (MEMORY_OF_A_MODEL * (side.size_bytes or 1))
        return max(2, min(LARGEST_PANEL, fitting))

    def panel(self, commits: Sequence[str]) -> list[float]:
        """The log of each one's microseconds, in one new process each. All are fed the first one's inputs."""
        roles = dict(zip((Role.HEAD, *map(peer, range(2, len(commits) + 1))), commits, strict=True))
        subject = self._subject(roles)
        with self._naming_faults(roles):
            sampler = sampler_for(subject.sides, self.project.options, self.project.scratch)
            samples = sampler.sample({subject: Profiling.NOTHING})[subject]
            if isinstance(samples, PerfgateError):
                raise samples
            if len({sample.source for sample in samples.values()}) > 1:
                other = next(role for role in roles if samples[role].source != samples[Role.HEAD].source)
                raise OtherKindError(other, "it writes another kind of trace")
        self._shared_modules = subject.shared_modules
        logs = np.log([samples[role].values[LATENCY] for role in roles])
        # What a round's members share is the machine's doing.
        shared = np.median(logs - np.median(logs, axis=1, keepdims=True), axis=0)
        return [round(each, 5) for each in np.median(logs - shared, axis=1).tolist()]

    def trial(self, older: str, newer: str, alpha: float, min_step: float) -> StepTrial:
        roles, options = {Role.HEAD: newer, Role.BASE: older}, self.project.options
        subject = self._subject(roles)
        limit_s = (options.time_limit_us or self.case.benchmark.time_limit) / 1e6
        trial = StepTrial(Lineup(self.case, "paired", subject.sides), alpha, limit_s, min_step)
        with self._naming_faults(roles):
            run_own_trial(trial, subject, options, self.project.scratch)
        return trial

    def _subject(self, roles: Mapping[Role, str]) -> Subject:
        sides = {role: self._side(commit, role) for role, commit in roles.items()}
        return Subject(sides, patience=PATIENCE, shared_modules=self._shared_modules)

    def _side(self, commit: str, role: Role) -> Side:
        with self._naming_faults({Role.HEAD: commit}):
            return replace(self.checkouts.side(self.case, commit), role=role)

    @contextmanager
    def _naming_faults(self, roles: Mapping[Role, str]) -> Iterator[None]:
        try:
            yield
        except PerfgateError as error:
            if isinstance(error, SideError) or len(roles) == 1:
                raise VersionError(roles[error.role if isinstance(error, SideError) else Role.HEAD], error) from error
            raise
