"""Notices when this process uses code or a file that differs at the other side, or works where it cannot be seen."""

from __future__ import annotations

import filecmp
import inspect
import os
import re
import sys
import sysconfig
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Callable, Collection

from ..forking import can_fork
from ..python.own_files import INSTALLED, is_own
from ..tasks import descendants
from .source_changes import SourceChanges, compare_sources

STANDARD_LIBRARY = sysconfig.get_path("stdlib")
WORKER = str(Path(__file__).parent.parent)
MACHINERY = ("importlib._bootstrap", "importlib.metadata", "_frozen_importlib", "_pytest.", "pluggy.")
STARTS_A_PROCESS = {"subprocess.Popen", "os.system", "os.fork", "os.forkpty", "os.posix_spawn", "os.spawn", "os.exec"}
HIDES_WORK = {"_thread.start_new_thread", "_thread.start_joinable_thread", "sys.settrace"}
OPENS_A_FILE = {"open", "sqlite3.connect", "ctypes.dlopen"}
LISTS_A_FOLDER = {"os.listdir", "os.scandir"}
HEARD = {*STARTS_A_PROCESS, *HIDES_WORK, *OPENS_A_FILE, *LISTS_A_FOLDER, "import", "object.__getattr__"}
# These read a function's code for its arguments or its kind, and those count as code of its module.
READS_A_SIGNATURE = {"_signature_from_callable", "_has_code_flag", "_signature_is_functionlike"}
VERSION_FILE = re.compile(r"_*version_*\.py")  # Build tools write it, and the other side borrows the head's.
MAX_UNSEEN_NS = 200_000


