"""Chooses the Python that runs a side."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from perfgate.environments.install import Requirements, environment_python, python_in
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.runtimes.runtime import Runtime
from perfgate.system.job_python import python_with
from perfgate.system.scratch import Scratch


@dataclass(frozen=True)
class Interpreter:
    runs: str
    builds: str  # One that is named on the command line may hold nothing but the runtime, so it never builds.


class Interpreters:
    def __init__(self, options: RunOptions, scratch: Scratch) -> None:
        self.options, self.scratch = options, scratch
        self._environments: dict[object, str] = {}

    def choose(
        self,
        role: Role,
        runtime: Runtime | None,
        tree: Tree | None = None,
        wanted: Requirements | None = None,
        beside: Iterable[Requirements | None] = (),
    ) -> Interpreter:
        """The user's choice comes first. Otherwise the job's Python serves, if the sides want the same and it has that.

        `beside` holds what the sides that this one is compared with want.
        """
        builds = python_with("numpy")  # A Python without even numpy holds nothing of the user's.
        usual = python_with(runtime.module) if runtime else builds
        if named := self.options.python if role is Role.HEAD else self.options.baseline_python:
            return Interpreter(_find(named), builds.path)
        if tree is None or wanted is None:
            return Interpreter(usual.path, builds.path)
        if all(other.digest == wanted.digest for other in beside if other) and wanted.is_met_by(usual):
            return Interpreter(usual.path, builds.path)
        key = (wanted.digest, tree.root if wanted.needs_the_tree else None)
        if key not in self._environments:
            self.options.progress.step(f"preparing the {role}'s environment")
            self._environments[key] = environment_python(wanted, tree.whole, self.scratch)
        # An environment that holds only the runtime would lack what a build imports.
        return Interpreter(self._environments[key], builds.path if wanted.is_extract else self._environments[key])


def _find(named: str) -> str:
    """Links are not followed, since a venv's python is one."""
    found = shutil.which(named) or shutil.which(python_in(Path(named)))
    if found is None:
        raise PerfgateError(f"'{named}' is not a Python interpreter. Give the path of one, such as .venv/bin/python")
    return str(Path(found).absolute())
