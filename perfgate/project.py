"""The user's repository and its config, opened for one run."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from perfgate.baselines.store import Baseline, parse_baseline, path_of
from perfgate.config.budgets import OutputsBudget
from perfgate.config.case import Case
from perfgate.config.document import MAX_BYTES
from perfgate.config.load import Config, load_config
from perfgate.config.loosened import counterpart_name
from perfgate.config.places import CONFIG_PATHS, project_folder
from perfgate.config.rules import OutputsRule
from perfgate.errors import PerfgateError
from perfgate.git.repository import FetchError, Repository
from perfgate.git.trees import CommitTree, Tree, WorkingTree
from perfgate.kinds import kind_of, runnable_kind
from perfgate.kinds.recipe import recipe
from perfgate.kinds.standalone import standalone_config
from perfgate.options import RunOptions
from perfgate.system.scratch import Scratch

WAITING = "waiting for another perfgate run in this repository"


@dataclass(frozen=True)
class Project:
    """The working tree, its config and the user's options. Holding it locks the checkout."""

    repository: Repository
    tree: WorkingTree
    config: Config
    options: RunOptions
    scratch: Scratch
    _baselines: dict[str, Baseline | None] = field(default_factory=dict)
    _recipes: dict[str, str] = field(default_factory=dict)

    def recipe_of(self, benchmark_name: str) -> str:
        if benchmark_name not in self._recipes:
            benchmark = self.config.benchmarks[benchmark_name]
            self._recipes[benchmark_name] = recipe(benchmark, self.tree, self.baseline_folders)
        return self._recipes[benchmark_name]

    def runnable_cases(self, verb: str) -> list[Case]:
        """Lists the selected cases that can be run, for a command that needs some."""
        cases = [case for case in self.config.select(self.options.select) if kind_of(case.benchmark).can_run]
        if not cases:
            raise PerfgateError(f"recorded traces cannot be run again. {verb} a benchmark that perfgate runs itself")
        return cases

    def baseline_folders(self) -> tuple[str, ...]:
        """Lists those of every config in the repository, as one config's approval must not make another's lapse."""
        return self._baseline_folders

    @cached_property
    def is_clean(self) -> bool:
        """Whether every tracked file was as committed when this run first asked."""
        return self.repository.is_clean()

    @cached_property
    def _baseline_folders(self) -> tuple[str, ...]:
        others = configs_among((path for path in self.tree.tracked() if path != self.config.path), self.tree)
        return (self.config.baselines, *(other.baselines for other in others))

    def has_uncommitted_changes(self) -> bool:
        """Whether anything that a benchmark is made from differs from the head's commit."""

        def recipes_in(tree: Tree) -> list[str]:
            return [recipe(each, tree, self.baseline_folders, True) for each in self.config.benchmarks.values()]

        with suppress(PerfgateError):
            return recipes_in(self.tree) != recipes_in(self.at("HEAD"))
        return True

    def at(self, commit: str) -> CommitTree:
        return CommitTree(self.repository, commit, self.scratch)

    def baseline_of(self, benchmark_name: str) -> Baseline | None:
        """Reads a benchmark's baseline from the working tree."""
        if benchmark_name not in self._baselines:
            path = path_of(self.config, benchmark_name)
            self._baselines[benchmark_name] = parse_baseline(self.tree.read(path), path)
        return self._baselines[benchmark_name]

    def other_owner(self, name: str, baseline: Baseline) -> str | None:
        """Names the config that owns a baseline file, if it is another one with a different benchmark of that name."""
        config = self.config
        tree = self.tree
        if baseline.config == config.path or (baseline.config is None and baseline.recipe == self.recipe_of(name)):
            return None
        own = config.benchmarks[name]
        for other in configs_among([baseline.config] if baseline.config else tree.listed(), tree):
            theirs = other.benchmarks.get(name)
            if theirs and other.path != config.path and path_of(other, name) == path_of(config, name):
                with suppress(PerfgateError):
                    # A recipe covers what is run, but not which traces are read.
                    is_alike = theirs.subject == own.subject or (kind_of(theirs).can_run and kind_of(own).can_run)
                    if is_alike and recipe(theirs, tree, self.baseline_folders) == self.recipe_of(name):
                        continue
                return other.path
        return None


