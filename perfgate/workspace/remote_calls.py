"""Sees which calls of adb, ssh and scp a program makes, by putting a wrapper for each first on its PATH."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from perfgate.system.scratch import Scratch

TOOLS = ("adb", "ssh", "scp", "sftp")  # rsync calls ssh.
NAMES_A_TOOL = re.compile(rf"\b({'|'.join(TOOLS)})(\.exe)?(?![\w./-])", re.IGNORECASE)
LOG_VARIABLE = "PERFGATE_REMOTE_CALLS"
WRAPPER = """#!/bin/sh
[ /dev/stdin -ef /dev/null ] && fed= || fed=yes
{real} "$@"
status=$?
[ -d "${log}" ] && printf '%s\\0' {tool} $status "$fed" "$PWD" "$@" > "${log}/$$"
exit $status
"""
ADB_UPLOADS = {"push", "sync", "install", "install-multiple"}
ADB_SHELLS = {"shell", "exec-out"}
CONNECTION_LOST = 255


class RemoteCall(NamedTuple):
    """One call of a tool that reaches another machine."""

    tool: str
    status: int
    is_fed: bool  # Whether it was given anything on stdin.
    words: tuple[str, ...]  # Those that name nothing on this machine.
    local_names: tuple[str, ...]  # Of the files that the other words name.

    @property
    def fetches_code(self) -> bool:
        return any(word.startswith(("git-upload-pack", "git-lfs-")) for word in self.words)

    @property
    def uploads(self) -> bool:
        if self.tool == "scp":
            return bool(self.words) and ":" in self.words[-1]
        if self.tool == "adb" and not ADB_UPLOADS.isdisjoint(self.words):
            return True
        return self.is_fed and not self.fetches_code and "--sender" not in " ".join(self.words)  # As rsync downloads.

    @property
    def runs_a_program(self) -> bool:
        return not self.fetches_code if self.tool == "ssh" else not ADB_SHELLS.isdisjoint(self.words)

    @property
    def names(self) -> set[str]:
        """The names of files and folders among its words."""
        return set(re.findall(r"[\w.-]+", " ".join(self.words)))

    def describe_failure(self) -> str:
        return f"`{' '.join((self.tool, *self.words))}` failed with exit status {self.status}"

    @property
    def destinations(self) -> set[str]:
        """Names what it may have written, so that two calls that write the same file share a name."""
        if not self.uploads:
            return set()
        if self.tool != "scp" and "push" not in self.words:
            return {" ".join(self.words)}
        target = PurePosixPath(self.words[-1])
        return {str(target), *(str(target / name) for name in self.local_names)}


def first_loss(calls: Sequence[RemoteCall]) -> RemoteCall | None:
    """Finds an upload that failed or a call that lost its connection, unless another try of it succeeded."""
    succeeded = {(call.words, call.local_names) for call in calls if not call.status}
    failed = (call for call in calls if call.status and (call.words, call.local_names) not in succeeded)
    return next((e for e in failed if e.uploads or (e.status == CONNECTION_LOST and "reboot" not in e.names)), None)


@contextmanager
def watching(env: Mapping[str, str], scratch: Scratch) -> Iterator[tuple[dict[str, str], list[RemoteCall]]]:
    """Gives the variables to run a program with, and a list that holds its calls once it has ended."""
    search, calls = env.get("PATH", os.defpath), list[RemoteCall]()
    wrappers = scratch.once((WRAPPER, search), lambda: _wrappers(search, scratch))
    log = scratch.new_directory("calls")
    yield {**env, "PATH": f"{wrappers}{os.pathsep}{search}", LOG_VARIABLE: str(log)}, calls
    calls += filter(None, (_read(file, scratch.directory) for file in log.iterdir()))
    shutil.rmtree(log, ignore_errors=True)


def _wrappers(search: str, scratch: Scratch) -> Path:
    folder = scratch.new_directory("wrappers")
    for tool in TOOLS if sys.platform != "win32" else ():
        if real := shutil.which(tool, path=search):
            (folder / tool).write_text(WRAPPER.format(real=shlex.quote(real), tool=tool, log=LOG_VARIABLE))
            (folder / tool).chmod(0o700)
    return folder


def _read(file: Path, scratch: Path) -> RemoteCall | None:
    if len(fields := os.fsdecode(file.read_bytes()).split("\0")[:-1]) < 4:
        return None
    tool, status, fed, cwd, *words = fields

    def is_local(word: str) -> bool:
        place = os.path.normpath(Path(cwd, word))
        # A device may have the same system folders as this machine, and the same words for its commands.
        is_own = place.startswith((cwd, str(scratch))) and (tool == "scp" or "shell" not in words) and tool != "ssh"
        return str(scratch) in word or (is_own and word not in ADB_UPLOADS and os.path.lexists(place))

    names = tuple(Path(word).name for word in words if is_local(word))
    return RemoteCall(tool, int(status), bool(fed), tuple(word for word in words if not is_local(word)), names)
