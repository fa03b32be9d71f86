"""The distinct versions of one case along the line, with all that has been measured of them."""

from collections.abc import Iterator
from pathlib import Path

from perfgate.config.case import Case
from perfgate.errors import PerfgateError, first_line
from perfgate.git.line import Commit
from perfgate.prepare.checkouts import Checkouts
from perfgate.run.side import SideError
from perfgate.stats.levels import Panel
from perfgate.steps.kept import Keep, Measurement, digest

Stretch = list[Measurement]  # Versions that can be run side by side, each different from the one before.


class Versions:
    def __init__(self, checkouts: Checkouts, case: Case, keep_in: Path | None) -> None:
        self.checkouts, self.case = checkouts, case
        self.keep = Keep(keep_in, case, checkouts.project.scratch)
        self._settings = digest(case.benchmark.model_dump(exclude={"budgets"}, exclude_defaults=True, warnings=False))
        self._kept = {
            commit: each
            for commit, each in self.keep.read_all().items()
            if each.borrowed_settings in (None, self._settings)
        }
        self.listed: list[Measurement] = []
        self._unsaved: list[Measurement] = []

    def meet(self, commit: Commit) -> None:
        """Takes the next commit of the line."""
        if self.listed and not self.checkouts.may_change(commit, self.listed[-1].depends_on):
            return
        if (found := self._kept.get(commit.id)) is None:
            found = self._kept[commit.id] = self._examine(commit.id)
            self._unsaved.append(found)
        self.listed.append(found)

    def _examine(self, commit: str) -> Measurement:
        found = Measurement(case=self.case.name, commit=commit, depends_on=[])
        try:
            found.identity = self.checkouts.identity(self.case, commit)
        except PerfgateError as error:
            found.fault = first_line(error.reason if isinstance(error, SideError) else error)
        same = next((each for each in self.listed if found.identity and each.identity == found.identity), None)
        found.fault, found.depends_on = (
            found.fault or (same.fault if same else None),
            self.checkouts.depends_on(self.case, commit),
        )
        if (reference := self.checkouts.reference(commit)).config is None or not reference.name_of(
            self.case.benchmark_name
        ):
            found.borrowed_settings = self._settings
        return found

    def mark_broken(self, version: Measurement, fault: str) -> None:
        for each in (each for each in self.listed if each.identity == version.identity):
            each.fault = first_line(fault)
            self._unsaved.append(each)

    def mark_gap(self, version: Measurement, why: str) -> None:
        """Later gaps may have been only this one, met out of order."""
        for each in self.listed[self.listed.index(version) :]:
            if each.gap or each is version:
                each.gap = first_line(why) if each is version else None
                self._unsaved.append(each)

    def save(self, *changed: Measurement) -> None:
        """A fault is kept only once a later version has run. Until then it may be this machine's."""
        waiting = {each.commit: each for each in (*self._unsaved, *changed)}
        measured = [n for n, each in enumerate(self.listed) if each.panels]
        proven = {each.commit for each in self.listed[: max(measured, default=0)]}
        self._unsaved = [each for each in waiting.values() if each.fault and each.commit not in proven]
        for each in (each for each in waiting.values() if not each.fault or each.commit in proven):
            self.keep.write(each)

    def panels(self) -> list[Panel]:
        return [panel for each in self._kept.values() for panel in each.panels.values()]

    def stretches(self) -> list[Stretch]:
        found: list[Stretch] = []
        for version in self._distinct():
            if not found or version.gap:
                found.append([])
            found[-1].append(version)
        return found

    def _distinct(self) -> Iterator[Measurement]:
        last = None
        for version in (each for each in self.listed if not each.fault):
            if version.identity != last:
                yield version
            last = version.identity
