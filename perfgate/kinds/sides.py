"""Makes a case in a tree ready to run: chooses its environment, runs its build, and has its kind find its files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.schema import Benchmark
from perfgate.environments.choose import Chosen, Environments, Wanted
from perfgate.environments.environment import Environment
from perfgate.environments.pins import wheels_in
from perfgate.environments.requirements import Requirements
from perfgate.git.ci import is_in_ci
from perfgate.git.trees import Tree
from perfgate.kinds import kind_of
from perfgate.kinds.installation import Installation, Sources
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.run.forks import ForkServers
from perfgate.run.side import Side, SideError, blaming
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.system.job_python import job_python
from perfgate.worker.usage import LOG_VARIABLE
from perfgate.workspace.builds import Builds
from perfgate.workspace.devices import SIDE_VARIABLE, Device, Step, filled_in
from perfgate.workspace.hashes import matches, text_digest
from perfgate.workspace.large_files import LargeFiles
from perfgate.workspace.variables import SideView

BUILD_TIMEOUT_S = 3600


def requirements_in(tree: Tree, benchmark: Benchmark, path: str | None = None) -> Requirements | None:
    """Reads a benchmark's `requirements` in a tree, or else the file at `path`."""
    if not (path := benchmark.requirements or path):
        return None
    kind = kind_of(benchmark)
    runtime = kind.runtime(benchmark) or ONNXRUNTIME
    inputs = kind.inputs(benchmark)
    found = Requirements.read(path, tree.read, runtime.packages, benchmark.extras, wheels_in(tree))
    return found.of_the_runtime_alone() if found and inputs.committed_artifact and not inputs.runs_other_code else found