@contextmanager
def open_project(options: RunOptions) -> Iterator[Project]:
    repository = Repository.around(options.cwd)
    config = _config_for(options.target, repository, options) if options.target else _read_config(repository, options)
    if options.faster is not None:
        config = _requiring_a_gain(config, options.faster)
        options = replace(options, baseline=options.baseline or "HEAD", mode="paired", always_measure=True, strict=True)
    with _exclusive(repository, options.progress.step), Scratch() as scratch:
        try:
            yield Project(repository, WorkingTree(repository, scratch), config, options, scratch)
        except FetchError as error:
            raise PerfgateError(str(error)) from error


@contextmanager
def _exclusive(repository: Repository, announce: Callable[[str], None]) -> Iterator[None]:
    """Lets one run at a time work in a checkout. Two would share builds and baselines, and disturb each other."""
    with ExitStack() as held:
        if sys.platform == "win32":
            from filelock import FileLock, Timeout

            lock = FileLock(repository.root / repository.text("rev-parse", "--git-path", "perfgate.lock"))
            try:
                held.enter_context(lock.acquire(blocking=False))
            except Timeout:
                announce(WAITING)
                held.enter_context(lock)
        else:
            import fcntl

            # Locking the folder itself leaves no file behind, and works in a read-only checkout.
            folder = os.open(repository.root, os.O_RDONLY)
            held.callback(os.close, folder)
            with suppress(OSError):  # Some network file systems cannot lock a folder.
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    announce(WAITING)
                    fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _config_for(target: str, repository: Repository, options: RunOptions) -> Config:
    path, rest = re.fullmatch(r"(.*?)(::.*|(?<=\.py):\w+|)", target, re.DOTALL).groups()  # type: ignore[union-attr]
    file = (options.cwd / path).parent.resolve() / Path(path).name
    if options.config or not (file.exists() and file.is_relative_to(repository.root)):
        fix = "Name a model, FILE.py:setup or pytest's tests, without --config. For a benchmark of the config, use -k"
        raise PerfgateError(f"'{path}' is not a file or folder to check in {repository.root}. {fix}")
    argument = file.relative_to(repository.root).as_posix() + rest
    kind = runnable_kind(argument)
    return standalone_config(argument if kind else shlex.quote(argument), {}, kind or "pytest")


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
        raise PerfgateError(f"there is no {wanted} in {root}. Run `perfgate init`, or name one with --config")
    with path.open("rb") as file:
        name = path.relative_to(root).as_posix() if path.is_relative_to(root) else str(path)
        return load_config(file.read(MAX_BYTES + 1), name)


def _requiring_a_gain(config: Config, gain: float) -> Config:
    """Turns a config's budgets into the demand of `--faster`: a gain, with outputs that agree."""
    if not 0 < gain < 1:
        raise PerfgateError("--faster is the share of the time to be saved. Give it between 0% and 100%, as in 5%")
    return replace(config, cases=[_with_a_gain(case, gain) for case in config.cases])


def _with_a_gain(case: Case, gain: float) -> Case:
    """A gain is a budget below zero. Outputs that have no budget must agree up to rounding."""
    latency, *others = case.rules
    if not case.benchmark.budgets.outputs:
        others.append(OutputsRule(outputs=OutputsBudget.model_construct(), limit="max_regression", value=0))
    patterns = tuple(_with_a_gain(pattern, gain) for pattern in case.patterns)
    return replace(case, rules=(replace(latency, value=-gain), *others), patterns=patterns)


def earlier_config(config: Config, own_tree: Tree, tree: Tree) -> str | None:
    """Finds this config in another commit: in the same place, in the other usual one, or under a name now gone."""
    folder = project_folder(config.path)
    usual = [] if folder is None else [folder + path for path in CONFIG_PATHS]
    if found := next((path for path in (config.path, *usual) if tree.find(path)), None):
        return found
    gone = configs_among((path for path in tree.tracked() if path not in own_tree.tracked()), tree)
    related = (old for old in gone if any(counterpart_name(name, config, old) for name in config.benchmarks))
    return next((old.path for old in related), None)


def configs_among(paths: Iterable[str], tree: Tree) -> Iterator[Config]:
    """Loads those of the files that are valid configs."""
    candidates = [path for path in paths if path.endswith((".yaml", ".yml"))]
    tree.prefetch(candidates)
    for path in candidates:
        if b"benchmarks" in (content := tree.read(path) or b"").replace(b"\0", b""):
            with suppress(PerfgateError):
                yield load_config(content, path, judges=False)
