"""The distinct versions of one case along the line, with all that has been measured of them."""

from pathlib import Path
from uuid import uuid4

from more_itertools import split_before, unique_justseen

from perfgate.config.case import Case
from perfgate.errors import PerfgateError, first_line
from perfgate.git.line import Commit
from perfgate.histories.kept import Keep, Measurement, StepTest
from perfgate.kinds import kind_of
from perfgate.lineup.checkouts import Checkouts
from perfgate.run.side import reason_of
from perfgate.stats.levels import Panel
from perfgate.workspace.hashes import digest, text_digest

EDITED = "it changes the benchmark itself"
Chain = list[Measurement]  # Versions that can be run side by side, each different from the one before.


class Versions:
    """One case's versions in the order of the line. It reads and writes their files under --keep."""

    def __init__(self, checkouts: Checkouts, case: Case, keep_in: Path | None) -> None:
        self.checkouts, self.case = checkouts, case
        self.keep = Keep(keep_in, case, checkouts.project.scratch)
        settings = case.benchmark.model_dump(exclude={"budgets"}, exclude_defaults=True, warnings=False)
        self._settings = digest(settings, 12)
        head = checkouts.project.tree
        lent = filter(None, map(head.find, kind_of(case.benchmark).to_lend(case.benchmark, head)))
        self._settings_and_files = digest([self._settings, *map(text_digest, lent)], 12)
        current = None, self._settings, self._settings_and_files
        self._kept = {kept.commit: kept for kept in self.keep.read_all() if kept.borrowed_settings in current}
        self.listed: list[Measurement] = []
        self._unsaved: list[Measurement] = []
        broken = {each.identity for each in self._kept.values() if each.fault}
        self.ran_before = {name for panel in self.panels() for name in panel if name not in broken}
        self._ran_up_to = -1  # The position of the newest version that has run in this job.

    def meet(self, commit: Commit) -> None:
        """Takes the next commit of the line."""
        if self.listed and not self.checkouts.may_change(commit, self.listed[-1].depends_on):
            return
        found = self._kept.get(commit.id)
        # One that could not be made with the head's settings may only lack its files, or have them under other names.
        if found is None or (found.fault and found.borrowed_settings and not (found.identity or found.is_absent)):
            found = self._kept[commit.id] = self._examine(commit.id)
            self._unsaved.append(found)
        self.listed.append(found)

    def _examine(self, commit: str) -> Measurement:
        reference = self.checkouts.version(commit)
        identity = ""
        try:
            if reference.config_fault:
                raise PerfgateError(f"its config does not parse: {reference.config_fault}")
            identity = self.checkouts.identity(self.case, commit)
            alike = ((each.fault, each.is_absent) for each in self.listed if each.identity == identity)
            fault, is_absent = next(alike, (None, False))
        except PerfgateError as error:
            fault, is_absent = first_line(reason_of(error)), self.checkouts.lacks(self.case, commit, error)
        borrowed = None if reference.name_of(self.case.benchmark_name) else self._settings
        return Measurement(
            case=self.case.name,
            commit=commit,
            depends_on=self.checkouts.depends_on(self.case, commit),
            identity=identity,
            fault=fault,
            is_absent=is_absent,
            borrowed_settings=self._settings_and_files if reference.tree.borrowed else borrowed,
        )

    def add_panels(self, newest: Measurement, panels: list[dict[str, float]]) -> None:
        """Stores panels with the newest version that ran in them."""
        newest.panels.update({uuid4().hex[:12]: panel for panel in panels})
        self._unsaved.append(newest)
        self._ran_up_to = max(self._ran_up_to, self.listed.index(newest))
        self.save()

    def add_test(self, before: Measurement, version: Measurement, test: StepTest, logs: list[float]) -> None:
        version.tests[before.identity] = test
        self.add_panels(version, [{before.identity: 0.0, version.identity: round(log, 5)} for log in logs])

    def mark_broken(self, version: Measurement, error: PerfgateError) -> None:
        is_absent = self.checkouts.lacks(self.case, version.commit, error)
        for each in (each for each in self.listed if each.identity == version.identity):
            each.fault, each.is_absent = first_line(reason_of(error)), is_absent
            self._unsaved.append(each)

    def mark_gap(self, version: Measurement, why: str) -> None:
        """Starts a new chain at a version, and clears later gaps, which may have been this one met out of order."""
        for each in self.listed[self.listed.index(version) :]:
            if each.gap not in (None, EDITED) or each is version:
                each.gap = first_line(why) if each is version else None
                self._unsaved.append(each)

    def save(self) -> None:
        """Writes what is new. A fault may be this job's own, so it is kept only once a later version has run."""
        earlier = self.listed[: max(self._ran_up_to, 0)]
        proven = {version.commit for version in earlier if version.identity not in self.ran_before}
        waiting = {each.commit: each for each in self._unsaved}
        self._unsaved = [each for each in waiting.values() if each.fault and each.commit not in proven]
        for each in (each for each in waiting.values() if not each.fault or each.commit in proven):
            self.keep.write(each)

    def outage(self) -> str | None:
        """Gives the fault of a version that ran in an earlier job, if nothing runs in this one."""
        faults = (each.fault for each in self.listed if each.fault and each.identity in self.ran_before)
        return next(faults, None) if self._ran_up_to < 0 else None

    def ran_todays_file(self, version: Measurement) -> bool:
        """Whether a version ran the head's copy of the benchmark's file, for lack of its own."""
        return version.borrowed_settings == self._settings_and_files and not version.fault

    def panels(self) -> list[Panel]:
        return [panel for each in self._kept.values() for panel in each.panels.values()]

    def chains(self) -> list[Chain]:
        running = (version for version in self.listed if not version.fault)
        distinct = unique_justseen(running, lambda version: version.identity)
        return list(split_before(distinct, lambda version: bool(version.gap)))
