"""Checks that the working tree's submodules are at the head's commits."""

from perfgate.errors import PerfgateError
from perfgate.git.repository import Repository
from perfgate.git.trees import Tree


def refuse_stale_submodules(head: Tree, base: Tree) -> None:
    """Raises if a submodule that the change moves is still at the base's commit, as after switching branches."""
    for path in head.submodules if (head.root / ".gitmodules").exists() else ():
        before = base.tracked().get(path) if (head.root / path / ".git").exists() else None
        if before and before != head.tracked()[path] and Repository(head.root / path).commit("HEAD") == before.id:
            problem = f"this change moves the submodule {path}, but it is still checked out at the base's commit"
            raise PerfgateError(f"{problem}. Run `git submodule update`")
