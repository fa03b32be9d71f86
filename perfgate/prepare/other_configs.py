"""Finds configs other than the one in use: its earlier self in another commit, and its neighbours."""

from contextlib import suppress

from perfgate.baselines.store import Baseline, path_of
from perfgate.config.load import Config
from perfgate.config.loosened import counterpart_name
from perfgate.config.places import CONFIG_PATHS, project_folder
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.prepare.project import Project, configs_among
from perfgate.prepare.recipe import recipe


def earlier_path(config: Config, own_tree: Tree, tree: Tree) -> str | None:
    """Where another commit has this config: in the same place, in the other usual one, or under a name now gone."""
    folder = project_folder(config.path)
    usual = [] if folder is None else [folder + path for path in CONFIG_PATHS]
    if found := next((path for path in (config.path, *usual) if tree.find(path)), None):
        return found
    gone = configs_among((path for path in tree.tracked() if path not in own_tree.tracked()), tree)
    return next(
        (old.path for old in gone if any(counterpart_name(name, config, old) for name in config.benchmarks)), None
    )


def config_that_has(name: str, config: Config, tree: Tree) -> str | None:
    """Another config with a benchmark of this name that runs the same thing."""
    own = config.benchmarks[name]
    for other in configs_among(tree.tracked(), tree):
        theirs = other.benchmarks.get(name)
        if theirs and theirs.subject == own.subject:
            return other.path
    return None


def other_owner(project: Project, name: str, baseline: Baseline) -> str | None:
    """The config that a benchmark's baseline file belongs to, if it is another, for another benchmark of that name."""
    config, tree = project.config, project.tree
    if baseline.config == config.path or (baseline.config is None and baseline.recipe == project.recipe_of(name)):
        return None
    own = config.benchmarks[name]
    for other in configs_among([baseline.config] if baseline.config else tree.listed(), tree):
        theirs = other.benchmarks.get(name)
        if theirs and other.path != config.path and path_of(other, name) == path_of(config, name):
            with suppress(PerfgateError):
                if theirs.traces == own.traces and recipe(theirs, tree, project.baseline_folders) == project.recipe_of(
                    name
                ):
                    continue
            return other.path
    return None
