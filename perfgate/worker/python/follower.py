"""Follows a run through the benchmark's own functions and lines, and through PyTorch's modules."""

from __future__ import annotations

from pathlib import Path
from time import time_ns
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .own_files import is_own

MAX_CALLS = 200_000  # Past these, a call's time goes to its caller.
MAX_MARKS = 400_000
# A loop whose lines come this fast would mostly measure the following, so the rest of its function gets no line.
TIGHT_LOOP_LINES, TIGHT_LOOP_NS = 128, 128 * 3000


class Position(NamedTuple):
    function: CodeType | None = None  # A lambda or a comprehension counts as part of the function around it.
    file: str = ""
    line: int = 0
    module: int = -1  # Its number among those that were entered.


class Follower:
    """`enter` is a function for sys.settrace."""

    def __init__(self, root: Path, module_type: type | None) -> None:
        self._root, self._module_type = root, module_type
        self.calls: list[tuple[CodeType, int, int]] = []
        self.marks: list[tuple[int, Position]] = []  # Each holds until the next.
        self._modules: dict[int, tuple[int, Any, int]] = {}  # By id: its number, itself, and its caller's number.
        self._is_own: dict[CodeType, bool] = {}
        self._now = Position()

    def enter(self, frame: FrameType, *_: object) -> Any:
        code, before = frame.f_code, self._now
        is_ours = self._is_own.get(code)
        if is_ours is None:
            is_ours = self._is_own[code] = is_own(code.co_filename, self._root)
        module = self._module_of(frame) if code.co_name == "forward" else None
        if not (is_ours or module is not None) or (len(self.calls) >= MAX_CALLS and before.function):
            return None
        is_named = is_ours and not code.co_name.startswith("<")
        inside = Position(
            code if is_named else before.function,
            *((code.co_filename, code.co_firstlineno) if is_ours else before[1:3]),
            before.module if module is None else module,
        )
        started = checked = self._move(inside)
        frame.f_trace_lines, lines = is_ours and len(self.marks) < MAX_MARKS, 0

        def follow(frame: FrameType, event: str, _: object) -> Any:
            nonlocal lines, checked
            if event == "line":
                now, lines = self._move(Position(inside[0], inside[1], frame.f_lineno, inside[3])), lines + 1
                if lines % TIGHT_LOOP_LINES == 0:
                    if now - checked < TIGHT_LOOP_NS or len(self.marks) >= MAX_MARKS:
                        frame.f_trace_lines = False
                        self._move(inside._replace(line=0))
                    checked = now
            elif event == "return":
                ended = self._move(before)
                if is_named:
                    self.calls.append((code, started, ended))
            return follow

        return follow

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

    def _move(self, position: Position) -> int:
        self._now, now = position, time_ns()
        self.marks.append((now, position))
        return now

    def _module_of(self, frame: FrameType) -> int | None:
        module = (
            frame.f_locals.get(frame.f_code.co_varnames[0]) if self._module_type and frame.f_code.co_argcount else None
        )
        if self._module_type is None or not isinstance(module, self._module_type):
            return None
        return self._modules.setdefault(id(module), (len(self._modules), module, self._now.module))[0]
