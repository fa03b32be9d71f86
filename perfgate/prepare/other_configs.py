"""Finds configs other than the one in use: its earlier self in another commit, and its neighbours."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from perfgate.baselines.store import Baseline, path_of
from perfgate.config.load import Config, load_config
from perfgate.config.loosened import counterpart_name
from perfgate.config.places import CONFIG_PATHS, project_folder
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.prepare.project import Project
from perfgate.prepare.recipe import recipe


def earlier_path(config: Config, own_tree: Tree, tree: Tree) -> str | None:
    """Where another commit has this config: in the same place, in the other usual one, or under a name now gone."""
    folder = project_folder(config.path)
    usual = [] if folder is None else [folder + path for path in CONFIG_PATHS]
    if found := next((path for path in (config.path, *usual) if tree.find(path)), None):
        return found
    gone = _configs_among((path for path in tree.tracked() if path not in own_tree.tracked()), tree)
    return next(
        (old.path for old in gone if any(counterpart_name(name, config, old) for name in config.benchmarks)), None
    )


def other_owner(project: Project, name: str, baseline: Baseline) -> str | None:
    """The config that a benchmark's baseline file belongs to, if it is another, for another benchmark of that name."""
    config, tree = project.config, project.tree
    if baseline.config == config.path or (baseline.config is None and baseline.recipe == project.recipe_of(name)):
        return None
    own = config.benchmarks[name]
    for other in _configs_among([baseline.config] if baseline.config else tree.listed(), tree):
        theirs = other.benchmarks.get(name)
        if theirs and other.path != config.path and path_of(other, name) == path_of(config, name):
            with suppress(PerfgateError):
                if theirs.traces == own.traces and recipe(theirs, tree, other.baselines) == project.recipe_of(name):
                    continue
            return other.path
    return None


def _configs_among(paths: Iterable[str], tree: Tree) -> Iterator[Config]:
    for path in paths:
        if path.endswith((".yaml", ".yml")) and b"benchmarks" in (content := tree.read(path) or b"").replace(
            b"\0", b""
        ):
            with suppress(PerfgateError):
                yield load_config(content, path, judges=False)
