"""Checks that the working tree's submodules are at the head's commits."""

from perfgate.errors import PerfgateError
from perfgate.git.repository import Repository
from perfgate.git.trees import SUBMODULE, Tree


def refuse_stale_submodules(head: Tree, base: Tree) -> None:
    """Raises if a submodule that the change moves is still at the base's commit, as after switching branches."""
    for path, entry in head.tracked().items() if (head.root / ".gitmodules").exists() else ():
        before = base.tracked().get(path) if entry.mode == SUBMODULE and (head.root / path / ".git").exists() else None
        if before and before != entry and Repository(head.root / path).commit("HEAD") == before.id:
            raise PerfgateError(
                f"this change moves the submodule {path}, but it is still checked out at the base's commit. "
                "Run `git submodule update`"
            )
