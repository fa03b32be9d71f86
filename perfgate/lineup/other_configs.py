"""Finds configs other than the one in use: its earlier self in another commit, and its neighbours."""

from contextlib import suppress

from perfgate.baselines.store import Baseline, path_of
from perfgate.config.load import Config
from perfgate.config.loosened import counterpart_name
from perfgate.config.places import CONFIG_PATHS, project_folder
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.kinds import kind_of
from perfgate.kinds.recipe import recipe
from perfgate.project import Project, configs_among


def earlier_path(config: Config, own_tree: Tree, tree: Tree) -> str | None:
    """Finds this config in another commit: in the same place, in the other usual one, or under a name now gone."""
    folder = project_folder(config.path)
    usual = [] if folder is None else [folder + path for path in CONFIG_PATHS]
    if found := next((path for path in (config.path, *usual) if tree.find(path)), None):
        return found
    gone = configs_among((path for path in tree.tracked() if path not in own_tree.tracked()), tree)
    related = (old for old in gone if any(counterpart_name(name, config, old) for name in config.benchmarks))
    return next((old.path for old in related), None)


def other_owner(project: Project, name: str, baseline: Baseline) -> str | None:
    """Names the config that owns a baseline file, if it is another one with a different benchmark of that name."""
    config, tree = project.config, project.tree
    if baseline.config == config.path or (baseline.config is None and baseline.recipe == project.recipe_of(name)):
        return None
    own = config.benchmarks[name]
    for other in configs_among([baseline.config] if baseline.config else tree.listed(), tree):
        theirs = other.benchmarks.get(name)
        if theirs and other.path != config.path and path_of(other, name) == path_of(config, name):
            with suppress(PerfgateError):
                # A recipe covers what is run, but not which traces are read.
                is_alike = theirs.subject == own.subject or (kind_of(theirs).can_run and kind_of(own).can_run)
                if is_alike and recipe(theirs, tree, project.baseline_folders) == project.recipe_of(name):
                    continue
            return other.path
    return None
