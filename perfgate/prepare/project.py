"""The user's repository and its config, opened for one run."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from perfgate.baselines.store import Baseline, parse_baseline, path_of
from perfgate.config.document import MAX_BYTES
from perfgate.config.load import Config, load_config
from perfgate.config.places import CONFIG_PATHS
from perfgate.errors import PerfgateError
from perfgate.git.lock import exclusive
from perfgate.git.repository import Repository
from perfgate.git.trees import CommitTree, Tree, WorkingTree
from perfgate.options import RunOptions
from perfgate.prepare.recipe import recipe
from perfgate.prepare.sides import SideMaker
from perfgate.system.scratch import Scratch


@dataclass(frozen=True)
class Project:
    repository: Repository
    tree: WorkingTree
    config: Config
    options: RunOptions
    scratch: Scratch
    sides: SideMaker
    _baselines: dict[str, Baseline | None] = field(default_factory=dict)
    _recipes: dict[str, str] = field(default_factory=dict)

    def recipe_of(self, benchmark_name: str) -> str:
        if benchmark_name not in self._recipes:
            benchmark = self.config.benchmarks[benchmark_name]
            self._recipes[benchmark_name] = recipe(benchmark, self.tree, self.baseline_folders)
        return self._recipes[benchmark_name]

    @cached_property
    def baseline_folders(self) -> tuple[str, ...]:
        """Those of every config in the repository, as one config's approval must not make another's lapse."""
        others = configs_among((path for path in self.tree.tracked() if path != self.config.path), self.tree)
        return (self.config.baselines, *(other.baselines for other in others))

    def has_uncommitted_changes(self) -> bool:
        """To anything that a benchmark is made from."""
        committed = self.at("HEAD")
        try:
            return any(
                recipe(each, self.tree, self.baseline_folders, True)
                != recipe(each, committed, self.baseline_folders, True)
                for each in self.config.benchmarks.values()
            )
        except PerfgateError:
            return True

    def at(self, commit: str) -> CommitTree:
        return CommitTree(self.repository, commit, self.scratch)

    def baseline_of(self, benchmark_name: str) -> Baseline | None:
        """As it is in the working tree."""
        if benchmark_name not in self._baselines:
            path = path_of(self.config, benchmark_name)
            self._baselines[benchmark_name] = parse_baseline(self.tree.read(path), path)
        return self._baselines[benchmark_name]


@contextmanager
def open_project(options: RunOptions) -> Iterator[Project]:
    repository = Repository.around(options.cwd)
    config = _read_config(repository, options)
    with exclusive(repository, options.progress.step), Scratch() as scratch:
        tree = WorkingTree(repository, scratch)
        yield Project(repository, tree, config, options, scratch, SideMaker(options, tree))


def _read_config(repository: Repository, options: RunOptions) -> Config:
    root = repository.root
    if options.config:
        candidates = [options.cwd / options.config, root / options.config]
    else:
        here = options.cwd.resolve()
        nearest_first = [folder for folder in (here, *here.parents) if folder.is_relative_to(root)] or [root]
        candidates = [folder / path for folder in nearest_first for path in CONFIG_PATHS]
    path = next((each.resolve() for each in candidates if each.is_file()), None)
    if path is None:
        wanted = options.config or " or ".join(CONFIG_PATHS)
        raise PerfgateError(f"there is no {wanted} in {root}. Run `perfgate init` to write one")
    with path.open("rb") as file:
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)
        return load_config(file.read(MAX_BYTES + 1), name)


def configs_among(paths: Iterable[str], tree: Tree) -> Iterator[Config]:
    candidates = [path for path in paths if path.endswith((".yaml", ".yml"))]
    tree.prefetch(candidates)
    for path in candidates:
        if b"benchmarks" in (content := tree.read(path) or b"").replace(b"\0", b""):
            with suppress(PerfgateError):
                yield load_config(content, path, judges=False)
