"""Places in a model's source: the line that a node's stack leads to, and its module or family of repeated layers."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from more_itertools import ilen, longest_common_prefix, map_reduce
from msgspec import Struct

from perfgate.traces.origin import Frame, Origin

INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
# An index, or a number that ends the name of a container. That of fc1 and fc2 tells two things apart.
LAYER_NUMBER = re.compile(r"((?<![^.])\d+(?![^.])|(?<!\d)\d+(?=\.))")


class Place(NamedTuple):
    """A module and a source line. Each part is None where it is not known."""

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
    """Reads one side's source files and finds stack frames in them. Paths start at the repository's root."""

    def __init__(self, read: Callable[[str], bytes | None], listed: Callable[[], Iterable[str]] = tuple) -> None:
        self._read, self._listed = read, listed
        self.lines = cache(self._lines)
        self._find = cache(self._find_frame)

    @classmethod
    def around(cls, path: Path) -> "Source":
        """Returns the source of the checkout that holds a file, or else of the working directory."""
        root = next((each for each in path.resolve().parents if (each / ".git").exists()), Path.cwd())
        return cls(lambda name: (root / name).read_bytes() if (root / name).is_file() else None)

    def _lines(self, path: str) -> list[str]:
        """Reads a Python file's lines without their indentation. Empty if there is no such file."""
        try:
            content = self._read(path) if path.endswith(".py") else None
        except (OSError, ValueError):  # A stack may hold a path that this system cannot.
            return []
        return [line.decode("utf-8-sig", "replace").strip() for line in (content or b"").splitlines()]

    def paths_of(self, origins: Sequence[Origin]) -> list[tuple[Place, ...]]:
        """Gives each origin's frames in the repository, innermost first. A line that has changed since is None."""
        found = {frame: self._find(frame) for origin in origins for frame in origin.frames}
        lines = _lines_now({frame: each for frame, each in found.items() if each})

        def path_of(origin: Origin) -> tuple[Place, ...]:
            stack = [(frame, each) for frame in reversed(origin.frames) if (each := found[frame])]
            roots = {each.root for _, each in stack if each.lines}
            own = [Place(origin.module, at.file, lines[frame]) for frame, at in stack if at.root in roots or not roots]
            return tuple(own) or (Place(origin.module),)

        return list(map(cache(path_of), origins))

    def _find_frame(self, frame: Frame) -> "_Found | None":
        path = frame.path.replace("\\", "/")
        parts = tuple(part for part in INSTALLED.sub("", path).split("/") if part not in ("", ".", ".."))
        is_installed = INSTALLED.match(path) is not None
        tails = ("/".join(parts[start:]) for start in range(len(parts)) if ":" not in parts[start])
        endings = [] if is_installed else [each for each in tails if self.lines(each)]
        # The model may have been exported from a copy of one folder, or from the package as it is installed.
        alike = sorted(self._by_name.get(parts[-1], ()) if parts else (), key=lambda each: -_shared_parts(each, parts))
        if is_installed:
            alike = [each for each in alike if _shared_parts(each, parts) == len(parts)]
        for file in endings + alike:
            if lines := self._lines_like(frame, file):
                return _Found(file, lines, path.removesuffix(file))
        return _Found(endings[0], [], path.removesuffix(endings[0])) if endings else None

    def _lines_like(self, frame: Frame, file: str) -> list[int]:
        lines, text = self.lines(file), frame.text
        if not text:
            return [frame.line] if text is None and 0 < frame.line <= len(lines) else []
        is_start = text.startswith("def ")  # PyTorch's profiler knows only the function.
        return [number for number, own in enumerate(lines, 1) if own == text or (is_start and own.startswith(text))]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return map_reduce(self._listed(), lambda path: path.rpartition("/")[2])


class _Found(NamedTuple):
    file: str
    lines: list[int]  # Those that have the frame's text.
    root: str  # Where the repository lay when the stack was taken.


NO_SOURCE = Source(lambda _: None)


def _lines_now(found: Mapping[Frame, _Found]) -> dict[Frame, int | None]:
    """Finds each frame's current line number. A repeated text is taken to have moved with its nearest neighbour."""
    copies = Counter((frame.path, frame.text) for frame in found)
    sure = {
        frame: each.lines[0]
        for frame, each in found.items()
        if len(each.lines) == 1 and (frame.text is None or copies[frame.path, frame.text] == 1)
    }

    def line_now(frame: Frame) -> int | None:
        neighbours = (other for other in sure if other.path == frame.path)
        nearest = min(neighbours, key=lambda other: abs(other.line - frame.line), default=None)
        expected = frame.line + (sure[nearest] - nearest.line if nearest else 0)
        return expected if expected in found[frame].lines else None

    return {frame: sure.get(frame) or line_now(frame) for frame in found}


def _shared_parts(path: str, parts: tuple[str, ...]) -> int:
    return ilen(longest_common_prefix([path.split("/")[::-1], parts[::-1]]))


def as_written(origin: Origin) -> Place:
    """Returns the innermost frame outside any library, for a model whose source is not at hand."""
    own = [each for each in origin.frames if each.text and not INSTALLED.match(each.path.replace("\\", "/"))]
    return Place(origin.module, own[-1].path, own[-1].line) if own else Place(origin.module)


def family_of(module: str | None) -> str | None:
    """Gives repeated layers one path, as blocks.*.attn for blocks.0.attn and blocks.1.attn."""
    return module and LAYER_NUMBER.sub("*", module)


def folded(modules: Iterable[str | None]) -> str | None:
    """Merges the paths of repeated layers into one pattern, with * for each number that differs."""
    split = [LAYER_NUMBER.split(module) for module in modules if module is not None]
    if not split:
        return None
    return "".join(parts[0] if len(set(parts)) == 1 else "*" for parts in zip(*split, strict=False))


def common_parent(modules: Iterable[str | None]) -> str | None:
    known = [module.split(".") for module in modules if module is not None]
    return ".".join(longest_common_prefix(known)) if known else None
