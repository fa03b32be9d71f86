"""The commits on the first-parent line of a range, with the paths that each changes."""

import os
from dataclasses import dataclass

from perfgate.errors import PerfgateError
from perfgate.git.repository import Repository

DEEPEN = "In a shallow clone, run `git fetch --unshallow`, or check out with `fetch-depth: 0`"


@dataclass(frozen=True)
class Commit:
    """A commit, with the paths that it changes."""

    id: str
    date: str  # When it was committed, in ISO 8601.
    subject: str
    changed: tuple[str, ...]  # Against its first parent.


def line_of(repository: Repository, range_: str) -> list[Commit]:
    """Lists a range's commits, oldest first. `A..B` includes A, `A..` ends at HEAD, and one ref is all its history."""
    start, dots, end = range_.partition("..")
    if end.startswith(".") or (dots and not start):
        raise PerfgateError(f"'{range_}' is not a range. Write OLD..NEW, as in v1.0..main or main~50..main")
    if dots:
        return line_between(repository, start, end or "HEAD")
    if repository.is_shallow():
        raise PerfgateError(f"this clone has only part of the history of '{start}'. {DEEPEN}")
    return _listed(repository, _resolved(repository, start))


def line_between(repository: Repository, old_ref: str, new_ref: str) -> list[Commit]:
    old, new = _resolved(repository, old_ref), _resolved(repository, new_ref)
    if repository.maybe("merge-base", "--is-ancestor", old, new) is None:
        fix = DEEPEN if repository.is_shallow() else "Give the older commit first"
        raise PerfgateError(f"'{old_ref}' is not an ancestor of '{new_ref}'. {fix}")
    descendants = set(repository.text("rev-list", "--ancestry-path", f"{old}..{new}").split())
    later = [commit for commit in _listed(repository, f"{old}..{new}") if commit.id in descendants]
    if later and repository.parents(later[0].id)[0] != old:  # The start lies on a branch that was merged.
        changed = repository.paths("diff-tree", "-r", "-z", "--name-only", "--no-renames", old, later[0].id)
        later[0] = Commit(later[0].id, later[0].date, later[0].subject, tuple(changed))
    return [*_listed(repository, "-1", old), *later]


def _resolved(repository: Repository, ref: str) -> str:
    if (commit := repository.commit(ref) or repository.commit(f"refs/remotes/{repository.remote}/{ref}")) is None:
        fix = DEEPEN if repository.is_shallow() else "Give a branch, a tag or a commit"
        raise PerfgateError(f"there is no commit '{ref}' here. {fix}")
    return commit


def _listed(repository: Repository, *revisions: str) -> list[Commit]:
    """Runs and parses `git log`. No path is empty, so an empty field marks the start of a commit."""
    plain = ("--no-renames", "--no-show-signature", "--no-relative", "--ignore-submodules=none", "--encoding=UTF-8")
    options = ("--first-parent", "-m", "--reverse", "-z", "--name-only", "--format=%x00%H %cI %s", *plain)
    log, commits = ("-c", "log.diffMerges=separate", "log"), []
    listing = os.fsdecode(repository.output(*log, *options, *revisions, "--"))
    for entry in f"\0{listing}".split("\0\0")[1:]:
        heading, _, paths = entry.strip("\0").partition("\0")
        commit, date, subject = f"{heading} ".split(" ", 2)
        changed = tuple(filter(None, paths.removeprefix("\n").split("\0")))
        commits.append(Commit(commit, date, subject.strip(), changed))
    return commits
