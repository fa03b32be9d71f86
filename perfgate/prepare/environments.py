"""Python environments built from a side's requirements with uv, and kept for the next run."""

import hashlib
import os
import posixpath
import re
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from perfgate.prepare.pins import runtime_pins
from perfgate.prepare.requirement_files import as_requirement, as_text, pip_lines
from perfgate.runtimes.runtime import Runtime
from perfgate.system.scratch import Scratch, child_environment

INSTALL_TIMEOUT_S = 3600
INCLUDE = re.compile(r"^\s*(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)", re.MULTILINE)
LOCAL = re.compile(r"^\s*(-e|--editable|\.|-f\s*\.|--find-links[\s=]+\.)|file:|^[^\s:#]+\.whl", re.MULTILINE)


@dataclass(frozen=True)
class Requirements:
    files: dict[str, str]  # The file and those that it includes, by path in the tree.

    @classmethod
    def read(cls, path: str, read: Callable[[str], bytes | None], runtime: Runtime) -> "Requirements | None":
        """Of a project or lock file, only the runtime's pin is taken."""
        if (content := read(path)) is None:
            return None
        if not path.endswith((".txt", ".in")):
            return cls({"requirements.txt": "\n".join(runtime_pins(path, content, runtime))})
        files, wanted = {}, [path]
        for name in wanted:
            if name not in files and (content := read(name)) is not None:
                files[name] = "\n".join(pip_lines(as_text(content)))
                folder = posixpath.dirname(name)
                wanted += [posixpath.normpath(posixpath.join(folder, each)) for each in INCLUDE.findall(files[name])]
        return cls(files)

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr([text.split() for text in self.files.values()]).encode()).hexdigest()[:20]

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

    def met_here(self) -> bool:
        """Whether the running interpreter already has all that is named."""
        lines = "\n".join(self.files.values()).splitlines()
        try:
            return all(
                wanted.specifier.contains(metadata.version(wanted.name), prereleases=True)
                for wanted in filter(None, map(as_requirement, lines))
                if not wanted.marker or wanted.marker.evaluate()
            )
        except metadata.PackageNotFoundError:
            return False


def environment_python(requirements: Requirements, tree: Callable[[], Path], scratch: Scratch) -> str:
    """An environment that points into a tree is good for this run only."""
    from filelock import FileLock

    if requirements.needs_the_tree:
        return _install(requirements, scratch.new_path("environment"), tree(), scratch)
    home = cache_directory() / f"{sys.implementation.cache_tag}-{requirements.digest}"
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
    for command in (
        [uv, "venv", "--quiet", "--no-project", "--python", sys.executable, str(home)],
        [uv, "pip", "install", "--quiet", "--python", python, "--requirement", str(source / first), requirements.numpy],
    ):
        scratch.run(f"installing {first}", command, source, child_environment(), INSTALL_TIMEOUT_S)
    return python


def python_in(home: Path) -> str:
    return str(home / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python"))
