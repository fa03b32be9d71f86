"""One version of the repository other than the working tree: its config, its requirements and its baselines."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import product
from operator import itemgetter
from pathlib import Path

from more_itertools import map_reduce

from perfgate.baselines.store import Baseline, parse_baseline, path_of
from perfgate.config.case import Case
from perfgate.config.load import Config, load_config
from perfgate.config.loosened import counterpart_name
from perfgate.config.places import project_folder
from perfgate.config.schema import Benchmark
from perfgate.environments.pins import MovedPin, moved_pins
from perfgate.environments.requirements import Requirements
from perfgate.errors import PerfgateError
from perfgate.git.edited import with_files_of
from perfgate.git.trees import CommitTree, Tree
from perfgate.kinds import kind_of
from perfgate.kinds.moved import with_earlier_paths
from perfgate.kinds.recipe import recipe
from perfgate.kinds.sides import requirements_in
from perfgate.project import Project, configs_among, earlier_config

PROSE = re.compile(r"(?i).*\.(md|rst|adoc)|(.*/)?(readme|license|changelog|notice|codeowners)(\.txt)?")


class Version:
    """Another commit, seen from the head's config. Answers are cached, as a benchmark may have thousands of cases."""

    def __init__(
        self, project: Project, commit: str, config_path: str | None = None, tree: CommitTree | None = None
    ) -> None:
        """A `tree` stands in for the commit's own files."""
        self.project = project
        self.commit = commit
        self.tree = tree or project.at(commit)
        self.config: Config | None = None
        self.config_fault: str | None = None
        self.unreadable_requirements: dict[str, str] = {}  # By benchmark: the file.
        self._config_text = b""
        if path := project.config.path and (config_path or earlier_config(project.config, project.tree, self.tree)):
            self._config_text = self.tree.read(path) or b""
            try:
                self.config = load_config(self._config_text, path, judges=False)
            except PerfgateError as error:
                self.config_fault = str(error)
        self.name_of = cache(self._name_of)
        self.baseline = cache(self._baseline)
        self.is_recorded_in = cache(self._is_recorded_in)
        self.requirements = cache(self._requirements)
        self.moved_pins = cache(self._moved_pins)
        self._renamed = cache(self._renamed_dims)
        self.holding = cache(self._holding)
        self.with_heads = cache(self._with_heads)
        self._moved: dict[tuple[str, str], Benchmark] = {}  # By benchmark and label.
        self._index = cache(self._index_of)
        self._keeps_a_case = cache(lambda name: any(map(self.declared, project.config.cases_of(name))))

    def _holding(self, benchmark: str) -> "Version":
        """Gives this commit as seen through the config that a benchmark was moved from, if it was."""
        if self.config_fault or self.name_of(benchmark) or not self.project.config.path:
            return self
        subject = self.project.config.benchmarks[benchmark].subject
        for other in (each for each in self._all_configs if benchmark in each.benchmarks):
            if other.benchmarks[benchmark].subject == subject:
                return Version(self.project, self.commit, other.path)
        return self

    def _with_heads(self, paths: frozenset[str]) -> "Version":
        """Gives this commit with the working tree's version of some files."""
        tree = with_files_of(self.project.tree, self.tree, paths)
        configs = (config.path for config in (self.config, self.project.config) if config and tree.find(config.path))
        return Version(self.project, self.commit, next(configs, None), tree)

    @cached_property
    def _all_configs(self) -> list[Config]:
        return list(configs_among(self.tree.tracked(), self.tree))

    def _name_of(self, benchmark: str) -> str | None:
        """Gives a benchmark's name here, or None if this commit does not declare it."""
        return counterpart_name(benchmark, self.project.config, self.config) if self.config else None

    def may_have(self, case: Case) -> bool:
        """Whether this commit has the benchmark, or may have it in a config that does not parse."""
        if self.config:
            return self.name_of(case.benchmark_name) is not None
        is_for_every_commit = not self.project.config.path or Path(self.project.config.path).is_absolute()
        kind = kind_of(case.benchmark)
        runs_anywhere = kind.can_run and not kind.inputs(case.benchmark).committed_artifact
        if self.baseline(case.benchmark_name) or (is_for_every_commit and runs_anywhere):
            return True
        return case.benchmark_name.encode() in self._config_text.replace(b"\0", b"")

    def must_compare(self, case: Case) -> bool:
        """Whether a case may not count as new. If no case of a benchmark is declared here, that is its first."""
        if self.config is None or self.declared(case):
            return True
        name = case.benchmark_name
        return case.plain.label == self.project.config.cases_of(name)[0].label and not self._keeps_a_case(name)

    def declared(self, case: Case) -> Case | None:
        """Finds this commit's case of the same name, or else one of the same sizes whose name is gone."""
        if case.suite:
            return (suite := self.declared(case.suite)) and suite.found(case.discovered)
        index = self._index(case.benchmark_name)
        old_names = {new: old for old, new in self._renamed(case.benchmark_name).items()}
        sizes = frozenset((old_names.get(dim, dim), size) for dim, size in case.sizes.items())
        return index.get(case.plain.label) or index.get(sizes)

    def _cases_of(self, benchmark: str) -> Sequence[Case]:
        name = self.name_of(benchmark)
        return self.config.cases_of(name) if self.config and name else []

    def _renamed_dims(self, benchmark: str) -> dict[str, str]:
        """Gives the new name of each dimension that is gone, if a new one has some of its sizes."""
        was = _sizes_by_dim(self._cases_of(benchmark))
        now = _sizes_by_dim(self.project.config.cases_of(benchmark))
        renamed: dict[str, str] = {}
        for old, new in product(was, now):
            is_unmatched = old not in (*now, *renamed) and new not in (*was, *renamed.values())
            if is_unmatched and was[old] & now[new]:
                renamed[old] = new
        return renamed

    def lacks_dims_of(self, case: Case) -> bool:
        """Whether the head's case has a dimension that this commit knows under no name."""
        known = {*(self.nearest(case) or case).dims, *self._renamed(case.benchmark_name).values()}
        return not known.issuperset(case.dims)

    def nearest(self, case: Case) -> Case | None:
        """Finds the declared case, or another of the benchmark. Without a config, it gives the head's own."""
        if self.config is None:
            return case
        if (name := self.name_of(case.benchmark_name)) is None:
            return None
        same_but_for_sizes = self._index(case.benchmark_name).get((case.named,))
        return self.declared(case) or same_but_for_sizes or self._with_settings_of(case, self.config.cases_of(name)[0])

    def _with_settings_of(self, case: Case, first: Case) -> Case:
        """Gives `first` a new named case's own threads and options, which would otherwise count as a change."""
        assert self.config
        own = self.project.config.benchmarks[case.benchmark_name].cases.get(case.named)
        if own is None:
            return first
        changed = {key: getattr(case.benchmark, key) for key in own.model_fields_set & {"threads", "options"}}
        shared = self.config.benchmarks[first.benchmark_name]
        kept = {"threads": shared.threads, "options": shared.options}
        return replace(first, benchmark=first.benchmark.model_copy(update=kept | changed))

    def own_case(self, case: Case) -> Case:
        """Gives a case with this version's settings. If it has none, the head's follow the files that were moved."""
        own = self.counterpart(case) or case
        if case.benchmark.results and not own.benchmark.results:  # Without any, its output may not be readable.
            own = replace(own, benchmark=own.benchmark.model_copy(update={"results": case.benchmark.results}))
        if self.name_of(case.benchmark_name):
            return own
        if (key := (case.benchmark_name, case.label)) not in self._moved:
            self._moved[key] = with_earlier_paths(own.benchmark, self.project.tree, self.tree)
        return replace(own, benchmark=self._moved[key])

    def counterpart(self, case: Case) -> Case | None:
        """Gives this commit's own settings at the head's dimensions and load. It may ignore a new dimension."""
        if case.suite:
            return (suite := self.counterpart(case.suite)) and suite.found(case.discovered)
        if (nearest := self.nearest(case)) is None:
            return None
        renamed = {old: case.dims[new] for old, new in self._renamed(case.benchmark_name).items() if new in case.dims}
        optional = nearest.shared_dims | (case.dims.keys() - nearest.dims.keys())
        dims = nearest.dims | case.dims | renamed
        return replace(nearest, dims=dims, load=case.load, shared_dims=optional, branch=case.branch)

    def _index_of(self, benchmark: str) -> dict[object, Case]:
        cases = self._cases_of(benchmark)
        kept = {case.label for case in self.project.config.cases_of(benchmark)}
        index: dict[object, Case] = {(case.named,): case for case in reversed(cases)}
        index |= {frozenset(case.sizes.items()): case for case in cases if case.label not in kept}
        return index | {case.label: case for case in cases}

    def baseline_path(self, benchmark: str) -> str:
        return path_of(self.config or self.project.config, self.name_of(benchmark) or benchmark)

    def _baseline(self, benchmark: str) -> Baseline | PerfgateError | None:
        """Reads a baseline. An error is returned, not raised, so that it cannot block the change that corrects it."""
        path = self.baseline_path(benchmark)
        try:
            found = parse_baseline(self.tree.read(path), f"{path} at {self.commit[:7]}")
        except PerfgateError as error:
            return error
        if found and found.config and (owner := self.project.other_owner(benchmark, found)):
            return PerfgateError(f"{path} belongs to {owner}. Give each config its own folder with `baselines:`")
        return found

    def _is_recorded_in(self, benchmark: str) -> bool:
        """Whether the baseline's recordings are of this commit's own recipe."""
        baseline, config = self.baseline(benchmark), self.config or self.project.config
        if not isinstance(baseline, Baseline):
            return False
        own = config.benchmarks[self.name_of(benchmark) or benchmark]

        def folders() -> tuple[str, ...]:
            return config.baselines, *self.project.baseline_folders()

        def is_of(tree: Tree) -> bool:
            if baseline.recipe_in_git:
                return baseline.recipe_in_git == recipe(own, tree, folders, in_git_only=True)
            try:
                return baseline.recipe == recipe(own, tree, folders)
            except PerfgateError:
                # Files that git lacks went into it. A baseline that says so is checked above, but older ones did not.
                return baseline.config is None

        return is_of(self.tree) or any(map(is_of, self._before_changes_to_prose(self.baseline_path(benchmark))))

    def _before_changes_to_prose(self, baseline_path: str) -> list[Tree]:
        """Gives the commit that last wrote a baseline, if only documents have changed since."""
        repository = self.project.repository
        written = repository.text("rev-list", "-1", "--first-parent", self.commit, "--", baseline_path)
        changed = repository.paths("diff-tree", "-r", "-z", "--name-only", written, self.commit) if written else []
        return [self.project.at(written)] if changed and all(map(PROSE.fullmatch, changed)) else []

    def _requirements(self, benchmark: str) -> Requirements | None:
        """Reads this commit's requirements, from the head's path if its own config names none."""
        head = self.project.config.benchmarks[benchmark]
        if self.config and (name := self.name_of(benchmark)):
            own = self.config.benchmarks[name]
        else:
            own = with_earlier_paths(head, self.project.tree, self.tree) if head.requirements else head
        try:
            return requirements_in(self.tree, own, head.requirements)
        except PerfgateError:  # It must not block the change that corrects it.
            self.unreadable_requirements[benchmark] = own.requirements or head.requirements or ""
            return None

    def _moved_pins(self, requirements: str | None) -> list[MovedPin]:
        named = [requirements] if requirements else []
        return moved_pins(self.tree, self.project.tree, project_folder(self.project.config.path) or "", named)


def _sizes_by_dim(cases: Sequence[Case]) -> dict[str, set[int]]:
    return map_reduce((pair for case in cases for pair in case.dims.items()), itemgetter(0), itemgetter(1), set)
