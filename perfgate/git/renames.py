"""Follows a path back through the commits that moved it."""

import posixpath

from perfgate.git.repository import Repository


class Renames:
    """The files that were moved on the first-parent line between a commit and the one that is checked out."""

    def __init__(self, repository: Repository, commit: str) -> None:
        options = ("--first-parent", "-m", "--find-renames", "--diff-filter=R", "--name-status", "-z", "--format=")
        plain = ("--no-show-signature", "--no-relative", "--no-follow")
        fields = repository.paths("-c", "log.diffMerges=separate", "log", *options, *plain, f"{commit}..HEAD", "--")
        self._newest_first = list(zip(fields[1::3], fields[2::3], strict=True))

    def earlier_names(self, path: str) -> list[str]:
        """Lists the names that a file or a folder has had, newest first."""
        names = [path]
        for old, new in self._newest_first:
            inside = new.removeprefix(names[-1]) if new.startswith(f"{names[-1]}/") else None
            if new == names[-1]:
                names.append(old)
            elif inside and old.endswith(inside) and posixpath.dirname(old):
                names.append(old.removesuffix(inside))
        return names[1:]
