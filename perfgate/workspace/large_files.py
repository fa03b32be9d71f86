"""Decides which Git LFS files a build, a command or a Python benchmark gets. The rest stay pointers."""

import posixpath
import re
from functools import cache
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.git.lfs import download_together, is_pointer
from perfgate.git.repository import FetchError
from perfgate.git.trees import CommitTree, Tree
from perfgate.options import Progress
from perfgate.text import and_more
from perfgate.units import plural
from perfgate.workspace.hashes import source_paths
from perfgate.workspace.inputs import Inputs


class LargeFiles:
    """Replaces Git LFS pointers in the sides' trees by their content. A fetch that fails raises FetchError."""

    def __init__(self, head: Tree, base: Tree | None, progress: Progress) -> None:
        """`base` is what the head is compared with, or None if many commits are."""
        self._head, self._base, self._progress = head, base, progress
        self._at_first = cache(lambda tree: tree.pointers())
        self._exhausted: set[Tree] = set()

    def fetch_for(self, inputs: Inputs, tree: Tree) -> None:
        """Fetches those in `sources` or on a command line. Another commit also gets those that the user has fetched."""
        if not (pointers := self._left_in(tree)):
            return
        benchmark = inputs.benchmark
        commands = " ".join([benchmark.build or "", benchmark.deploy or "", *inputs.arguments])
        named = set(map(posixpath.normpath, re.findall(r"""[^\s"'=;|&<>()]+""", commands)))
        inside = tuple(f"{name}/" for name in named)
        sources = set(source_paths(benchmark.sources, tree, must_match=False))
        self._fill(tree, [path for path in pointers if path in sources or f"{path}/".startswith(inside)], True)
        if not benchmark.sources:  # Then any file that changed may be the change.
            self._fill(tree, [path for path in self._left_in(tree) if self._differs(path)], False)
        if tree is not self._head:
            lacking = set(self._at_first(self._head))
            fetched = (path for path in self._left_in(tree) if path not in lacking)
            self._fill(tree, [path for path in fetched if not lacking or (self._head.root / path).is_file()], False)

    def fetch_wheels(self, tree: Tree) -> None:
        self._fill(tree, [path for path in self._left_in(tree) if path.endswith(".whl")], True)

    def hint(self) -> str:
        """Gives advice to append to the error of a program that may have read a pointer."""
        left = self._left_in(self._head)
        fix = "List the Git LFS files that it reads under `sources`, so that they are fetched"
        return f"\nThis checkout has only a pointer for {and_more(left)}. {fix}" if left else ""

    def _differs(self, path: str) -> bool:
        """Whether the change edits a file, or moves the submodule that holds it."""
        names = [path, *map(str, Path(path).parents)]
        return not self._base or any(self._base.tracked().get(each) != self._head.tracked().get(each) for each in names)

    def fetch_the_rest(self, tree: Tree, failure: PerfgateError) -> bool:
        """Fetches every file that is left after a build's `failure`, once a tree. Says whether there were any."""
        if tree in self._exhausted:
            return False
        try:
            came = self._fill(tree, self._left_in(tree), False)
        except FetchError as error:
            raise FetchError(f"{failure}\nIt may have needed a file from Git LFS: {error}") from error
        self._exhausted.add(tree)
        return came

    def _left_in(self, tree: Tree) -> list[str]:
        return [path for path in self._at_first(tree) if is_pointer(tree.root / path)]

    def _fill(self, tree: Tree, paths: list[str], insist: bool) -> bool:
        """Fetches files, and says whether any came. Unless it insists, the user's LFS filters may leave some out."""
        if paths and insist:
            self._progress.step(f"fetching {plural(len(paths), 'file')} from Git LFS")
        if len(paths) > 1:
            download_together(tree.repository, tree.commit if isinstance(tree, CommitTree) else "HEAD", paths)
        return any([tree.fill_pointer(path, insist) for path in paths])  # noqa: C419
