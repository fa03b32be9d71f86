"""Git LFS pointers, and their content."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from perfgate.errors import PerfgateError, first_line
from perfgate.git.repository import FetchError, Repository

POINTER = b"version https://git-lfs.github.com/spec/"
POINTER_BYTES = 1024
NO_HOOKS = ("-c", f"core.hooksPath={os.devnull}")  # git-lfs would install its own in the user's repository.
LONGEST_LIST = 20_000  # Characters in one argument.


def is_pointer(path: Path) -> bool:
    return path.is_file() and path.stat().st_size < POINTER_BYTES and path.read_bytes().startswith(POINTER)


def download_together(repository: Repository, commit: str, paths: Collection[str]) -> None:
    """Downloads files in one batch, to save requests. `smudge` still fetches, or reports, whatever this misses."""
    listed = "".join(f"/{path}," for path in paths if not re.search(r"[,*?\[\\]", path))
    wanted = listed[:LONGEST_LIST].rpartition(",")[0]
    # In a partial clone, `lfs fetch` would first fetch every file of the commit, one at a time.
    if wanted and repository.remote and not repository.is_partial:
        with suppress(PerfgateError):
            repository.output(*NO_HOOKS, "lfs", "fetch", f"--include={wanted}", "--", repository.remote, commit)


def smudge(owner: Repository, path: str, pointer: bytes, target: Path, insist: bool) -> None:
    """Writes a pointer's content to `target`. Unless it insists, it obeys `lfs.fetchinclude` and `lfs.fetchexclude`."""
    unfiltered = ("-c", "lfs.fetchinclude=", "-c", "lfs.fetchexclude=") if insist else ()
    command = *NO_HOOKS, *unfiltered, "lfs", "smudge", "--", path
    try:
        owner.output(*command, stdin=pointer, env={"GIT_LFS_SKIP_SMUDGE": "0"}, to=target)
        if insist and is_pointer(target):
            raise PerfgateError("git lfs skipped it")
    except PerfgateError as error:
        target.write_bytes(pointer)
        fix = f"Install git-lfs, and make sure that the object was pushed ({first_line(error)})"
        raise FetchError(f"{path} is a Git LFS pointer whose content could not be fetched. {fix}") from error