class SideMaker:
    """Makes the sides of one run, sharing their environments, builds and fetches."""

    def __init__(
        self, options: RunOptions, head: Tree, base: Tree | None = None, shared_caches: Sequence[str] = ()
    ) -> None:
        """`base` is the one tree that the head is compared with, if there is just one."""
        self._head = head
        self._seed = options.seed or 0
        self._device = Device(options.progress)
        self._forks = ForkServers(head.scratch)
        self._environments = Environments(options, head)
        self._large_files = LargeFiles(head, base, options.progress)
        self._builds = Builds(options.progress, self._device, self._large_files)
        self._view_of = cache(partial(SideView, shared_caches=shared_caches))
        self._sources = cache(lambda patterns, tree, must_match, *_version: Sources.of(patterns, tree, must_match))
        self._chosen: dict[str, dict[Tree, Chosen]] = {}  # By benchmark.
        self._sees_all: set[tuple[str, Tree]] = set()  # The sides from which no package is hidden.
        self._latest: dict[tuple[Role, Tree], tuple[object, Side]] = {}  # With what it was made from.
        self.source_of = cache(_source_in)

    def make(
        self, role: Role, tree: Tree, case: Case, config: Config | None = None, wanted: Wanted | None = None
    ) -> Side:
        """Makes a side. `config` is the tree's own. The cases of a suite differ only in their names, and share one."""
        asked = case.benchmark, case.dims, config, wanted, len(self._sees_all)
        latest = self._latest.get((role, tree)) if case.discovered else None
        if latest and latest[0] == (*asked, self._builds.count):
            return replace(latest[1], discovered=case.discovered)
        try:
            with blaming(role):
                side = kind_of(case.benchmark).side(case, self._install(role, tree, case, config, wanted or Wanted()))
        except SideError:
            if self.stop_hiding(case.benchmark_name):
                return self.make(role, tree, case, config, wanted)
            raise
        side = replace(side, source=self.source_of(tree))
        self._latest[role, tree] = (*asked, self._builds.count), side
        return side

    def stop_hiding(self, benchmark: str) -> bool:
        """Shows all of the job's packages to each side that failed for lack of a module. Says if there was one."""
        chosen = self._chosen.get(benchmark, {})
        needy = {(benchmark, tree) for tree, both in chosen.items() if any(map(_may_need_what_is_hidden, both))}
        is_new = not needy <= self._sees_all
        self._sees_all |= needy
        return is_new

    def advice(self, case: Case) -> str:
        """Gives likely causes to append to a case's error, from what its sides' Pythons failed to find."""
        benchmark = case.benchmark
        chosen = self._chosen.get(case.benchmark_name, {})
        lacked = {(tree, name) for tree, (runs, builds) in chosen.items() for name in runs.lacked() + builds.lacked()}
        advice = ""
        if any(not Path(name).is_absolute() for _, name in lacked):
            declare = "list it under `requirements` or `extras`" if benchmark.requirements else "set `requirements`"
            install = "add it to the workflow's install step" if is_in_ci() else f"install it for {job_python().path}"
            advice += f"\nIf the module is a dependency, {install}. If only one side needs it, {declare}. "
            advice += "If it is compiled or generated, add a `build` that makes it"
        if any(self._view_of(tree).folders.is_in_its_cache(Path(name)) for tree, name in lacked):
            advice += "\nEach side has its own cache folder. List the downloads that they share under `shared_caches`"
        kind = kind_of(benchmark)
        return advice + (self._large_files.hint() if kind.can_run and not kind.inputs(benchmark).artifact else "")

    def _install(self, role: Role, tree: Tree, case: Case, config: Config | None, wanted: Wanted) -> Installation:
        benchmark = case.benchmark
        kind = kind_of(benchmark)
        inputs = kind.inputs(benchmark)
        view = self._view_of(tree)
        name = self._device.name_of(tree, role)
        runs, builds = self._choose(role, tree, case, wanted)
        if not inputs.committed_artifact or inputs.libraries:
            tree.whole()
            self._large_files.fetch_for(inputs, tree)
        built: list[Path] = []
        steps = []
        if benchmark.build and kind.can_run:
            variables = builds.variables(view.variables, " ".join([benchmark.build, *inputs.arguments]))
            variables |= {LOG_VARIABLE: str(builds.usage_log), SIDE_VARIABLE: name}
            command = filled_in(view.remapped(benchmark.build), {}, name)
            timeout_s = benchmark.timeout_s if benchmark.timeout else max(BUILD_TIMEOUT_S, benchmark.timeout_s)
            step = Step("build", benchmark.build, view, command, role, variables, timeout_s)
            others = [kind_of(other).inputs(other) for other in (config.benchmarks.values() if config else ())]
            built = self._builds.build(step, inputs, others, builds.packages.python.sites)
            if builds.built_packages() and not inputs.artifact and not runs.named:
                runs = builds  # They differ if another environment than perfgate's is active.
            if not builds.built_packages():
                steps.append(step)
        if benchmark.deploy:
            command = filled_in(view.remapped(benchmark.deploy), case.dims, name)
            variables = runs.variables(view.variables, benchmark.deploy) | {SIDE_VARIABLE: name}
            steps.append(Step("deploy", benchmark.deploy, view, command, role, variables, benchmark.timeout_s))
        self._lend_the_benchmark(benchmark, tree)
        return Installation(
            role=role,
            name=name,
            built=built,
            seed=self._seed,
            device=self._device,
            forks=self._forks,
            inputs=inputs,
            view=view,
            runs_in=runs,
            built_in=builds,
            packages_id=runs.named or wanted.id,
            steps=steps,
            sources=self._sources_of(benchmark, tree, role),
            scripts={path: text_digest(tree.file(path)) for path in kind.scripts(benchmark, tree)},
        )

    def _choose(self, role: Role, tree: Tree, case: Case, wanted: Wanted) -> Chosen:
        kind = kind_of(case.benchmark)
        if wanted.own and wanted.own.needs_the_tree:
            self._large_files.fetch_wheels(tree)
        hides = wanted.hides and (case.benchmark_name, tree) not in self._sees_all
        wanted = wanted._replace(hides=hides)
        chosen = self._environments.choose(role, kind.runtime(case.benchmark), tree, case.benchmark.build, wanted)
        self._chosen.setdefault(case.benchmark_name, {})[tree] = chosen
        return chosen

    def _lend_the_benchmark(self, benchmark: Benchmark, tree: Tree) -> None:
        """Gives a tree that lacks the benchmark's own files those of the head."""
        kind = kind_of(benchmark)
        for path in () if kind.scripts(benchmark, tree) else kind.to_lend(benchmark, self._head):
            is_inside = (tree.root / path).resolve().is_relative_to(tree.root)
            if is_inside and (source := self._head.find(path)) and not tree.find(path):
                tree.borrow(path, source)

    def _sources_of(self, benchmark: Benchmark, tree: Tree, role: Role) -> Sources:
        kind = kind_of(benchmark)
        inputs = kind.inputs(benchmark)
        patterns = tuple(benchmark.sources if inputs.libraries or not inputs.artifact else ())
        must_match = role is Role.HEAD and kind.runs_against_any_base
        if must_match and tree is not self._head:  # Another commit may do without one of today's files.
            patterns = tuple(each for each in patterns if matches(each, tree) or not matches(each, self._head))
        # Any build may have changed the files.
        return self._sources(patterns, tree, must_match, self._builds.count, len(tree.borrowed))


def _may_need_what_is_hidden(environment: Environment) -> bool:
    return bool(environment.packages.hidden) and any(not Path(name).is_absolute() for name in environment.lacked())


def _source_in(tree: Tree) -> Source:
    def read(path: str) -> bytes | None:
        found = tree.find(path)
        return found.read_bytes() if found and not tree.is_ignored(path) else None

    return Source(read, tree.listed)
