"""Runs as a script beside the gate. When its stdin closes, it ends and removes what it was told of."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any


def kill_tree(pid: int) -> None:
    """Ends a process that leads its own group, with all that it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/T", "/F", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)


def kill_marked(variable: str) -> None:
    """Ends every process that was started with this variable, and its group. Only Linux shows them."""
    # A glob would raise for a process that ends while it looks.
    for folder in Path("/proc").iterdir() if sys.platform == "linux" else ():
        with suppress(OSError):
            if folder.name.isdigit() and os.fsencode(variable) in (folder / "environ").read_bytes().split(b"\0"):
                kill_tree(pid := int(folder.name))
                os.kill(pid, signal.SIGKILL)


def remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
    shutil.rmtree(path, ignore_errors=True)
    if path.is_dir():  # Builds leave read-only files and folders.
        for folder, folders, files in os.walk(path):
            for inside in (Path(folder, name) for name in folders + files):
                with suppress(OSError):
                    if not inside.is_symlink():
                        inside.chmod(0o700)
        shutil.rmtree(path, ignore_errors=True)


def put_back(aside: Path, place: Path) -> None:
    """Moves a file that was set aside back to its place, unless another has taken that."""
    if os.path.lexists(place):
        remove(aside)
    else:
        with suppress(OSError):
            aside.rename(place)


def main() -> None:
    for name in ("SIGINT", "SIGBREAK"):  # Ctrl-Break reaches even a group of its own.
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    running: set[int] = set()
    told: dict[str, list[Any]] = defaultdict(list)
    for action, subject in map(json.loads, sys.stdin):
        if action == "started":
            running.add(subject)
        elif action == "stopped":
            running.discard(subject)
        else:
            told[action].append(subject)
    for pid in running:
        kill_tree(pid)
    for variable in told["marked"]:
        kill_marked(variable)
    for aside, place in told["set aside"]:
        put_back(Path(aside), Path(place))
    for path, content, written in told["restore"]:
        with suppress(OSError):
            if Path(path).stat().st_mtime_ns == int(written):
                Path(path).write_bytes(bytes.fromhex(content))
    for path in told["remove"]:
        remove(Path(path))


if __name__ == "__main__":
    main()
