"""Decides how far a change can reach into a benchmark, from the files that its probes used."""

import posixpath
import re
from collections.abc import Mapping
from enum import Enum
from fnmatch import fnmatchcase

from perfgate.config.case import Case
from perfgate.config.changes import setting_changes
from perfgate.kinds.installation import Installation, as_globs, identity_of
from perfgate.lineup.version import PROSE, Version
from perfgate.normalize.sample import Role
from perfgate.run.side import Side
from perfgate.run.usage import Usage
from perfgate.system.job_python import lies_in_an_environment

DOCUMENT = re.compile(r"\.github/.*|(.*/)?\.gitignore|docs?/.*\.(png|jpg|svg|css|html|txt)")


class Reach(Enum):
    NOTHING = "only documents changed, or files outside its `sources`, and it used none of them"
    CODE = "it can affect only a case that runs changed Python code"
    EVERYTHING = "it may affect any case"


def reach_of(base: Version, case: Case, sides: Mapping[Role, Side], used: Mapping[Role, Usage]) -> Reach:
    project = base.project
    benchmark = case.benchmark
    was, now = (Installation.of(sides[role]) for role in (Role.BASE, Role.HEAD))
    has_other_packages = was.packages_id != now.packages_id or was.unmet_pins or was.versions != now.versions
    if project.options.always_measure or has_other_packages or setting_changes(case, base.own_case(case)):
        return Reach.EVERYTHING
    changed = _changed_files(base)
    read = {path for role, side in sides.items() for path in used[role].inside(side.root)}
    differing = {path for path in read if _differs(path, base, changed)}
    starts_programs = any(usage.started for usage in used.values())
    if benchmark.row.is_suite and not differing and not _may_matter(case, sides, changed, starts_programs):
        return Reach.NOTHING
    # Any import lists a folder, and what a build or an installer writes differs even if its sources do not.
    files = [path for path in differing if not ((project.tree.root / path).is_dir() or project.tree.is_ignored(path))]
    if any(not (benchmark.row.is_suite and path.endswith(".py")) for path in files) or case.load:
        return Reach.EVERYTHING
    if not benchmark.row.is_suite and (starts_programs or benchmark.sources):
        return Reach.EVERYTHING
    return Reach.EVERYTHING if benchmark.build and _is_built_from(changed, sides, used) else Reach.CODE


def _changed_files(base: Version) -> set[str]:
    project = base.project
    changed = project.tree.changed_since(base.tree) - {project.config.path}
    return {path for path in changed if posixpath.dirname(path) not in project.baseline_folders()}


def changed_code(base: Version) -> set[str]:
    return {path for path in _changed_files(base) if not _is_a_document(path)}


def reads_ignored_files(sides: Mapping[Role, Side], used: Mapping[Role, Usage]) -> bool:
    """Whether the head read a file that git ignores and that the base lacks."""
    head = Installation.of(sides[Role.HEAD]).tree
    base = Installation.of(sides.get(Role.BASE, sides[Role.HEAD])).tree
    ignored = (head.root / path for path in used[Role.HEAD].inside(head.root) if head.is_ignored(path))
    files = (file for file in ignored if file.is_file() and not lies_in_an_environment(file, head.root))
    return any(not (base.root / file.relative_to(head.root)).exists() for file in files)


def _is_a_document(path: str) -> bool:
    return bool(PROSE.fullmatch(path) or DOCUMENT.fullmatch(path))


def _may_matter(suite: Case, sides: Mapping[Role, Side], changed: set[str], starts_programs: bool) -> bool:
    """Whether a file that a suite's probes did not use may still change its speed."""
    if len({identity_of(side, "") for side in sides.values()}) > 1:
        return True
    if suite.benchmark.sources:
        records = list(map(Installation.of, sides.values()))
        globs = as_globs(suite.benchmark.sources)
        is_covered = any(fnmatchcase(path, pattern) for path in changed for pattern in globs)
        return is_covered or records[0].sources != records[1].sources
    # A build may turn any file into any other, and another program may read any.
    return bool(changed and (suite.benchmark.build or starts_programs)) or not all(map(_is_a_document, changed))


def _is_built_from(changed: set[str], sides: Mapping[Role, Side], used: Mapping[Role, Usage]) -> bool:
    """Whether a build may have made something else of the changed files than copies."""
    head = Installation.of(sides[Role.HEAD])
    named = map(posixpath.normpath, (head.inputs.benchmark.build or "").split())
    of_the_build = {"setup.py", *named, *Usage.of_logs([head.built_in.usage_log]).inside(head.tree.root)}
    modules = used[Role.HEAD].modules
    compiled = tuple(f"/{name.replace('.', '/')}.py" for name, file in modules.items() if not file.endswith(".py"))
    code = (path for path in changed if not _is_a_document(path))
    return any(not path.endswith(".py") or path in of_the_build or f"/{path}".endswith(compiled) for path in code)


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
