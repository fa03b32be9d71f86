"""The Python that holds the user's packages. It is not perfgate's own if perfgate has an environment to itself."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from perfgate.errors import PerfgateError
from perfgate.system.scratch import child_environment

# What pipx, `uv tool` and perfgate's action leave in an environment that holds one tool.
TOOL_MARKS = ("pipx_metadata.json", "uv-receipt.toml", "perfgate-only")
PROBE = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util, json, platform
found = [name for name in sys.argv[1:] if getattr(importlib.util.find_spec(name), "origin", None)]
print("\\n" + json.dumps([sys.executable, platform.python_version(), sys.path, found]))
"""
PROBED_MODULES = ("numpy", "onnxruntime", "ai_edge_litert")


@dataclass(frozen=True)
class Python:
    path: str
    version: str
    search_path: list[str]
    modules: list[str] | None = None  # Those of PROBED_MODULES that it has. None for the running interpreter.

    def has(self, module: str) -> bool:
        return bool(getattr(find_spec(module), "origin", None)) if self.modules is None else module in self.modules

    def version_of(self, package: str) -> str | None:
        from importlib.metadata import distributions

        return next((each.version for each in distributions(name=package, path=self.search_path)), None)

    @property
    def markers(self) -> dict[str, str]:
        """Those of a requirement's environment markers in which two interpreters on one machine may differ."""
        return {"python_full_version": self.version, "python_version": ".".join(self.version.split(".")[:2])}


def own_python() -> Python:
    return Python(sys.executable, ".".join(map(str, sys.version_info[:3])), sys.path)


def job_python() -> Python:
    if named := os.environ.get("PERFGATE_PYTHON"):
        if (found := _probed(shutil.which(named))) is None:
            raise PerfgateError(f"PERFGATE_PYTHON is '{named}', which does not run. Set it to a Python interpreter")
        return found
    if not any(Path(sys.prefix, mark).exists() for mark in TOOL_MARKS):
        return own_python()
    others = os.pathsep.join(each for each in os.get_exec_path() if Path(each) != Path(sys.executable).parent)
    return next(
        filter(None, (_probed(shutil.which(name, path=others)) for name in ("python", "python3"))), own_python()
    )


def python_with(module: str) -> Python:
    """The job's, unless the user has named none and only perfgate's own has the module."""
    job, own = job_python(), own_python()
    return own if not job.has(module) and own.has(module) and not os.environ.get("PERFGATE_PYTHON") else job


@cache
def _probed(program: str | None) -> Python | None:
    if program is None:
        return None
    done = subprocess.run(
        [program, "-c", PROBE, *PROBED_MODULES], env=child_environment(), capture_output=True, check=False
    )
    last_line = b"".join(done.stdout.splitlines()[-1:])
    return Python(*json.loads(last_line)) if last_line.startswith(b'["') and not done.returncode else None
