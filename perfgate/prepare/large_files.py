"""Decides which Git LFS files a build, a command or a Python benchmark gets. The rest stay pointers."""

import posixpath
import re
from contextlib import suppress
from functools import cache
from pathlib import Path

from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.lfs import download_together, is_pointer, pointers_in
from perfgate.git.trees import CommitTree, Tree
from perfgate.options import Progress
from perfgate.prepare.recipe import source_paths
from perfgate.text import and_more
from perfgate.units import plural


class LargeFiles:
    def __init__(self, working_tree: Tree, progress: Progress) -> None:
        self._head, self._progress = working_tree, progress
        self._at_first = cache(lambda tree: pointers_in(tree.whole()))
        self._exhausted: set[Tree] = set()
        self.base: Tree | None = None  # What the head is compared with. None if many commits are.

    def fetch_for(self, benchmark: Benchmark, tree: Tree) -> None:
        """Those in `sources` or on the command line. Another commit also gets those that the user has fetched."""
        if not (pointers := self._left_in(tree)):
            return
        words = re.split(r"""[\s"'=;|&<>()]+""", " ".join([benchmark.build or "", *benchmark.command]))
        named = {posixpath.normpath(word) for word in words if word} - {"."}
        sources = set(source_paths(benchmark.sources, tree, must_match=False))
        self._fill(
            tree, [p for p in pointers if p in sources or not named.isdisjoint([p, *map(str, Path(p).parents)])], True
        )
        if not benchmark.sources:  # Then any file that changed may be the change.
            self._fill(tree, [path for path in self._left_in(tree) if self._differs(path)], False)
        if tree is not self._head:
            lacking = set(self._at_first(self._head))
            wanted = [
                p for p in self._left_in(tree) if p not in lacking and ((self._head.root / p).is_file() or not lacking)
            ]
            self._fill(tree, wanted, False)

    def fetch_wheels(self, tree: Tree) -> None:
        self._fill(tree, [path for path in self._left_in(tree) if path.endswith(".whl")], True)

    def hint(self, benchmark: Benchmark) -> str:
        """For the error of a program that may have read a pointer."""
        left = [] if benchmark.model or benchmark.traces else self._left_in(self._head)
        mend = "List the Git LFS files that it reads under `sources`, so that they are fetched"
        return f"\nThis checkout has only a pointer for {and_more(left)}. {mend}" if left else ""

    def _differs(self, path: str) -> bool:
        """A file in a submodule goes by the submodule's commit."""
        if self.base is None:
            return True
        names = [path, *map(str, Path(path).parents)]
        return any(self.base.tracked().get(name) != self._head.tracked().get(name) for name in names)

    def fetch_the_rest(self, tree: Tree) -> bool:
        """Whether that brought in anything. It is tried once for each tree."""
        if tree in self._exhausted:
            return False
        self._exhausted.add(tree)
        return self._fill(tree, self._left_in(tree), False)

    def _left_in(self, tree: Tree) -> list[str]:
        return [path for path in self._at_first(tree) if (tree.root / path).is_file() and is_pointer(tree.root / path)]

    def _fill(self, tree: Tree, paths: list[str], insist: bool) -> bool:
        if paths and insist:
            self._progress.step(f"fetching {plural(len(paths), 'file')} from Git LFS")
        if len(paths) > 1:
            download_together(tree.repository, tree.commit if isinstance(tree, CommitTree) else "HEAD", paths)
        filled = False
        for path in paths:
            with suppress(*(() if insist else (PerfgateError,))):  # It may well not be needed.
                filled |= tree.fill_pointer(path, insist)
        return filled