class ChangeTracer:
    """Until `is_hit`, all that this process has done would have gone the same way at the other side."""

    def __init__(self, root: Path, other_root: Path) -> None:
        self._root, self._other_root, self._started_ns = root, other_root, time.time_ns()
        self.is_hit = self._is_in_a_case = self._is_busy = False
        self._seen: dict[int, CodeType] = {}  # By address, since equal code in two files would be one key.
        self._changes: dict[str, SourceChanges | None] = {}
        self._libraries: set[str] = set()  # The files of code that is not the side's own.
        self._changed_names: set[str] = set()
        self._mentioned_names: set[str] = set()
        self._written: set[str] = set()
        self._others_ran_ns = 0
        sys.settrace(self._on_call)
        sys.addaudithook(self._on_event)

    def begin_case(self) -> None:
        self._is_in_a_case, self._others_ran_ns = True, _other_tasks_ns()

    def end_case(self) -> bool:
        """Says whether the case that has just ended may differ at the other side."""
        self._is_in_a_case = False
        has_helpers = threading.active_count() > 1 or any(descendants(os.getpid()))
        self.is_hit |= has_helpers or _other_tasks_ns() - self._others_ran_ns > MAX_UNSEEN_NS
        # The same code may call a changed function in some later run, as when a buffer fills.
        self.is_hit |= not self._changed_names.isdisjoint(self._mentioned_names)
        return self.is_hit

    def give_up(self) -> None:
        """Stops tracing. From then on, anything may differ."""
        self.is_hit = True
        sys.settrace(None)

    def watch_in_a_fork(self, work: Callable[[], object]) -> None:
        """Notes whether `work` is hit, and keeps none of its effects on memory. Work that cannot be watched is hit."""
        self.is_hit = self.end_case() or not can_fork()
        if not self.is_hit:
            self._is_busy = True
            child = os.fork()
            self._is_busy = False
            if not child:
                self._watch_and_exit(work)
            self.is_hit = os.waitpid(child, 0)[1] != 0
        self.begin_case()

    def _watch_and_exit(self, work: Callable[[], object]) -> None:
        is_hit = True
        try:
            self.begin_case()
            with suppress(Exception):  # Timing would meet the same error, and then make no such calls.
                work()
            is_hit = self.end_case()
        finally:
            os._exit(is_hit)

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> None:
        # Reading `f_code` and calling `id` are audited, which makes them slow.
        if self.is_hit or frame.f_globals.get("__file__") in self._libraries:
            return
        if (address := object.__hash__(code := frame.f_code)) not in self._seen:
            self._seen[address], was_busy, self._is_busy = code, self._is_busy, True
            self._use_code(code)
            self._is_busy = was_busy

    def _use_code(self, code: CodeType) -> None:
        if code.co_filename not in self._changes:
            self._changes[code.co_filename] = found = self._changes_in(code.co_filename)
            self._changed_names.update(name for name, *_ in (found.functions if found else ()) if name[:2] != "__")
        if (changes := self._changes[code.co_filename]) is None:
            self._libraries.add(code.co_filename)
            return
        self.is_hit |= changes.is_in_module_code
        if code.co_flags & inspect.CO_OPTIMIZED:  # A function, and not the body of a module or a class.
            self.is_hit |= any(first <= code.co_firstlineno <= last for _, first, last in changes.functions)
            self._mentioned_names.update(code.co_names if self._is_in_a_case else ())

    def _changes_in(self, name: str) -> SourceChanges | None:
        """Gives None for code that is not the side's own."""
        file = Path(os.path.realpath(name))
        if not (is_own(str(file), self._root) and file.is_file()) or name.startswith(WORKER):
            return None
        other = self._other_root / file.relative_to(self._root)
        if not other.is_file():
            return SourceChanges(not VERSION_FILE.fullmatch(file.name))
        return compare_sources(file.read_bytes(), other.read_bytes())

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in HEARD or self.is_hit or self._is_busy:
            return
        self._is_busy = True
        try:
            self._hear(event, arguments)
        finally:
            self._is_busy = False

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "object.__getattr__" and arguments[1] == "__code__":
            # Compilers such as numba and torch.compile read a function and never call it.
            if self._caller(sys._getframe(2), READS_A_SIGNATURE):
                self._use_code(arguments[0].__code__)
        elif event in OPENS_A_FILE and isinstance(arguments[0], (str, bytes, os.PathLike)):
            file = os.path.realpath(os.fsdecode(arguments[0]))
            if event == "open" and arguments[2] & (os.O_TRUNC | os.O_EXCL):
                self._written.add(file)
            elif not file.endswith((".py", ".pyc")) or self._caller(sys._getframe(2)):
                self._use_file(file)
        elif event in LISTS_A_FOLDER and not isinstance(arguments[0], int):
            if self._caller(sys._getframe(2)):
                self._use_folder(Path(os.path.realpath(os.fsdecode(arguments[0] or "."))))
        elif event == "import" and arguments[1]:  # An extension module.
            self._use_file(os.path.realpath(arguments[1]))
        elif (event in STARTS_A_PROCESS or event in HIDES_WORK) and (caller := self._caller(sys._getframe(2))):
            # As they are imported, libraries ask programs such as ldconfig about the machine.
            self.is_hit |= self._is_in_a_case or event in HIDES_WORK or is_own(caller, self._root)

    def _use_file(self, name: str) -> None:
        file = Path(name)
        if name in self._written or name.startswith(("/dev/", "/proc/", "/sys/")):
            return
        with suppress(OSError):
            if is_own(name, self._root):
                other = self._other_root / file.relative_to(self._root)
                self.is_hit |= file.is_file() != other.is_file()
                self.is_hit |= file.is_file() and not filecmp.cmp(file, other, shallow=False)
            # An earlier case that was hit may have left it.
            self.is_hit |= file.is_file() and file.stat().st_mtime_ns > self._started_ns and file.stat().st_size > 0

    def _use_folder(self, folder: Path) -> None:
        def names(each: Path) -> set[str]:
            return {path.name for path in each.iterdir() if not path.name.startswith((".", "__pycache__"))}

        if is_own(str(folder / "file"), self._root) and folder.is_dir():
            other = self._other_root / folder.relative_to(self._root)
            self.is_hit |= not other.is_dir() or names(folder) != names(other)

    def _caller(self, frame: FrameType | None, harmless: Collection[str] = ()) -> str | None:
        """Names the file of the code behind a call of the standard library. Gives None for imports and for pytest."""
        while frame:
            file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
            # Within a case, the worker may be calling a function of the standard library that it was handed.
            is_the_workers = file.startswith(WORKER) and not self._is_in_a_case
            # A loader also reads files that are no import, as for pkgutil.get_data.
            is_machinery = module.startswith(MACHINERY) and frame.f_code.co_name != "get_data"
            if is_the_workers or is_machinery or frame.f_code.co_name in harmless:
                return None
            if not (file.startswith(("<frozen", STANDARD_LIBRARY)) and INSTALLED.isdisjoint(Path(file).parts)):
                return file
            frame = frame.f_back
        return None


def _other_tasks_ns() -> int:
    """Gives the processor time of native threads, and of children that have ended."""
    times = os.times()
    return time.process_time_ns() - time.thread_time_ns() + int((times.children_user + times.children_system) * 1e9)
