"""A commit that the head is held against: its config, its sides and its stored baselines."""

from dataclasses import dataclass, replace

from perfgate.baselines.approval import find_anchor
from perfgate.baselines.store import Baseline, MachineRecordings, parse_baseline, path_of
from perfgate.config.load import Case, Config
from perfgate.config.loosened import counterpart_name
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import Series
from perfgate.prepare.environments import Requirements
from perfgate.prepare.pins import MovedPin, runtime_pins
from perfgate.prepare.project import Project
from perfgate.prepare.requirement_files import USUAL_PLACES
from perfgate.prepare.sides import requirements_in
from perfgate.runtimes.runtime import Runtime


@dataclass(frozen=True)
class Stored:
    """A case's recordings in a baseline."""

    series: Series
    machine: MachineRecordings
    dims: dict[str, int]


class Reference:
    def __init__(self, project: Project, commit: str) -> None:
        self.project, self.commit, self.tree = project, commit, project.at(commit)
        self.config: Config | None = None
        self.config_fault: str | None = None
        self._moved_pins: dict[str, MovedPin | None] = {}
        self._anchors: dict[str, Reference] = {}
        try:
            self.config = project.config_in(self.tree)
        except PerfgateError as error:
            self.config_fault = str(error)

    def name_of(self, case: Case) -> str | None:
        """The benchmark's name here. None if this commit does not declare it."""
        return counterpart_name(case.benchmark_name, self.project.config, self.config) if self.config else None

    def counterpart(self, case: Case) -> Case | None:
        """This commit's own settings at the head's dimensions. Without a config it borrows the head's."""
        if self.config is None:
            return case
        if (name := self.name_of(case)) is None:
            return None
        own = self.config.cases_of(name)
        nearest = next((each for each in own if each.label == case.label), own[0])
        return replace(nearest, dims=nearest.dims | case.dims, label=case.label)

    def declares(self, case: Case) -> bool:
        name = self.name_of(case)
        return bool(self.config and name and any(each.label == case.label for each in self.config.cases_of(name)))

    def baseline_path(self, case: Case) -> str:
        return path_of(self.name_of(case) or case.benchmark_name)

    def baseline(self, case: Case) -> Baseline | None:
        path = self.baseline_path(case)
        return parse_baseline(self.tree.read(path), f"{path} at {self.commit[:7]}")

    def anchor(self, case: Case, baseline: Baseline) -> "Reference":
        """Found once for all the cases of a benchmark, as that walks the history and may fetch it."""
        path = self.baseline_path(case)
        if path not in self._anchors:
            commit = find_anchor(self.project.repository, self.commit, path, baseline.approval)
            self._anchors[path] = Reference(self.project, commit)
        return self._anchors[path]

    def stored(self, case: Case, machine: str) -> Stored | None:
        """The recordings of a case, from this kind of machine if there are any, with their dimensions."""
        baseline, name = self.baseline(case), (self.name_of(case) or case.benchmark_name) + case.label
        holders = {
            kind: entry for kind, entry in (baseline.machines if baseline else {}).items() if name in entry.cases
        }
        if not holders:
            return None
        entry = holders.get(machine) or next(iter(holders.values()))
        samples = [each.as_sample(entry.runtime, entry.settings) for each in entry.cases[name].unpacked()]
        foreign = None if machine in holders else "; ".join(holders)
        return Stored(Series(samples, live=False, machine=foreign), entry, entry.cases[name].dims)

    def requirements(self, own: Case, head: Case) -> Requirements | None:
        """The change that adds `requirements:` to the config is compared with this commit's file too."""
        return requirements_in(self.tree, own.benchmark, own.benchmark.requirements or head.benchmark.requirements)

    def moved_pin(self, runtime: Runtime) -> MovedPin | None:
        """A pin of the runtime that differs between this commit and the working tree."""
        if runtime.name not in self._moved_pins:
            self._moved_pins[runtime.name] = None
            for path in filter(USUAL_PLACES.fullmatch, self.tree.tracked()):
                was, now = (runtime_pins(path, tree.read(path), runtime) for tree in (self.tree, self.project.tree))
                if was and now and was != now:
                    self._moved_pins[runtime.name] = MovedPin(path, was, now)
        return self._moved_pins[runtime.name]
