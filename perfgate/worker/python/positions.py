"""Finds where in the benchmark's own code a stack of frames stands."""

from __future__ import annotations

import gc
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Iterable, Iterator, NamedTuple, Tuple

from .own_files import is_own

MAX_CALLERS = 24
WORKER = str(Path(__file__).parent.parent)
Line = Tuple[str, int]  # A file, and a line's number.


class Position(NamedTuple):
    """A line of the benchmark's own code, with the calls that led there. The default is outside that code."""

    function: tuple[str, str, int] | None = None  # Its name, file and first line.
    lines: tuple[Line, ...] = ()  # Of each own frame, innermost first.
    module: int = -1  # The number of the PyTorch module that it is in.
    callee: str | None = None  # The library's function that the line is in.


# The line that happens to set the collector off has not made its work.
COLLECTING = Position(("gc.collect", "", 0))


class Positions:
    """Reads stacks, and numbers the PyTorch modules that it meets in them."""

    def __init__(self, root: Path, module_type: type | None) -> None:
        self._module_type = module_type
        self.is_own_file = lru_cache(None)(lambda file: is_own(file, root) and not file.startswith(WORKER))
        self._modules: dict[int, tuple[int, Any, int]] = {}  # By id: its number, itself, and its caller's number.

    def is_own(self, code: CodeType) -> bool:
        return self.is_own_file(code.co_filename)

    def of(self, stack: Iterable[FrameType], line: int | None = None) -> Position:
        """The stack starts with its innermost frame, and `line` stands in for that frame's own."""
        lines: dict[Line, None] = {}
        codes, forwards, library = [], [], None
        for frame in stack:
            if (code := frame.f_code) is on_collection.__code__:
                return COLLECTING
            if self.is_own(code):
                codes.append(code)
                lines[code.co_filename, line or frame.f_lineno or code.co_firstlineno] = None
            elif not codes:
                library = frame
            if code.co_name == "forward" and code.co_argcount:
                forwards.append(frame)
            line = None
        module = self._innermost_module(forwards)
        if not codes:
            return Position(module=module)
        # A lambda or a comprehension counts as part of the function around it.
        code = next((each for each in codes if not each.co_name.startswith("<")), codes[-1])
        return Position(function_of(code), tuple(lines)[:MAX_CALLERS], module, library and _name_of_callee(library))

    def module_paths(self) -> list[str]:
        """By number. Where there are several outermost modules with others inside, each path starts with its class."""
        entered = list(self._modules.values())
        inner = {id(child) for _, module, _ in entered for child in module.modules() if child is not module}
        roots = [module for _, module, caller in entered if caller < 0 and id(module) not in inner]
        main = [root for root in roots if any(True for _ in root.children())] or roots[:1]
        known: dict[int, str] = {}
        for root in roots:
            is_alone = len(main) == 1 and root is main[0]
            for path, module in root.named_modules(prefix="" if is_alone else type(root).__name__):
                known.setdefault(id(module), path)
        paths: list[str] = []
        for _, module, caller in entered:  # One that is made inside a forward is part of that module.
            paths.append(known.get(id(module), paths[caller] if caller >= 0 else type(module).__name__))
        return paths

    def _innermost_module(self, forwards: list[FrameType]) -> int:
        number = -1
        for frame in reversed(forwards) if self._module_type else ():
            if isinstance(module := frame.f_locals.get(frame.f_code.co_varnames[0]), self._module_type or ()):
                number = self._modules.setdefault(id(module), (len(self._modules), module, number))[0]
        return number


def on_collection(_phase: str, _facts: object) -> None:
    """A callback for the garbage collector. Any call lets a sample be taken, so this one gets the collector's time."""


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _name_of_callee(frame: FrameType) -> str | None:
    code = frame.f_code
    return None if code.co_filename.startswith(WORKER) else f"{frame.f_globals.get('__name__')}.{name_of(code)}"


def stack_of(frame: FrameType | None, below: FrameType | None = None) -> Iterator[FrameType]:
    """Yields a frame and its callers, up to but not including `below`."""
    while frame is not None and frame is not below:
        yield frame
        frame = frame.f_back


def function_of(code: CodeType) -> tuple[str, str, int]:
    return name_of(code), code.co_filename, code.co_firstlineno


def name_of(code: CodeType) -> str:
    return str(getattr(code, "co_qualname", code.co_name)).rpartition("<locals>.")[2]
