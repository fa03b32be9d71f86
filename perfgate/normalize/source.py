"""Finds the line of a repository that a node's stack leads to."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from perfgate.normalize.layers import shared_start
from perfgate.traces.origin import Frame, Origin

INSTALLED = re.compile(r".*/(?:site|dist)-packages/")


class Place(NamedTuple):
    """Each part is None where it is not known."""

    module: str | None = None
    file: str | None = None
    line: int | None = None


class Where(Struct, frozen=True):
    """The time that ops spent for one line of source in one module, or in a family of repeated layers."""

    module: str | None
    file: str | None
    line: int | None  # At the head.
    base_us: float | None  # None if nothing was compared.
    head_us: float


class Source:
    """One side's files. Paths start at the repository's root."""

    def __init__(self, read: Callable[[str], bytes | None], listed: Callable[[], Iterable[str]] = tuple) -> None:
        self._read, self._listed = read, listed
        self.lines = cache(self._lines)
        self.place_of = cache(self._place_of)
        self._find = cache(self._find_frame)

    @classmethod
    def around(cls, path: Path) -> "Source":
        """For a file that is named on the command line: its checkout, or else the working directory."""
        root = next((each for each in path.resolve().parents if (each / ".git").exists()), Path.cwd())
        return cls.in_folder(root)

    @classmethod
    def in_folder(cls, root: Path) -> "Source":
        return cls(lambda name: (root / name).read_bytes() if (root / name).is_file() else None)

    def _lines(self, path: str) -> list[str]:
        """Without their indentation. Empty if there is no such file."""
        try:
            content = self._read(path) if path.endswith(".py") else None
        except (OSError, ValueError):  # A stack may hold a path that this system cannot.
            return []
        return [line.decode("utf-8-sig", "replace").strip() for line in (content or b"").splitlines()]

    def _place_of(self, origin: Origin) -> Place:
        """The innermost frame that is the repository's. It has no line if that line has since been changed."""
        found = [each for each in map(self._find, reversed(origin.frames)) if each]
        roots = {each.root for each in found if each.line}
        own = next((each for each in found if each.root in roots or not roots), None)
        return Place(origin.module, own.file, own.line) if own else Place(origin.module)

    def _find_frame(self, frame: Frame) -> "_Found | None":
        path = frame.path.replace("\\", "/")
        parts = tuple(part for part in INSTALLED.sub("", path).split("/") if part not in ("", ".", ".."))
        is_installed = INSTALLED.match(path) is not None
        endings = [] if is_installed else [each for each in _endings(parts) if self.lines(each)]
        # The model may have been exported from a copy of one folder, or from the package as it is installed.
        alike = sorted(self._by_name.get(parts[-1], ()) if parts else (), key=lambda each: -_shared_parts(each, parts))
        for file in [
            *endings,
            *(each for each in alike if not is_installed or _shared_parts(each, parts) == len(parts)),
        ]:
            if line := self._line_of(frame, file):
                return _Found(file, line, path.removesuffix(file))
        return _Found(endings[0], None, path.removesuffix(endings[0])) if endings else None

    def _line_of(self, frame: Frame, file: str) -> int | None:
        """Lines may have been added above it since the model was exported."""
        lines = self.lines(file)
        if not frame.text:
            return frame.line if frame.text is None and 0 < frame.line <= len(lines) else None
        is_start = frame.text.startswith("def ")  # PyTorch's profiler knows only the function.
        same = [
            n for n, text in enumerate(lines, 1) if text == frame.text or (is_start and text.startswith(frame.text))
        ]
        return min(same, key=lambda number: abs(number - frame.line), default=None)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self._listed():
            found.setdefault(path.rpartition("/")[2], []).append(path)
        return found


class _Found(NamedTuple):
    file: str
    line: int | None
    root: str  # Where the repository lay when the stack was taken.


NO_SOURCE = Source(lambda _: None)


def _endings(parts: tuple[str, ...]) -> Iterator[str]:
    return ("/".join(parts[start:]) for start in range(len(parts)) if ":" not in parts[start])


def _shared_parts(path: str, parts: tuple[str, ...]) -> int:
    return len(shared_start([path.split("/")[::-1], parts[::-1]]))


def as_written(origin: Origin) -> Place:
    """The innermost frame outside any library, for a model whose source is not at hand."""
    own = [each for each in origin.frames if each.text and not INSTALLED.match(each.path.replace("\\", "/"))]
    return Place(origin.module, own[-1].path, own[-1].line) if own else Place(origin.module)
