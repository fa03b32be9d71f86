"""Makes a case in a tree ready to run: chooses its interpreter, runs its build, and has its kind find its files."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial

from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.schema import Benchmark
from perfgate.environments.install import Requirements
from perfgate.environments.interpreters import Interpreters
from perfgate.environments.pins import wheels_in
from perfgate.git.trees import Tree
from perfgate.kinds import kind_of
from perfgate.kinds.kind import Installation
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.run.side import Side, blaming
from perfgate.runtimes.onnxruntime import ONNXRUNTIME
from perfgate.workspace.builds import Builds
from perfgate.workspace.large_files import LargeFiles
from perfgate.workspace.variables import SideView


def requirements_in(tree: Tree, benchmark: Benchmark, path: str | None = None) -> Requirements | None:
    """Reads a benchmark's `requirements` in a tree, or else the file at `path`."""
    path, runtime = benchmark.requirements or path, kind_of(benchmark).runtime(benchmark) or ONNXRUNTIME
    return Requirements.read(path, tree.read, runtime, wheels_in(tree)) if path else None


class SideMaker:
    """Makes the sides of one run, sharing their environments, builds and fetches."""

    def __init__(self, options: RunOptions, head: Tree, base: Tree | None = None) -> None:
        """`base` is the one tree that the head is compared with, if there is just one."""
        self._head, self._seed = head, options.seed or 0
        self._interpreters = Interpreters(options, head.scratch)
        self._large_files = LargeFiles(head, base, options.progress)
        self._builds = Builds(options.progress, head.scratch, self._large_files)
        self._view_of, self.source_of = cache(SideView), cache(_source_in)

    def discover(
        self, case: Case, config: Config | None = None, wanted: Iterable[Requirements | None] = ()
    ) -> list[Case]:
        """Lists the head's cases for a declared one."""
        return kind_of(case.benchmark).discover(
            case, partial(self._install, Role.HEAD, self._head, case, config, wanted)
        )

    def make(
        self,
        role: Role,
        tree: Tree,
        case: Case,
        config: Config | None = None,
        wanted: Iterable[Requirements | None] = (),
    ) -> Side:
        """`config` is the tree's own. `wanted` holds this side's requirements, and then those of the other sides."""
        with blaming(role):
            side = kind_of(case.benchmark).side(case, self._install(role, tree, case, config, wanted))
        return replace(side, source=self.source_of(tree))

    @property
    def builds_run(self) -> int:
        """How many builds have run. Any of them may change the files of a side that was made before it."""
        return self._builds.count

    def _install(
        self, role: Role, tree: Tree, case: Case, config: Config | None, wanted: Iterable[Requirements | None]
    ) -> Installation:
        benchmark, kind, view, (own, *beside) = (
            case.benchmark,
            kind_of(case.benchmark),
            self._view_of(tree),
            [*wanted, None],
        )
        inputs, built = kind.inputs(benchmark), []
        if own and own.needs_the_tree:
            self._large_files.fetch_wheels(tree)
        python = self._interpreters.choose(role, kind.runtime(benchmark), tree, own, beside)
        if not inputs.committed_artifact:
            tree.whole()
            self._large_files.fetch_for(inputs, tree)
        if benchmark.build and kind.can_run:
            others = [kind_of(each).inputs(each) for each in (config.benchmarks.values() if config else ())]
            built = self._builds.build(role, view, inputs, python.builds, others)
        return Installation(
            role=role, view=view, interpreter=python.runs, built=built, head_tree=self._head, seed=self._seed
        )

    def advice(self, benchmark: Benchmark) -> str:
        """Gives a likely cause to append to a benchmark's error, if there is one."""
        kind = kind_of(benchmark)
        return self._large_files.hint() if kind.can_run and not kind.inputs(benchmark).artifact else ""


def _source_in(tree: Tree) -> Source:
    def read(path: str) -> bytes | None:
        found = tree.find(path)
        return found.read_bytes() if found and not tree.is_ignored(path) else None

    return Source(read, tree.listed)
