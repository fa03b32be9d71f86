"""Keeps layers between runs, up to a total size."""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from perfgate.environments.venvs import Venv, cache_directory
from perfgate.errors import PerfgateError

MAX_BYTES = 10 * 2**30
MAY_BE_IN_USE_S = 6 * 3600
MANIFEST = "complete"  # Lists a layer's files, and was last touched when the layer was last used.


def cached(name: str, install: Callable[[Path], object]) -> Venv:
    """Returns the layer of that name. It is installed if the cache lacks any of its files."""
    home = cache_directory() / name
    manifest = home / MANIFEST
    try:
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"):
            listed = os.fsdecode(manifest.read_bytes()) if manifest.exists() else ""
            if not listed or not all(os.path.lexists(home / file) for file in listed.split("\0")):
                shutil.rmtree(home, ignore_errors=True)
                install(home)
                installed = (file for file in home.rglob("*") if "__pycache__" not in file.parts)
                manifest.write_bytes(b"\0".join(os.fsencode(file.relative_to(home)) for file in installed))
                _trim(home.parent)
            manifest.touch()
    except OSError as error:
        fix = "Set PERFGATE_CACHE to a folder that can be written to and has room"
        raise PerfgateError(f"cannot keep packages in {home.parent}: {error.strerror}. {fix}") from error
    return Venv(home)


def _trim(cache: Path) -> None:
    """Removes the layers that were used longest ago, except those that another job may still be using."""
    total = 0
    with suppress(OSError):  # Another job may be doing the same.
        for manifest in sorted(cache.glob(f"python*/{MANIFEST}"), key=os.path.getmtime, reverse=True):
            total += sum(file.lstat().st_size for file in manifest.parent.rglob("*"))
            if total > MAX_BYTES and time.time() - manifest.stat().st_mtime > MAY_BE_IN_USE_S:
                shutil.rmtree(manifest.parent)
