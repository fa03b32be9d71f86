"""Logs the modules that a Python process has loaded. In a probe, it also logs the files and ports that it uses.

Every Python of a side runs this file at start-up if the gate has asked for a log, so it imports little.
"""

from __future__ import annotations

import atexit
import os
import sys

# A test may replace the module's own, as pyfakefs does.
from os import close, write
from os import open as open_descriptor

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LOG_VARIABLE = "PERFGATE_USAGE"
PROBE_VARIABLE = "PERFGATE_PROBE"
READS_A_PATH = {"open", "os.listdir", "os.scandir", "sqlite3.connect", "ctypes.dlopen"}
# The position of the command among each event's arguments.
STARTS_A_PROGRAM = {"subprocess.Popen": 1, "os.system": 0, "os.posix_spawn": 1, "os.exec": 1}
# Libraries run these while they are imported, to ask about the machine.
QUERIES = {"uname", "ldconfig", "lscpu", "sysctl"}
HEARD = {*READS_A_PATH, *STARTS_A_PROGRAM, "socket.connect", "socket.bind"}


class UsageLog:
    """Appends records to a file that all the processes of a side share. Each is a kind, a tab and a value."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = path
        self._logged = {("written", str(path))}
        self._seen_modules = set(sys.modules)

    def add(self, kind: str, *values: str) -> None:
        new = [value for value in values if (kind, value) not in self._logged]
        if not new:
            return
        self._logged.update((kind, value) for value in new)
        descriptor = open_descriptor(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0))
        write(descriptor, os.fsencode("".join(f"{kind}\t{value}\0" for value in new)))
        close(descriptor)

    def add_modules(self) -> None:
        """Logs where each new module came from, and the modules that were looked for in vain."""
        names = [name for name in list(sys.modules) if name not in self._seen_modules]
        self._seen_modules.update(names)
        files = {name: file_of(sys.modules.get(name)) for name in names}
        self.add("module", *(f"{name}\t{file}" for name, file in files.items() if file))
        self.add("missed", *getattr(getattr(sys, "perfgate_side", None), "missed", ()))

    def hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in HEARD:
            return
        if event in STARTS_A_PROGRAM:
            command = arguments[STARTS_A_PROGRAM[event]]
            parts = command if isinstance(command, (list, tuple)) else [command]
            words = " ".join(map(os.fsdecode, parts)).split()
            self.add("started", *(word for word in words[:1] if os.path.basename(word) not in QUERIES))
            self.add("read", *map(os.path.abspath, words))
        elif event == "socket.connect" and isinstance(arguments[1], tuple) and is_local(str(arguments[1][0])):
            self.add("connected", str(arguments[1][1]))
        elif event == "socket.bind":
            if isinstance(arguments[1], tuple) and arguments[1][1:2] != (0,):
                self.add("bound", repr(arguments[1][1:2]))
            self.add_modules()  # A server is killed in the end, and has no other chance to.
        elif event in READS_A_PATH and isinstance(arguments[0], (str, bytes, os.PathLike)):
            is_written = event == "open" and arguments[2] & os.O_WRONLY
            self.add("written" if is_written else "read", os.path.abspath(os.fsdecode(arguments[0])))


def file_of(module: object) -> str | None:
    try:  # Asking a lazy module for an attribute would load more.
        file = object.__getattribute__(module, "__dict__").get("__file__")
    except (AttributeError, TypeError):
        return None
    return os.path.abspath(file) if isinstance(file, str) else None


def is_local(host: str) -> bool:
    return host in ("localhost", "::1", "0.0.0.0", "") or host.startswith(("127.", "::ffff:127."))


def own_log() -> UsageLog:
    """Returns this process's log, which it starts if need be. Only a probe gets an audit hook."""
    if not hasattr(sys, "perfgate_usage"):
        log = vars(sys)["perfgate_usage"] = UsageLog(os.environ[LOG_VARIABLE])
        atexit.register(log.add_modules)
        if is_a_probe():
            sys.addaudithook(log.hear)
    found: UsageLog = vars(sys)["perfgate_usage"]
    return found


def is_a_probe() -> bool:
    return PROBE_VARIABLE in os.environ
