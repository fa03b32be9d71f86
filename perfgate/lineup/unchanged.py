"""Decides whether a change leaves a whole suite as it was."""

import posixpath
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase

from perfgate.config.case import Case
from perfgate.config.changes import setting_changes
from perfgate.kinds.dependencies import Dependencies, as_globs, identity_of
from perfgate.lineup.version import PROSE, Version
from perfgate.normalize.sample import Role
from perfgate.run.side import Side
from perfgate.run.usage import Usage
from perfgate.system.job_python import lies_in_an_environment

DOCUMENT = re.compile(r"\.github/.*|(.*/)?\.gitignore|docs?/.*\.(png|jpg|svg|css|html|txt)")


def is_unchanged(base: Version, suite: Case, sides: Mapping[Role, Side], used: Mapping[Role, Usage]) -> bool:
    """Whether only documents changed, or only files outside its `sources`, and its probes used none of them."""
    project = base.project
    benchmark = suite.benchmark
    has_other_packages = len({identity_of(side, "") for side in sides.values()}) > 1
    has_other_packages |= bool(Dependencies.of(sides[Role.BASE]).unmet_pins)
    has_other_settings = any(setting_changes(suite, base.own_case(suite)))
    if not benchmark.row.is_suite or project.options.always_measure or has_other_packages or has_other_settings:
        return False
    changed = project.tree.changed_since(base.tree) - {project.config.path}
    changed = {path for path in changed if posixpath.dirname(path) not in project.baseline_folders()}
    if benchmark.sources:
        records = list(map(Dependencies.of, sides.values()))
        globs = as_globs(benchmark.sources)
        may_matter = records[0].sources != records[1].sources
        may_matter |= any(fnmatchcase(path, pattern) for path in changed for pattern in globs)
    else:
        # A build may turn any file into any other, and another program may read any.
        may_matter = bool(changed and (benchmark.build or any(usage.started for usage in used.values())))
        may_matter |= not all(PROSE.fullmatch(path) or DOCUMENT.fullmatch(path) for path in changed)
    read = {path for role, side in sides.items() for path in used[role].inside(side.root)}
    return not may_matter and not any(_differs(path, base, changed) for path in read)


def _differs(path: str, base: Version, changed: set[str]) -> bool:
    """Whether a file, or the list of a folder's files, differs between the base and the working tree."""
    trees = base.tree, base.project.tree
    if path in trees[1].tracked() and (trees[1].root / path).is_file():
        return path in changed
    if (trees[1].root / path).is_dir():
        inside = (other for other in changed if posixpath.dirname(other) == path)
        return any(not all(tree.find(other) for tree in trees) for other in inside)
    if "__pycache__" in path or lies_in_an_environment(trees[1].root / path, trees[1].root):
        return False
    return trees[0].read(path) != trees[1].read(path)  # As in a submodule, of which git has only the commit.
