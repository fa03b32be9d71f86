"""Makes empty virtual environments, and says where to keep those that last."""

import os
import sys
import venv
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from uv import find_uv_bin

from perfgate.system.job_python import SCRIPTS, Python
from perfgate.system.scratch import Scratch, child_environment

CREATE_TIMEOUT_S = 120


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
