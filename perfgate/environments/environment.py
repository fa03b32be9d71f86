"""A side's own Python environment: a light one over the job's packages, which receives whatever its build installs."""

import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.own_packages import OwnPackages, own_packages
from perfgate.environments.venvs import Venv, create_venv
from perfgate.git.trees import Tree
from perfgate.system.job_python import Python, is_source
from perfgate.system.scratch import Scratch
from perfgate.worker import usage

STARTUP = Path(__file__).parent / "startup/side.py"
MAX_SCRIPT_BYTES = 2000  # The scripts that installers write are far smaller.


@dataclass(frozen=True)
class Packages:
    """A side's dependencies: a Python's own packages, less some, under a layer of others. Sides may share them."""

    python: Python
    layer: Venv | None = field(default=None, compare=False)
    hidden: frozenset[str] = frozenset()
    contents: object = None  # Equal for two layers that hold the same.

    @property
    def layer_sites(self) -> list[str]:
        return [str(self.layer.site)] if self.layer else []

    def installed(self) -> dict[str, Distribution]:
        own = {name: each for name, each in installed_in(self.python.package_path).items() if name not in self.hidden}
        return own | installed_in(self.layer_sites)

    @property
    def has_local_projects(self) -> bool:
        """Whether the layer holds a project that was built from one side's own files."""
        return any(each.local_origin and each.local_origin.is_dir() for each in installed_in(self.layer_sites).values())

    def overlay(self, home: Path, scratch: Scratch, side: dict[str, Any] | None) -> Venv:
        """Makes an empty environment that sees these packages."""
        venv = create_venv(home, self.python, scratch)
        (venv.site / "_perfgate_side.py").write_text(self.startup_code(venv, side), "utf-8")
        # pip's isolated builds drop the folders that are listed here. The name puts it before a build's own files.
        lines = [*filter(str.isascii, (*self.layer_sites, *self.python.package_path)), "import _perfgate_side"]
        (venv.site / "000-perfgate.pth").write_text("\n".join(lines) + "\n", "ascii")
        return venv

    def startup_code(self, venv: Venv | None, side: dict[str, Any] | None) -> str:
        """Gives the code that puts a Python on a side. Without a `venv`, no other Python takes its place."""
        hidden: dict[str, set[str]] = {}
        job = installed_in(self.python.package_path)
        for package in (job[name] for name in self.hidden if name in job):
            for module, file in package.outermost_modules.items():
                folder = (package.metadata.parent / file.removesuffix("/__init__.py")).parent
                hidden.setdefault(str(folder), set()).add(module)
        sites = [*self.layer_sites, *self.python.sites]
        side = side and side | {"own_site": str(venv.site) if venv else ""}
        python, job_prefix = (venv.python, self.python.prefix) if venv else ("", "")
        arguments = python, job_prefix, sites, hidden, side, usage.__file__
        return f"{STARTUP.read_text('utf-8')}\nenter{arguments!a}\n"


