"""Makes a case in a tree ready to run: chooses its environment, runs its build, and has its kind find its files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.schema import Benchmark
from perfgate.environments.choose import Environments, Wanted
from perfgate.environments.environment import USAGE_VARIABLE
from perfgate.environments.pin_files import wheels_in
from perfgate.git.trees import Tree
from perfgate.kinds import kind_of
from perfgate.kinds.dependencies import Dependencies, Sources
from perfgate.kinds.kind import Installation
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.run.side import Side, SideError, blaming
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.workspace.builds import Builds, Shell
from perfgate.workspace.devices import SIDE_VARIABLE, SOMEWHERE, Devices, Step
from perfgate.workspace.hashes import matches, text_digest
from perfgate.workspace.large_files import LargeFiles
from perfgate.workspace.variables import SideView

if TYPE_CHECKING:
    from perfgate.environments.requirements import Requirements

MISSING_MODULE = "No module named"


def requirements_in(tree: Tree, benchmark: Benchmark, path: str | None = None) -> "Requirements | None":
    """Reads a benchmark's `requirements` in a tree, or else the file at `path`."""
    if not (path := benchmark.requirements or path):
        return None
    from perfgate.environments.requirements import Requirements

    kind = kind_of(benchmark)
    runtime, inputs = kind.runtime(benchmark) or ONNXRUNTIME, kind.inputs(benchmark)
    found = Requirements.read(path, tree.read, runtime.packages, benchmark.extras, wheels_in(tree))
    return found.of_the_runtime_alone() if found and inputs.committed_artifact and not inputs.runs_other_code else found


class SideMaker:
    """Makes the sides of one run, sharing their environments, builds and fetches."""

    def __init__(
        self, options: RunOptions, head: Tree, base: Tree | None = None, shared_caches: Sequence[str] = ()
    ) -> None:
        """`base` is the one tree that the head is compared with, if there is just one."""
        self._head, self._seed = head, options.seed or 0
        self._environments = Environments(options, head)
        self._large_files = LargeFiles(head, base, options.progress)
        self._builds = Builds(options.progress, head.scratch, self._large_files)
        self._view_of, self.source_of = cache(partial(SideView, shared_caches=shared_caches)), cache(_source_in)
        self._sources = cache(lambda patterns, tree, must_match, *_version: Sources.of(patterns, tree, must_match))
        self._devices, self._uploaded_by = Devices.of(head.scratch), dict[str, Tree]()
        self._hides: dict[str, bool] = {}  # By benchmark, for those that have hidden a package.

    def discover(self, case: Case, config: Config | None = None, wanted: Wanted | None = None) -> list[Case]:
        """Lists the head's cases for a declared one."""
        install = partial(self._install, Role.HEAD, self._head, case, config, wanted or Wanted())
        return kind_of(case.benchmark).discover(case, install)

    def make(
        self, role: Role, tree: Tree, case: Case, config: Config | None = None, wanted: Wanted | None = None
    ) -> Side:
        """`config` is the tree's own."""
        with blaming(role):
            side = kind_of(case.benchmark).side(case, self._install(role, tree, case, config, wanted or Wanted()))
        return replace(side, source=self.source_of(tree))

    @property
    def builds_run(self) -> int:
        """How many builds have run. Any of them may change the files of a side that was made before it."""
        return self._builds.count

    def stop_hiding(self, case: Case, fault: SideError) -> bool:
        """Lets a benchmark see all of the job's packages, if it may need one that it does not declare."""
        if is_worth_it := MISSING_MODULE in fault.reason and self._hides.get(case.benchmark_name, False):
            self._hides[case.benchmark_name] = False
        return is_worth_it

    def _install(self, role: Role, tree: Tree, case: Case, config: Config | None, wanted: Wanted) -> Installation:
        benchmark, kind, view = case.benchmark, kind_of(case.benchmark), self._view_of(tree)
        inputs, built, step, name = kind.inputs(benchmark), [], None, self._devices.name_of(tree, role)
        if wanted.own and wanted.own.needs_the_tree:
            self._large_files.fetch_wheels(tree)
        hides = wanted.hides and self._hides.get(case.benchmark_name, True)
        wanted = wanted._replace(hides=hides, only_the_job=kind.needs_only_the_job)
        runs, builds = self._environments.choose(role, kind.runtime(benchmark), tree, benchmark.build, wanted)
        if runs.packages.hidden:
            self._hides[case.benchmark_name] = True
        if not inputs.committed_artifact or inputs.libraries:
            tree.whole()
            self._large_files.fetch_for(inputs, tree)
        if benchmark.build and kind.can_run:
            others = [kind_of(each).inputs(each) for each in (config.benchmarks.values() if config else ())]
            variables = builds.variables(view.variables, " ".join([benchmark.build, *inputs.arguments])) | {
                USAGE_VARIABLE: str(builds.usage_log),
                SIDE_VARIABLE: name,
            }
            shell = Shell(variables, builds.packages.python.sites)
            built, step = self._builds.build(role, view, inputs, shell, others), shell.step(benchmark, view)
            if not (kind.shares_a_device or inputs.artifact):
                self._refuse_a_shared_place(step)
            if builds.built_packages() and not inputs.artifact and not runs.is_named:
                runs = builds  # They differ if another environment than perfgate's is active.
        if not kind.scripts(benchmark, tree):
            for path in kind.to_lend(benchmark, self._head):
                is_inside = (tree.root / path).resolve().is_relative_to(tree.root)
                if is_inside and (source := self._head.find(path)) and not tree.find(path):
                    tree.borrow(path, source)
        patterns = tuple(benchmark.sources if inputs.libraries or not inputs.artifact else ())
        must_match = role is Role.HEAD and kind.runs_against_any_base
        if must_match and tree is not self._head:  # Another commit may do without one of today's files.
            patterns = tuple(p for p in patterns if matches(p, tree) or not matches(p, self._head))
        dependencies = Dependencies(
            inputs=inputs,
            view=view,
            runs_in=runs,
            built_in=builds,
            sources=self._sources(patterns, tree, must_match, self.builds_run, len(tree.borrowed)),
            scripts={path: text_digest(tree.file(path)) for path in kind.scripts(benchmark, tree)},
        )
        return Installation(role=role, name=name, dependencies=dependencies, build=step, built=built, seed=self._seed)

    def _refuse_a_shared_place(self, step: Step) -> None:
        for place in sorted(self._devices.places_of([step]) - {SOMEWHERE}):
            if self._uploaded_by.setdefault(place, step.tree) is not step.tree:
                raise SideError(
                    Role.HEAD,
                    f"each side's build sends its files to `{place}`, so both sides would run the same. "
                    "Put {side} in that path",
                )

    def advice(self, benchmark: Benchmark, error: str) -> str:
        """Gives likely causes to append to a benchmark's error."""
        kind, advice = kind_of(benchmark), ""
        if MISSING_MODULE in error:
            declare = "list it under `requirements` or `extras`" if benchmark.requirements else "set `requirements`"
            advice += f"\nIf the module is a dependency, {declare}, so that each side gets its own packages. "
            advice += "If it is compiled or generated, add a `build` that makes it"
        if re.search(r"/own-\d+/(home/\.)?cache", error):
            advice += "\nEach side has its own cache folder. List the downloads that they share under `shared_caches`"
        return advice + (self._large_files.hint() if kind.can_run and not kind.inputs(benchmark).artifact else "")


def _source_in(tree: Tree) -> Source:
    def read(path: str) -> bytes | None:
        found = tree.find(path)
        return found.read_bytes() if found and not tree.is_ignored(path) else None

    return Source(read, tree.listed)
