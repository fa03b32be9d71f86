"""Makes a benchmark in a tree ready to run: its interpreter, its build and its files."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.prepare.builds import Builds
from perfgate.prepare.environments import Requirements
from perfgate.prepare.input_files import sample_paths
from perfgate.prepare.interpreters import Interpreters
from perfgate.prepare.large_files import LargeFiles
from perfgate.prepare.python_sides import benchmark_file, python_spec, python_variables
from perfgate.prepare.recipe import fingerprint, fingerprint_of_sources, source_paths
from perfgate.prepare.variables import SideView
from perfgate.run.side import Side, blaming
from perfgate.worker.contract import PythonSpec, Spec


def spec_for(
    benchmark: Benchmark, model: Path, library: Callable[[str], Path], python: PythonSpec | None = None
) -> Spec:
    return Spec(
        runtime=benchmark.model_runtime.name,
        worker=benchmark.model_runtime.worker,
        extra=benchmark.model_runtime.extra,
        model=str(model),
        threads=benchmark.threads,
        providers=benchmark.provider_options,
        custom_ops=[str(library(path)) for path in benchmark.custom_ops],
        options=benchmark.options.model_dump(exclude_none=True),
        signature=benchmark.signature,
        library=str(library(benchmark.library)) if benchmark.library else None,
        python=python,
    )


class SideMaker:
    def __init__(self, options: RunOptions, working_tree: Tree) -> None:
        self._working_tree, self._seed, scratch = working_tree, options.seed or 0, working_tree.scratch
        self._interpreters = Interpreters(options, scratch)
        self.large_files = LargeFiles(working_tree, options.progress)
        self._builds = Builds(options.progress, scratch, self.large_files)
        self._view_of = cache(SideView)
        self.source_of = cache(_source_in)

    def make(
        self,
        role: Role,
        tree: Tree,
        case: Case,
        config: Config | None = None,
        wanted: Requirements | None = None,
        beside: Iterable[Requirements | None] = (),
    ) -> Side:
        """`config` is the tree's own. `wanted` holds its requirements, and `beside` those of the other sides."""
        benchmark, view = case.benchmark, self._view_of(tree)
        with blaming(role):
            runtime = benchmark.model_runtime if benchmark.runs_in_a_worker else None
            if wanted and wanted.needs_the_tree:
                self.large_files.fetch_wheels(tree)
            python = self._interpreters.choose(role, runtime, tree, wanted, beside)
            if benchmark.build or not benchmark.model:
                self.large_files.fetch_for(benchmark, tree)
            others = config.benchmarks.values() if config else ()
            built = self._builds.build(role, view, benchmark, python.builds, others) if benchmark.build else []
            if benchmark.model:
                side = _model_side(role, view, case, python.runs, built)
            elif benchmark.python:
                side = self._python_side(role, view, case, python.runs)
            else:
                command = tuple(map(view.turned, benchmark.command))
                side = Side(role, case, tree.whole(), python.runs, view.for_programs(python.runs), command=command)
        return replace(side, source=self.source_of(tree))

    def _python_side(self, role: Role, view: SideView, case: Case, python: str) -> Side:
        benchmark, tree = case.benchmark, view.tree
        path = benchmark_file(benchmark.python or "", tree, self._working_tree)
        file = tree.root / path if path else None
        own = python_spec(case, tree.root, file, self._seed)
        env = view.for_programs(python) | python_variables(benchmark.threads, self._seed, tree.root, tree.scratch)
        sources = sorted({*source_paths(benchmark.sources, tree, role is Role.HEAD), *filter(None, [path])})
        return Side(
            role,
            case,
            tree.root,
            python,
            env,
            spec_for(benchmark, file or Path(own["module"] or ""), Path, own),
            fingerprint=fingerprint_of_sources(benchmark, sources, tree) if benchmark.sources else None,
            runtime_folders=tuple(each for each in view.runtime_folders("torch") if each.exists()),
            tracked=tree.tracked().keys(),
            sources=frozenset(sources) if benchmark.sources else None,
        )


def _source_in(tree: Tree) -> Source:
    def read(path: str) -> bytes | None:
        with suppress(PerfgateError):  # A file that cannot be fetched costs only a label.
            return tree.read(path) if tree.find(path) and not tree.is_ignored(path) else None
        return None

    return Source(read, tree.listed)


def _model_side(role: Role, view: SideView, case: Case, python: str, built: list[Path]) -> Side:
    benchmark, tree, runtime = case.benchmark, view.tree, case.benchmark.model_runtime

    def own(path: str) -> str:
        """An absolute path into the checkout means the same place in this side's tree."""
        place = Path(view.turned(path))
        return place.relative_to(tree.root).as_posix() if place.is_relative_to(tree.root) else path

    def library(path: str) -> Path:
        return Path(path) if Path(own(path)).is_absolute() and Path(path).is_file() else tree.file(own(path))

    files = list(built or tree.with_companions(own(benchmark.model or ""), runtime.companions))
    spec = spec_for(benchmark, files[0], library)
    spec["providers"] = [
        (name, {key: view.turned(value) for key, value in options.items()}) for name, options in spec["providers"]
    ]
    size = sum(file.stat().st_size for file in files)
    files += [Path(path) for path in (*spec["custom_ops"], spec["library"]) if path]
    # A provider's options can name files, such as a compiler's settings.
    values = (
        own(value) for _, options in benchmark.provider_options for value in options.values() if 0 < len(value) < 250
    )
    files += [tree.file(value) for value in values if tree.find(value)]
    inputs = {name: own(each.file) for name, each in benchmark.inputs.items() if each.file}
    input_files = {name: tree.file(path) for name, path in inputs.items() if role is Role.HEAD or tree.find(path)}
    sample = sample_paths(benchmark.sample and own(benchmark.sample), tree.find)
    sample_files = tuple(tree.file(path) for path in sample if role is Role.HEAD or tree.find(path))
    folders = view.runtime_folders(runtime.module)
    return Side(
        role,
        case,
        tree.root,
        python,
        view.for_workers(),
        spec,
        input_files,
        fingerprint(benchmark, files),
        sample_files=sample_files,
        runtime_folders=folders,
        size_bytes=size,
    )
