"""Follows a path through the commits that moved it."""

import posixpath
from functools import cached_property

from perfgate.git.repository import Repository

FIRST_PARENTS = ("-c", "log.diffMerges=separate", "log", "--first-parent", "-m", "--no-show-signature", "--no-follow")
ONLY_RENAMES = ("--find-renames", "--diff-filter=R", "--name-status", "--no-relative", "-z")


class Renames:
    """The moves on the way from the working tree to a commit, which may also be ahead of it or on another branch."""

    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository, self._commit = repository, commit

    def other_names(self, path: str) -> list[str]:
        """Lists the names that a file or a folder takes on the way."""
        names = [path]
        for here, there in self._moves:
            inside = here.removeprefix(names[-1]) if here.startswith(f"{names[-1]}/") else None
            if here == names[-1]:
                names.append(there)
            elif inside and there.endswith(inside) and posixpath.dirname(there):
                names.append(there.removesuffix(inside))
        return names[1:]

    def is_reused(self, path: str) -> bool:
        """Whether a name was given to a new file since the commit."""
        added = ("--no-renames", "--diff-filter=A", "--format=%H", "--name-only", f"{self._commit}..HEAD")
        return bool(self._repository.output(*FIRST_PARENTS, *added, "--", path))

    @cached_property
    def _moves(self) -> list[tuple[str, str]]:
        def listed(*command: str) -> list[tuple[str, str]]:
            fields = self._repository.paths(*command, *ONLY_RENAMES, "--")
            return list(zip(fields[1::3], fields[2::3], strict=True))

        back = listed("diff", "--cached") + listed(*FIRST_PARENTS, "--format=", f"{self._commit}..HEAD")
        forward = listed(*FIRST_PARENTS, "--format=", "--reverse", f"HEAD..{self._commit}")
        return [(new, old) for old, new in back] + forward
