"""A commit with some of its files replaced, added or removed."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from perfgate.git.repository import Repository
from perfgate.git.trees import EXECUTABLE, LINK, PLAIN, SUBMODULE, CommitTree, Entry, Tree


class NewFile(NamedTuple):
    entry: Entry
    content: bytes | Path  # Or the file to copy.
    is_untracked: bool = False


class EditedTree(CommitTree):
    """Writes the edited files at once, and the commit's others as they are asked for."""

    def __init__(self, original: CommitTree, files: Mapping[str, NewFile | None]) -> None:
        """None stands for a file that is removed."""
        super().__init__(original.repository, original.commit, original.scratch)
        self._original = original
        self._files = files
        self._write_edits()

    def _tracked(self) -> dict[str, Entry]:
        kept = {path: entry for path, entry in self._original.tracked().items() if path not in self._files}
        return kept | {path: file.entry for path, file in self._files.items() if file}

    def _check_out(self) -> None:
        super()._check_out()
        self._write_edits()
        # A build may ask git which files there are.
        files = self._files.items()
        paths = (path for path, file in files if not file or not (file.is_untracked or file.entry.mode == SUBMODULE))
        options = "--add", "--remove", "--replace", "-z", "--stdin"
        Repository(self.root).output("update-index", *options, stdin=b"".join(os.fsencode(f"{p}\0") for p in paths))

    def _write_edits(self) -> None:
        for path, file in sorted(self._files.items(), key=lambda item: item[1] is not None):
            folders = [self.root / each for each in Path(path).parents[:-1]]
            # A file may be in a folder's place, and a link there would lead out of the tree.
            for each in (*reversed(folders), target := self.root / path):
                if each.is_symlink() or each.is_file():
                    each.unlink()
            if file is None:
                with suppress(OSError):  # git has no empty folders, and Python would import one.
                    for folder in folders:
                        folder.rmdir()
            elif file.entry.mode != SUBMODULE:
                shutil.rmtree(target, ignore_errors=True)
                target.parent.mkdir(parents=True, exist_ok=True)
                _write(file, target)


def entries_of(head: Tree) -> dict[str, Entry]:
    """Gives the working tree's entries, with one for each file that is not yet added to git."""
    tracked = head.tracked()
    # git lists a repository inside this one as a folder.
    untracked = (path for path in head.listed() if path not in tracked and not path.endswith("/"))
    return tracked | {path: _entry_of(head.root / path) for path in untracked}


def with_files_of(head: Tree, base: CommitTree, paths: Iterable[str]) -> EditedTree:
    """Makes a copy of the base in which some files are as in the working tree."""
    now = entries_of(head)
    files: dict[str, NewFile | None] = dict.fromkeys(paths)
    for path in files.keys() & now.keys():
        if file := head.root / path if now[path].mode in (LINK, SUBMODULE) else head.find(path):
            files[path] = NewFile(now[path], file, path not in head.tracked())
    return EditedTree(base, files)


def _entry_of(untracked: Path) -> Entry:
    mode = LINK if untracked.is_symlink() else EXECUTABLE if os.access(untracked, os.X_OK) else PLAIN
    return Entry(mode, hashlib.sha256(os.fsencode(untracked)).hexdigest())


def _write(file: NewFile, target: Path) -> None:
    if file.entry.mode == LINK and isinstance(file.content, Path):
        target.symlink_to(file.content.readlink())
        return
    if isinstance(file.content, Path):
        shutil.copyfile(file.content, target)
    else:
        target.write_bytes(file.content)
    target.chmod(0o755 if file.entry.mode == EXECUTABLE else 0o644)
    if file.is_untracked:  # An earlier build may have left it, and `make` must not take it to be up to date.
        os.utime(target, (1e9, 1e9))