class Environment:
    """Where one build of one tree runs, with its commands and workers. Nothing is made until it is needed."""

    def __init__(self, packages: Packages, tree: Tree, head: Tree, named: str | None) -> None:
        """A Python that is `named` on the command line runs as it is."""
        self.packages = packages
        self.named = named
        self._tree = tree
        self._head = head
        self._lacked_log = tree.scratch.new_path("lacked")
        self.usage_log = tree.scratch.new_path("usage")  # Lists the modules that its build imported.

    @property
    def python(self) -> str:
        return self.named or self._venv.python

    @property
    def shared_python(self) -> str:
        """A Python with the side's dependencies alone."""
        return self.named or _bare_python(self.packages, self._tree.scratch)

    @property
    def site(self) -> Path | None:
        """Where its build installs, if it has been started."""
        return self._venv.site if "_venv" in vars(self) else None

    @cached_property
    def own_packages(self) -> OwnPackages:
        return own_packages(self._tree, self._head, self.packages.python)

    def built_packages(self) -> dict[str, Distribution]:
        return installed_in([self.site] if self.site else [])

    def compiled_sites(self) -> list[Path]:
        """Lists where its build or its `requirements` installed a compiled package of the repository's."""
        found = (installed_in(self.packages.layer_sites) | self.built_packages()).values()
        return [each.metadata.parent for each in found if each.is_compiled_here]

    def compiled_modules(self) -> set[str]:
        """Names the repository's extension modules that its build installed, or without one that the job has."""
        built = [package for package in self.built_packages().values() if package.local_origin]
        return set().union(*(package.compiled_modules for package in built)) if built else self.own_packages.compiled

    def lacked(self) -> list[str]:
        """Lists the modules and the files for lack of which one of its Pythons has failed."""
        return os.fsdecode(self._lacked_log.read_bytes()).split("\0")[:-1] if self._lacked_log.exists() else []

    def versions(self) -> dict[str, str]:
        """Gives the version of each package, apart from those that were built from a folder."""
        found = (self.packages.installed() | self.built_packages()).values()
        return {each.name: each.label for each in found if not (each.local_origin and each.local_origin.is_dir())}

    def variables(self, job: Mapping[str, str], command: str = "") -> dict[str, str]:
        """Adds the variables under which every Python, pip and uv that a program starts is this environment's."""
        layer = self.packages.layer
        first = [Path(self.python).parent, *([layer.scripts] if layer else [])]
        search = [*map(str, first), job.get("PATH", os.defpath), str(Path(self.packages.python.path).parent)]
        variables = {
            "PATH": os.pathsep.join(search),
            "PYTHONPATH": os.pathsep.join(filter(None, (self._startup_folder, job.get("PYTHONPATH")))),
            "DIST_EXTRA_CONFIG": job.get("DIST_EXTRA_CONFIG", str(STARTUP.with_name("setuptools.cfg"))),
        }
        if not self.named:
            home = str(self._venv.home)
            variables["VIRTUAL_ENV"] = home
            to_the_job = {"UV_PROJECT_ENVIRONMENT": home, "UV_PYTHON": self.python, "UV_SYSTEM_PYTHON": "0"}
            variables |= {name: value for name, value in to_the_job.items() if name in job}
            if self._jobs_folder:  # `uv sync` and `uv run` would change it.
                variables["UV_PROJECT_ENVIRONMENT"] = home
                if self._jobs_folder in command and not os.path.lexists(link := self._tree.root / self._jobs_folder):
                    with suppress(OSError):
                        link.symlink_to(home, target_is_directory=True)
            if "--system" in command:  # uv would pass over every virtual environment.
                variables["UV_PYTHON"] = self.python
        return {**job, **variables}

    @property
    def _jobs_folder(self) -> str | None:
        """The job's environment, or perfgate's, as a path from the checkout, if it lies inside."""
        prefixes, head = (Path(each).resolve() for each in (self.packages.python.prefix, sys.prefix)), self._head.root
        return next((each.relative_to(head).as_posix() for each in prefixes if head in each.parents), None)

    @cached_property
    def _startup_folder(self) -> str:
        """On PYTHONPATH, it puts any other Python on this side, such as one that was started by its path."""
        folder = self._tree.new_directory("startup")
        code = self.packages.startup_code(None if self.named else self._venv, self._side)
        (folder / "sitecustomize.py").write_text(code, "utf-8")
        return str(folder)

    @cached_property
    def _side(self) -> dict[str, Any]:
        head, own = self._tree.repository.root, self.own_packages
        folders = (Path(each).resolve() for each in self.packages.python.package_path)
        copies = [str(each) for each in folders if not is_source(each, head)] + own.other_checkouts
        places = {"head": str(head), "own": str(self._tree.root), "copies": copies, "lacked_log": str(self._lacked_log)}
        return {**places, "sources": own.sources, "roots": sorted(own.roots)}

    @cached_property
    def _venv(self) -> Venv:
        venv = self.packages.overlay(self._tree.new_directory("environment"), self._tree.scratch, self._side)
        owners = [*([self.packages.layer.python] if self.packages.layer else []), self.packages.python.path]
        for script in (each for owner in owners for each in _scripts_of(owner)):
            _write_launcher(script, [venv.python, str(script)], venv)
        for pip in filter(None, map(shutil.which, ("pip", "pip3"))):  # Another Python's would install there.
            _write_launcher(Path(pip), [pip, "--python", venv.python], venv)
        return venv


@cache
def _bare_python(packages: Packages, scratch: Scratch) -> str:
    """Gives a Python with some packages and nothing of any tree, which sides with equal packages share."""
    if not (packages.layer or packages.hidden):
        return packages.python.path
    return packages.overlay(scratch.new_path("packages"), scratch, None).python


def _write_launcher(script: Path, command: list[str], venv: Venv) -> None:
    """Gives an environment a command under the name of one of the job's programs, unless it has one already."""
    if script.suffix.lower() == ".exe":
        launcher = venv.scripts / f"{script.stem}.cmd"
        text = f"@{subprocess.list2cmdline(command)} %*\r\n"
    else:
        launcher = venv.scripts / script.name
        text = f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'
    if not os.path.lexists(launcher):
        launcher.write_bytes(os.fsencode(text))
        launcher.chmod(0o755)


def _scripts_of(python: str) -> Iterator[Path]:
    """Finds the programs of a Python that would start it, such as pip and pytest."""
    folder = Path(python).parent
    # On Windows, each is a zip file that Python can run, behind a small program.
    yield from filter(zipfile.is_zipfile, (*folder.glob("*.exe"), *folder.glob("Scripts/*.exe")))
    for script in folder.iterdir():
        with suppress(OSError):
            start = script.read_bytes() if script.stat().st_size < MAX_SCRIPT_BYTES else b""
            if start.startswith(b"#!") and os.fsencode(folder / "python") in b"".join(start.splitlines()[:2]):
                yield script
