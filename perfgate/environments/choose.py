"""Chooses the Python and the packages of each side."""

import os
import shutil
import sys
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from perfgate.environments.environment import Environment, Packages
from perfgate.environments.requirements import Requirements
from perfgate.environments.venvs import Venv
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.runtimes.runtime import Runtime
from perfgate.system.job_python import ACTIVE_ENVIRONMENT, Python, job_python, probed, python_with


class Wanted(NamedTuple):
    """The requirements of a side, and of those that it is compared with."""

    own: Requirements | None = None
    others: Sequence[Requirements | None] = ()
    hides: bool = True  # Whether the packages that only the others list are absent.
    packages: Packages | None = None  # Those to use as they are, whatever the requirements say.

    @property
    def id(self) -> str | None:
        """Equal for two sides that ask for the same packages."""
        if self.packages:
            return repr((sorted(self.packages.hidden), self.packages.contents))
        return self.own.digest if self.own else None


class Chosen(NamedTuple):
    runs: Environment
    builds: Environment  # Usually the same. A Python that is named on the command line may hold only the runtime.


class Environments:
    """Makes each environment of a run once."""

    def __init__(self, options: RunOptions, head: Tree) -> None:
        self.options = options
        self._packages: dict[object, Packages] = {}
        # Each build has an environment to itself.
        self._environment = cache(lambda tree, _build, packages, named=None: Environment(packages, tree, head, named))

    def choose(self, role: Role, runtime: Runtime | None, tree: Tree, build: str | None, wanted: Wanted) -> Chosen:
        environment = partial(self._environment, tree, build)
        module = runtime.module if runtime else ""
        for_programs = _for_programs(python_with("numpy") if module else job_python())
        usual = python_with(module) if module else job_python() if runtime else for_programs
        if named := self.options.python if role is Role.HEAD else self.options.baseline_python:
            path = _find(named)
            runs = environment(Packages(probed(path) or Python(path)), path)
            return Chosen(runs, environment(Packages(for_programs)))
        packages = wanted.packages
        if not packages and (own := wanted.own):
            sides = [own, *filter(None, wanted.others)]
            key = usual, tuple(each.digest for each in sides), wanted.hides, own.needs_the_tree and tree
            if key not in self._packages:
                if all(side.digest == own.digest for side in sides) and own.is_met_by(usual, tree):
                    self._packages[key] = Packages(usual)
                else:
                    from perfgate.environments.layers import Layer

                    self.options.progress.step(f"preparing the {role}'s packages")
                    self._packages[key] = Layer(sides, runtime, tree).packages(wanted.hides)
            packages = self._packages[key]
        if packages and packages != Packages(usual):
            return Chosen(environment(packages), environment(packages))
        return Chosen(environment(Packages(usual)), environment(Packages(for_programs)))


def _find(named: str) -> str:
    """Links are not followed, since a venv's python is one."""
    found = shutil.which(named) or shutil.which(Venv(Path(named)).python)
    if found is None:
        raise PerfgateError(f"'{named}' is not a Python interpreter. Give the path of one, such as .venv/bin/python")
    return str(Path(found).absolute())


def _for_programs(python: Python) -> Python:
    """Gives the Python of builds and commands: this one, unless it is perfgate's own and another is active."""
    is_chosen = "PERFGATE_PYTHON" in os.environ or job_python().path != sys.executable
    if not is_chosen and any(name in os.environ for name in ACTIVE_ENVIRONMENT):
        active = shutil.which("python")
        if active and Path(active).parent != Path(sys.executable).parent:
            return probed(active) or python
    return python
