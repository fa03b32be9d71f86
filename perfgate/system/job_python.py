"""The Python that holds the user's packages. It is not perfgate's own if perfgate has an environment to itself."""

import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from itertools import dropwhile
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.system.scratch import child_environment

# What pipx, `uv tool` and perfgate's action leave in an environment that holds one tool.
TOOL_MARKS = ("pipx_metadata.json", "uv-receipt.toml", "perfgate-only")
ACTIVE_ENVIRONMENT = ("VIRTUAL_ENV", "CONDA_PREFIX", "pythonLocation")
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"  # An environment's folder of programs.
PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json, platform, site
found = [name for name in sys.argv[1:] if getattr(importlib.util.find_spec(name), "origin", None)]
sites = [each for each in sys.path if each in (*site.getsitepackages(), site.USER_SITE)]
print("\\n" + json.dumps([sys.executable, platform.python_version(), sys.prefix, sys.path, sites, found]))
"""
PROBED_MODULES = ("numpy", "onnxruntime", "ai_edge_litert", "openvino")


@dataclass(frozen=True)
class Python:
    """An interpreter, and where its packages are."""

    path: str
    version: str = field(default="", compare=False)
    prefix: str = field(default="", compare=False)
    search_path: Sequence[str] = field(default=(), compare=False)
    sites: Sequence[str] = field(default=(), compare=False)  # The folders that packages are installed in.
    # Those of PROBED_MODULES that it has. None for the running interpreter.
    modules: Sequence[str] | None = field(default=None, compare=False)

    def has(self, module: str) -> bool:
        return bool(getattr(find_spec(module), "origin", None)) if self.modules is None else module in self.modules

    @property
    def package_path(self) -> list[str]:
        """The search path from its first site on, which includes what .pth files add."""
        return list(dropwhile(lambda each: each not in self.sites, self.search_path))


def lies_in_an_environment(path: Path, root: Path) -> bool:
    """Whether a path inside the checkout at `root` lies among installed packages, which every side shares."""
    folders = [folder for folder in (path, *path.parents) if root in folder.parents]
    marks = (folder / mark for folder in folders for mark in ("pyvenv.cfg", "conda-meta"))
    return any(folder.name == "node_modules" for folder in folders) or any(map(os.path.lexists, marks))


def is_source(path: Path, root: Path) -> bool:
    """Whether a path lies in the checkout at `root`, and not among the packages that are installed there."""
    return path.is_relative_to(root) and not lies_in_an_environment(path, root)


def own_python() -> Python:
    sites = [each for each in sys.path if each in (*site.getsitepackages(), site.USER_SITE)]
    return Python(sys.executable, ".".join(map(str, sys.version_info[:3])), sys.prefix, sys.path, sites)


def job_python() -> Python:
    return _job_python(os.environ.get("PERFGATE_PYTHON"), os.environ.get("PATH"), sys.prefix, Path.cwd())


@cache
def _job_python(named: str | None, *_also_depends_on: object) -> Python:
    if named:
        if (found := probed(shutil.which(named))) is None:
            raise PerfgateError(f"PERFGATE_PYTHON is '{named}', which does not run. Set it to a Python interpreter")
        return found
    if not any(Path(sys.prefix, mark).exists() for mark in TOOL_MARKS):
        return own_python()
    folders = [each for each in os.get_exec_path() if Path(each) != Path(sys.executable).parent]
    if not any(name in os.environ for name in ACTIVE_ENVIRONMENT):
        folders[:0] = _scripts_of_the_project()
    others = os.pathsep.join(folders)
    return next(filter(None, (probed(shutil.which(name, path=others)) for name in ("python", "python3"))), own_python())


def _scripts_of_the_project() -> Iterator[str]:
    """Yields the places of a `.venv`, as uv and PDM make it, from the working directory up to the repository's root."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        yield str(folder / ".venv" / SCRIPTS)
        if (folder / ".git").exists():
            return


def python_with(module: str) -> Python:
    """The job's, unless the user has named none and only perfgate's own has the module."""
    job, own = job_python(), own_python()
    return own if not job.has(module) and own.has(module) and not os.environ.get("PERFGATE_PYTHON") else job


@cache
def probed(program: str | None) -> Python | None:
    if program is None:
        return None
    command = [program, "-c", PROBE, *PROBED_MODULES]
    done = subprocess.run(command, env=child_environment(), capture_output=True, check=False)
    last_line = b"".join(done.stdout.splitlines()[-1:])
    return Python(*json.loads(last_line)) if last_line.startswith(b'["') and not done.returncode else None
