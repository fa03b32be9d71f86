"""A commit that the head is held against: its config, its requirements and its stored baselines."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache

from perfgate.baselines.store import Baseline, parse_baseline, path_of
from perfgate.config.load import Case, Config, load_config
from perfgate.config.loosened import counterpart_name
from perfgate.config.places import project_folder
from perfgate.errors import PerfgateError
from perfgate.prepare.environments import Requirements, requirements_in
from perfgate.prepare.other_configs import earlier_path, other_owner
from perfgate.prepare.pins import MovedPin, moved_pin
from perfgate.prepare.project import Project
from perfgate.prepare.recipe import recipe


class Reference:
    """What is worked out here is kept for all the cases of a benchmark, of which there may be thousands."""

    def __init__(self, project: Project, commit: str) -> None:
        self.project, self.commit, self.tree = project, commit, project.at(commit)
        self.config: Config | None = None
        self.config_fault: str | None = None
        self._config_text = b""
        if path := earlier_path(project.config, project.tree, self.tree):
            self._config_text = self.tree.read(path) or b""
            try:
                self.config = load_config(self._config_text, path, judges=False)
            except PerfgateError as error:
                self.config_fault = str(error)
        self.name_of = cache(self._name_of)
        self.baseline = cache(self._baseline)
        self.is_recorded_in = cache(self._is_recorded_in)
        self.requirements = cache(self._requirements)
        self.moved_pin = cache(self._moved_pin)
        self._index = cache(self._index_of)

    def _name_of(self, benchmark: str) -> str | None:
        """A benchmark's name here. None if this commit does not declare it."""
        return counterpart_name(benchmark, self.project.config, self.config) if self.config else None

    def may_have(self, case: Case) -> bool:
        """Whether this commit has the benchmark, or may have it in a config that does not parse."""
        if self.config:
            return self.name_of(case.benchmark_name) is not None
        return case.benchmark_name.encode() in self._config_text.replace(b"\0", b"")

    def declared(self, case: Case) -> Case | None:
        """This commit's case of the same sizes, or else of the same name."""
        name = self.name_of(case.benchmark_name)
        index = self._index(name) if name else {}
        return index.get(frozenset(case.dims.items())) or index.get(case.label)

    def nearest(self, case: Case) -> Case | None:
        """The declared case, or any other of the benchmark. Without a config, the head's own."""
        if self.config is None:
            return case
        name = self.name_of(case.benchmark_name)
        return (self.declared(case) or self.config.cases_of(name)[0]) if name else None

    def counterpart(self, case: Case) -> Case | None:
        """This commit's own settings at the head's dimensions."""
        nearest = self.nearest(case)
        return replace(nearest, dims=nearest.dims | case.dims, label=case.label) if nearest else None

    def _index_of(self, name: str) -> dict[object, Case]:
        cases = self.config.cases_of(name) if self.config else []
        return {key: case for case in cases for key in (frozenset(case.dims.items()), case.label)}

    def baseline_path(self, benchmark: str) -> str:
        return path_of(self.config or self.project.config, self.name_of(benchmark) or benchmark)

    def _baseline(self, benchmark: str) -> Baseline | PerfgateError | None:
        """A file that cannot be read must not block the change that corrects it, so its error is returned."""
        path = self.baseline_path(benchmark)
        try:
            found = parse_baseline(self.tree.read(path), f"{path} at {self.commit[:7]}")
        except PerfgateError as error:
            return error
        if found and found.config and (owner := other_owner(self.project, benchmark, found)):
            return PerfgateError(f"{path} belongs to {owner}. Give each config its own folder with `baselines:`")
        return found

    def _is_recorded_in(self, benchmark: str) -> bool:
        """Whether the baseline's recordings are of this commit's own recipe."""
        baseline, config = self.baseline(benchmark), self.config or self.project.config
        if not isinstance(baseline, Baseline):
            return False
        own = config.benchmarks[self.name_of(benchmark) or benchmark]
        if baseline.recipe_in_git:
            return baseline.recipe_in_git == recipe(own, self.tree, config.baselines, in_git_only=True)
        try:
            return baseline.recipe == recipe(own, self.tree, config.baselines)
        except PerfgateError:
            # Files that git lacks went into it. A baseline that says so is checked above, but older ones did not.
            return baseline.config is None

    def _requirements(self, benchmark: str) -> Requirements | None:
        """The change that adds `requirements:` to the config is compared with this commit's file too."""
        head, name = self.project.config.benchmarks[benchmark], self.name_of(benchmark)
        own = self.config.benchmarks[name] if self.config and name else head
        return requirements_in(self.tree, own, own.requirements or head.requirements)

    def _moved_pin(self, packages: Collection[str], requirements: str | None) -> MovedPin | None:
        folder, also = project_folder(self.project.config.path) or "", [requirements] if requirements else []
        return moved_pin(self.tree, self.project.tree, packages, folder, also)
