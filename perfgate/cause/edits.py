"""Divides a change into edits, and applies any subset of them to the base."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from more_itertools import map_reduce

from perfgate.git.edited import EditedTree, NewFile, entries_of
from perfgate.git.lfs import POINTER
from perfgate.git.trees import EXECUTABLE, PLAIN, CommitTree, Entry, WorkingTree

HUNK_HEADER = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
DIFF_OPTIONS = ("--patch", "--unified=0", "--inter-hunk-context=0", "--histogram", "--ignore-cr-at-eol", "-M")
PIN = re.compile(rb"""\s*["']?([\w.-]+(\[.*\])?\s*([=<>~!]=|@)\s*[\w.].*|\S+\.whl)\s*""")
MAX_TEXT_BYTES = 5 << 20


@dataclass(frozen=True, eq=False)
class Edit:
    """The smallest part of a change that is tried apart from the rest."""

    kind: Literal["hunk", "file", "move", "package"]  # A move gives a file another name or mode.
    name: str  # The file's path at the head, if it has one there, or else at the base. Or the package's name.
    old_path: str = ""
    start: int = 0  # How many of the base's lines come before it.
    line: int = 0  # At the head: its first line, or for a removal the one before. 0 if it has no lines.
    removed: Sequence[bytes] = ()
    added: Sequence[bytes] = ()

    @property
    def end_line(self) -> int:
        return self.line + max(0, len(self.added) - 1)

    def covers(self, file: str | None, line: int | None) -> bool:
        return self.name == file and line is not None and self.line <= line <= self.end_line


class Change:
    """The working tree's differences from the base, with its uncommitted and untracked files."""

    def __init__(self, base: CommitTree, head: WorkingTree) -> None:
        self._base, self._head = base, head
        self._was = base.tracked()
        self._now = entries_of(head)
        self._untracked = self._now.keys() - head.tracked().keys()
        self.old_texts: dict[str, list[bytes]] = {}  # The base's lines of each text file that it edits.
        self.edits = list(self._find_edits())

    def tree_with(self, chosen: Collection[Edit]) -> EditedTree:
        """Makes a copy of the base with some edits applied."""
        files: dict[str, NewFile | None] = {}
        applied = (edit for edit in self.edits if edit in chosen and edit.kind != "package")
        for path, edits in map_reduce(applied, lambda edit: edit.name).items():
            kinds = {edit.kind for edit in edits}
            old = edits[0].old_path
            files.setdefault(old or path, None)
            if "file" not in kinds:
                content = b"".join(_patched(self.old_texts[old], [edit for edit in edits if edit.kind == "hunk"]))
                name, entry = (path, self._now[path]) if "move" in kinds else (old, self._was[old])
                files[name] = NewFile(Entry(entry.mode, hashlib.sha256(content).hexdigest()), content)
            elif path in self._now:
                files[path] = NewFile(self._now[path], self._head.root / path, path in self._untracked)
        return EditedTree(self._base, files)

    def _find_edits(self) -> Iterator[Edit]:
        changed = sorted(path for path in {*self._was, *self._now} if self._was.get(path) != self._now.get(path))
        self._base.prefetch(path for path in changed if path in self._was)
        renames = self._head.repository.renames("diff-index", self._base.commit) if self._was.keys() - self._now else []
        old_names = {new: old for old, new in renames}
        for path in (each for each in changed if each not in old_names.values()):
            old = old_names.get(path, path if path in self._was else "")
            was, now = self._base_lines(old), self._head_lines(path)
            self.old_texts |= {old: was} if was is not None else {}
            hunks = self._hunks(old, path, was, now) if was is not None and now is not None else None
            if hunks is None:
                yield Edit("file", path, old, 0, int(bool(now)), was or (), now or ())
                continue
            if old != path or self._was[old].mode != self._now[path].mode:
                yield Edit("move", path, old)
            yield from hunks

    def _base_lines(self, path: str) -> list[bytes] | None:
        if path not in self._was or self._was[path].mode not in (PLAIN, EXECUTABLE):
            return None
        repository, blob = self._base.repository, self._was[path].id
        is_small = int(repository.text("cat-file", "-s", blob)) <= MAX_TEXT_BYTES
        return _as_lines(repository.blob(blob, path)) if is_small else None

    def _head_lines(self, path: str) -> list[bytes] | None:
        is_a_file = path in self._now and self._now[path].mode in (PLAIN, EXECUTABLE)
        file = self._head.find(path) if is_a_file else None
        return _as_lines(file.read_bytes()) if file and file.stat().st_size <= MAX_TEXT_BYTES else None

    def _hunks(self, old: str, path: str, was: list[bytes], now: list[bytes]) -> list[Edit] | None:
        """Gives None for a file whose hunks do not make up its whole change, as when git filters it."""
        arguments = "diff-index", *DIFF_OPTIONS, self._base.commit, "--", old, path
        hunks = list[Edit]()
        for header in HUNK_HEADER.finditer(self._head.repository.output(*arguments, env={"GIT_DIFF_OPTS": ""})):
            first, gone, line, come = (int(each or 1) for each in header.groups())
            start, added = first - bool(gone), now[line - 1 : line - 1 + come] if come else []
            hunks += _one_pin_each(Edit("hunk", path, old, start, max(line, 1), was[start : start + gone], added))
        is_whole = [each.rstrip(b"\r\n") for each in _patched(was, hunks)] == [each.rstrip(b"\r\n") for each in now]
        return hunks if is_whole and (hunks or self._was[old].id == self._now[path].id) else None


def _patched(original: Sequence[bytes], hunks: Sequence[Edit]) -> list[bytes]:
    lines = list(original)
    for hunk in reversed(hunks):
        lines[hunk.start : hunk.start + len(hunk.removed)] = hunk.added
    # The line that was last may lack an end.
    return [each if each.endswith(b"\n") else each + b"\n" for each in lines[:-1]] + lines[-1:]


def _one_pin_each(hunk: Edit) -> list[Edit]:
    """Splits a hunk in which every line changes one package's version."""
    if len(hunk.removed) != len(hunk.added) or not all(map(PIN.fullmatch, (*hunk.removed, *hunk.added))):
        return [hunk]
    lines = enumerate(zip(hunk.removed, hunk.added, strict=True))
    return [
        Edit("hunk", hunk.name, hunk.old_path, hunk.start + n, hunk.line + n, [was], [now]) for n, (was, now) in lines
    ]


def _as_lines(content: bytes) -> list[bytes] | None:
    """Splits text as git does. Gives None for a binary file, and for a pointer to one."""
    return None if b"\0" in content or content.startswith(POINTER) else re.findall(rb"[^\n]*\n|[^\n]+", content)
