"""The distinct versions of one case along the line, with all that has been measured of them."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from uuid import uuid4

from more_itertools import split_before, unique_justseen
from msgspec import Struct, structs, to_builtins

from perfgate.config.case import Case
from perfgate.errors import PerfgateError, first_line
from perfgate.git.line import Commit
from perfgate.histories.steps import StepTest
from perfgate.kinds import kind_of
from perfgate.lineup.checkouts import Checkouts
from perfgate.lineup.states import never_had
from perfgate.run.side import reason_of
from perfgate.stats.levels import Panel
from perfgate.system.files import safe_name, write_whole
from perfgate.versioned import decode
from perfgate.workspace.hashes import digest, text_digest

FORMAT = 1
EDITED = "it changes the benchmark itself"


class Measurement(Struct, kw_only=True):
    """All that is known of one case at a commit that may have changed it."""

    format: int = FORMAT
    case: str
    commit: str
    depends_on: list[str]  # Patterns of paths. A later commit that changes none is the same version.
    identity: str = ""  # Equal for equal versions. Empty if it could not be built.
    fault: str | None = None
    is_absent: bool = False  # Whether the fault is only that the commit lacks the case.
    borrowed_settings: str | None = None  # A hash of the head's settings and files, if the commit lacks its own.
    gap: str | None = None  # Why it cannot be run beside the versions before it.
    panels: dict[str, dict[str, float]] = {}  # By a unique id: each version's log of microseconds, by its identity.
    tests: dict[str, StepTest] = {}  # By the identity of the version before it.


Chain = list[Measurement]  # Versions that can be run side by side, each different from the one before.


class Versions:
    """One case's versions in the order of the line. Each has a file under --keep, for the next run."""

    def __init__(self, checkouts: Checkouts, case: Case, keep_in: Path | None) -> None:
        self.checkouts, self.case = checkouts, case
        inputs = case.benchmark.model_dump(include={"inputs", "sample"}, exclude_defaults=True, warnings=False)
        self._folder = keep_in and keep_in / f"{safe_name(case.name)}-{digest([case.name, case.sizes, inputs], 12)}"
        settings = case.benchmark.model_dump(exclude={"budgets"}, exclude_defaults=True, warnings=False)
        self._settings = digest(settings, 12)
        head = checkouts.project.tree
        lent = filter(None, map(head.find, kind_of(case.benchmark).to_lend(case.benchmark, head)))
        self._settings_and_files = digest([self._settings, *map(text_digest, lent)], 12)
        current = None, self._settings, self._settings_and_files
        files = sorted(self._folder.glob("*.json")) if self._folder else []
        self._kept = {kept.commit: kept for kept in map(_read, files) if kept.borrowed_settings in current}
        self.listed: list[Measurement] = []
        self._unsaved: set[str] = set()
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
            self._unsaved.add(commit.id)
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
            fault = first_line(reason_of(error))
            is_absent = never_had(reference, self.case, error)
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
        self._unsaved.add(newest.commit)
        self._ran_up_to = max(self._ran_up_to, self.listed.index(newest))
        self.save()

    def mark_broken(self, version: Measurement, error: PerfgateError) -> None:
        is_absent = never_had(self.checkouts.version(version.commit), self.case, error)
        for each in (each for each in self.listed if each.identity == version.identity):
            each.fault, each.is_absent = first_line(reason_of(error)), is_absent
            self._unsaved.add(each.commit)

    def mark_gap(self, version: Measurement, why: str) -> None:
        """Starts a new chain at a version, and clears later gaps, which may have been this one met out of order."""
        for each in self.listed[self.listed.index(version) :]:
            if each.gap not in (None, EDITED) or each is version:
                each.gap = first_line(why) if each is version else None
                self._unsaved.add(each.commit)

    def save(self) -> None:
        """Writes what is new. A fault may be this job's own, so it is kept only once a later version has run."""
        if self._folder is None:
            return
        earlier = self.listed[: max(self._ran_up_to, 0)]
        proven = {version.commit for version in earlier if version.identity not in self.ran_before}
        for commit in sorted(self._unsaved):
            if commit in proven or not self._kept[commit].fault:
                self._write(self._kept[commit], self._folder / f"{commit}.json")
                self._unsaved.remove(commit)

    def _write(self, version: Measurement, path: Path) -> None:
        """Adds to what another job may have written. Two that write at once lose samples at worst."""
        if path.is_file() and (other := _read(path)).identity == version.identity:
            version = structs.replace(version, panels=other.panels | version.panels, tests=other.tests | version.tests)
        try:
            write_whole(path, json.dumps(to_builtins(version)).encode() + b"\n", self.checkouts.project.scratch)
        except OSError as error:
            raise PerfgateError(f"cannot write {path}: {error.strerror}. Choose another folder for --keep") from error

    def outage(self) -> str | None:
        """Gives the fault of a version that ran in an earlier job, if nothing runs in this one."""
        faults = (each.fault for each in self.listed if each.fault and each.identity in self.ran_before)
        return next(faults, None) if self._ran_up_to < 0 else None

    def notes(self) -> Iterator[str]:
        """Says where the case appears or goes, and which commits ran the head's file for lack of their own."""
        for before, version in pairwise(self.listed):
            if before.is_absent != version.is_absent:
                yield f"The case {'is gone' if version.is_absent else 'appears'} at {version.commit[:7]}."
        running = (version for version in self.listed if not version.fault)
        if lent_to := [version for version in running if version.borrowed_settings == self._settings_and_files]:
            later = self.listed[self.listed.index(lent_to[-1]) + 1 :]
            when = f"Before {later[0].commit[:7]}" if later else "In these commits"
            yield (
                f"{when}, the benchmark's file did not exist, so today's was run against the old code. "
                "A change inside an earlier benchmark does not show."
            )

    def panels(self) -> list[Panel]:
        return [panel for each in self._kept.values() for panel in each.panels.values()]

    def chains(self) -> list[Chain]:
        running = (version for version in self.listed if not version.fault)
        distinct = unique_justseen(running, lambda version: version.identity)
        return list(split_before(distinct, lambda version: bool(version.gap)))


def _read(path: Path) -> Measurement:
    return decode(path.read_bytes(), Measurement, FORMAT, str(path), "delete it to measure that commit again")
