"""Makes empty virtual environments, and keeps filled ones between runs, up to a total size."""

import os
import shutil
import sys
import time
import venv
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from perfgate.errors import PerfgateError
from perfgate.system.job_python import SCRIPTS, Python
from perfgate.system.scratch import Scratch, child_environment

CREATE_TIMEOUT_S = 120
MAX_BYTES = 10 * 2**30
MAY_BE_IN_USE_S = 6 * 3600
MANIFEST = "complete"  # Lists a layer's files, and was last touched when the layer was last used.


@dataclass(frozen=True)
class Venv:
    """The folders of a virtual environment."""

    home: Path

    @property
    def scripts(self) -> Path:
        return self.home / SCRIPTS

    @property
    def python(self) -> str:
        return str(self.scripts / ("python.exe" if sys.platform == "win32" else "python"))

    @cached_property
    def site(self) -> Path:
        return next(self.home.glob("Lib/site-packages" if sys.platform == "win32" else "lib/*/site-packages"))


def cache_directory() -> Path:
    if chosen := os.environ.get("PERFGATE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "perfgate")


def cached(name: str, install: Callable[[Path], object]) -> Venv:
    """Returns the layer of that name. It is installed if the cache lacks any of its files."""
    from filelock import FileLock  # It is slow to import, and most runs install nothing.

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


def create_venv(home: Path, python: Python, scratch: Scratch) -> Venv:
    if sys.platform != "win32" and os.path.realpath(python.path) == os.path.realpath(sys.executable):
        venv.create(home, symlinks=True)  # It is far quicker than uv, but knows only the running Python.
        return Venv(home)
    env = {name: value for name, value in child_environment().items() if not name.startswith(("UV_VENV", "PYTHON"))}
    cache = scratch.directory / "uv"  # The job's may not be writable.
    command = [find_uv_bin(), "venv", "--quiet", "--no-project", "--no-config", f"--cache-dir={cache}"]
    what = f"making an environment from {python.path}"
    scratch.run(what, [*command, "--python", python.path, str(home)], scratch.directory, env, CREATE_TIMEOUT_S)
    return Venv(home)
