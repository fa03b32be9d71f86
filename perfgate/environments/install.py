"""Python environments built from a side's requirements with uv, and kept for the next run."""

import hashlib
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from perfgate.environments.pins import runtime_pins
from perfgate.environments.pip_settings import as_pip_would
from perfgate.environments.requirement_files import INCLUDE, PIP_SUFFIXES, as_requirement, with_includes
from perfgate.runtimes.runtime import Runtime
from perfgate.system.job_python import Python, job_python
from perfgate.system.scratch import Scratch

INSTALL_TIMEOUT_S = 3600
LOCAL = re.compile(r"^(-e|--editable|\.|(-f|--find-links)[\s=]*(?!\w+://)\S)|file:|(^|@\s*)[^\s:#]+\.whl", re.MULTILINE)
INSTALLED_FOLDER = re.compile(r"^\.(?!.*\.whl)", re.MULTILINE)


@dataclass(frozen=True)
class Requirements:
    files: dict[str, str]  # The file and those that it includes, by path in the tree.
    wheels: Mapping[str, str] = field(default_factory=dict)  # The content's id for each wheel in the tree.
    is_extract: bool = False  # The one file is not in the tree, but holds the pins that were found there.

    @classmethod
    def read(
        cls, path: str, read: Callable[[str], bytes | None], runtime: Runtime, wheels: Mapping[str, str]
    ) -> "Requirements | None":
        """Of a project or lock file, only the runtime's pin is taken."""
        if (content := read(path)) is None:
            return None
        if not path.endswith(PIP_SUFFIXES):
            return cls({"requirements.txt": "\n".join(runtime_pins(path, content, runtime))}, wheels, is_extract=True)
        return cls({name: "\n".join(lines) for name, lines in with_includes(path, read).items()}, wheels)

    @property
    def local_wheels(self) -> list[str]:
        return sorted(self.wheels.values()) if self.needs_the_tree else []

    @property
    def digest(self) -> str:
        """The same however the lines are ordered, spelt or divided among files."""
        lines = (line for text in self.files.values() for line in text.splitlines() if not INCLUDE.match(line))
        wanted = sorted({str(as_requirement(line) or line) for line in lines})
        return hashlib.sha256(repr([wanted, self.local_wheels]).encode()).hexdigest()[:20]

    @property
    def needs_the_tree(self) -> bool:
        """Whether a copy of the files would not do, as they point at others or lie outside the tree."""
        outside = any(Path(name).is_absolute() or name.startswith("..") for name in self.files)
        return outside or any(LOCAL.search(text) for text in self.files.values())

    @property
    def numpy(self) -> str:
        """onnxruntime before 1.19 crashes beside numpy 2, and does not say so in its metadata."""
        is_old = re.search(r"onnxruntime[\w-]*\s*==\s*1\.1[0-8]\b", "\n".join(self.files.values()))
        return "numpy<2" if is_old else "numpy"

    def is_met_by(self, python: Python) -> bool:
        text = "\n".join(self.files.values())
        if INSTALLED_FOLDER.search(text):  # What is installed there is a copy of the head's.
            return False
        return all(
            (version := python.version_of(wanted.name)) and _versions_of(wanted).contains(version, prereleases=True)
            for wanted in filter(None, map(as_requirement, text.splitlines()))
            if not wanted.marker or wanted.marker.evaluate(python.markers)
        )


def _versions_of(wanted: Requirement) -> SpecifierSet:
    wheel = re.search(r"(?:^|/)[^/-]+-([^/-]+)-[^/]+\.whl$", unquote(wanted.url or ""))
    return SpecifierSet(f"==={wheel[1]}") if wheel else wanted.specifier


def environment_python(requirements: Requirements, tree: Callable[[], Path], scratch: Scratch) -> str:
    """An environment that points into a tree is good for this run only."""
    from filelock import FileLock

    if requirements.needs_the_tree:
        return _install(requirements, scratch.new_path("environment"), tree(), scratch)
    home = cache_directory() / f"python{job_python().markers['python_version']}-{requirements.digest}"
    home.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not ((home / "complete").exists() and Path(python_in(home)).exists()):
            shutil.rmtree(home, ignore_errors=True)
            source = scratch.new_directory("requirements")
            for name, text in requirements.files.items():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                (source / name).write_text(text, encoding="utf-8")
            _install(requirements, home, source, scratch)
            (home / "complete").touch()
    return python_in(home)


def cache_directory() -> Path:
    if chosen := os.environ.get("PERFGATE_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "perfgate")


def _install(requirements: Requirements, home: Path, source: Path, scratch: Scratch) -> str:
    from uv import find_uv_bin

    uv, first, python = find_uv_bin(), next(iter(requirements.files)), python_in(home)
    listing = source / first
    if requirements.is_extract:
        listing = scratch.new_directory("requirements") / first
        listing.write_text(requirements.files[first], encoding="utf-8")
    options, env = as_pip_would(list(requirements.files.values()))
    for command in (
        [uv, "venv", "--quiet", "--no-project", "--python", job_python().path, str(home)],
        [
            uv,
            "pip",
            "install",
            "--quiet",
            *options,
            "--python",
            python,
            "--requirement",
            str(listing),
            requirements.numpy,
        ],
    ):
        scratch.run(f"installing {first}", command, source, env, INSTALL_TIMEOUT_S)
    return python


def python_in(home: Path) -> str:
    return str(home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))
