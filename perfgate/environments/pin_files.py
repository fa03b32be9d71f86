"""Finds the files that may decide a package's version, without reading them."""

import posixpath
import re

from perfgate.git.trees import Tree

USUAL_PLACES = re.compile(
    r"(requirements/[^/]+|[^/]*(requirements|constraints)[^/]*)\.(txt|in)|requirements[^/]*\.lock|Pipfile(\.lock)?"
    r"|pyproject\.toml|setup\.(cfg|py)|(uv|poetry|pdm|pixi)\.lock|pylock(\.[^/]+)?\.toml|pixi\.toml"
    r"|(environment|conda)[^/]*\.ya?ml|[^/]*conda-lock\.ya?ml|conda-[^/]*\.lock"
)
INCLUDED_SUFFIXES = (".txt", ".in", ".whl")


def wheels_in(tree: Tree) -> dict[str, str]:
    """Gives the id of each committed wheel's content, by its path."""
    return {path: entry.id for path, entry in tree.tracked().items() if path.endswith(".whl")}


def may_move_a_pin(base: Tree, head: Tree, named: list[str]) -> bool:
    """Whether two trees differ in any such file."""
    return any(
        path in named or path.endswith(INCLUDED_SUFFIXES) or USUAL_PLACES.fullmatch(posixpath.basename(path))
        for path in head.changed_since(base)
    )
