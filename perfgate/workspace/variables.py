"""The environment of a side's programs, in which nothing leads into another side's tree."""

import os
import re
import shlex
import shutil
import sys
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from perfgate.git.access import trust_in, with_settings
from perfgate.git.trees import CommitTree, Tree
from perfgate.system.job_python import job_python
from perfgate.system.scratch import child_environment

REDIRECT = Path(__file__).parent / "redirect"
REDIRECT_VARIABLES = ("PYTHONPATH", "PERFGATE_HEAD_TREE", "PERFGATE_OWN_TREE")
# These belong to the job, even where it keeps them inside the checkout, unless git tracks what they name.
JOB_VARIABLES = re.compile(
    r"^(TMPDIR|TEMP|TMP|HF_HOME|TORCH_HOME|(PIP|UV)_CACHE_DIR|(HF_HUB|HF_DATASETS|TRANSFORMERS)_CACHE)$"
    r"|CREDENTIAL|CERT|CA_BUNDLE|KUBECONFIG|NETRC|TOKEN(?!I[SZ])|SECRET|_KEY"
)
# These may name a folder around the checkout, as GITHUB_WORKSPACE does when the checkout has a `path`.
WORKSPACE_VARIABLES = re.compile(r"WORKSPACE|PROJECT|CHECKOUT|SOURCE|SRC|ROOT|BUILD|REPO")
BEFORE_A_PATH = r"""^|[\s:;=,"'(]|-[A-Za-z]|file://"""
REST_OF_A_PATH = r"""(?:[/\\][^\s:;,"')]*)?(?![^\s:;,"')])"""


class SideView:
    """One side's environment variables and paths, remapped from the working tree and its commit to the side's own."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.working_root = tree, tree.repository.root
        self.is_head = tree.root == self.working_root

    def remapped(self, text: str) -> str:
        return text if self.is_head else self._paths_into_the_head.sub(self._remapped_match, text)

    def own_path(self, path: str) -> str:
        """Makes an absolute path into the checkout relative, as it means the same place in this side's tree."""
        place = Path(self.remapped(path))
        return place.relative_to(self.tree.root).as_posix() if place.is_relative_to(self.tree.root) else path

    def for_workers(self) -> dict[str, str]:
        return dict(self._variables)

    def for_programs(self, python: str) -> dict[str, str]:
        """Gives variables under which `python` on the PATH is the side's own, and imports the side's own code."""
        variables = self.for_workers()
        search = [variables.get("PATH", os.defpath), str(Path(python).parent)]
        is_on_the_path = python == job_python().path != sys.executable and "PERFGATE_PYTHON" not in variables
        is_last = is_on_the_path or (python == sys.executable == job_python().path and _has_active_environment())
        variables["PATH"] = os.pathsep.join(search if is_last else search[::-1])
        if not self.is_head:
            variables["PATH"] = self._with_launchers(variables["PATH"])
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, (str(REDIRECT), variables.get("PYTHONPATH"))))
            variables |= {"PERFGATE_HEAD_TREE": str(self.working_root), "PERFGATE_OWN_TREE": str(self.tree.root)}
        return variables

    def runtime_folders(self, module: str) -> tuple[Path, ...]:
        """Folders in this side's tree from which a worker would take the runtime, or the libraries under it."""

        def folders(*names: str) -> list[Path]:
            entries = (entry for name in names for entry in self._variables.get(name, "").split(os.pathsep) if entry)
            places = ((self.tree.root / entry).resolve() for entry in entries)
            return [
                each
                for each in places
                if each.is_relative_to(self.tree.root) and not _is_installed(each, self.tree.root)
            ]

        def at_the_head(folder: Path) -> Path:
            return self.working_root / folder.relative_to(self.tree.root)

        imports = [folder for folder in folders("PYTHONPATH") if (at_the_head(folder) / module).exists()]
        found = (*imports, *folders("LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH"))
        if found:
            self.tree.whole()
        return found

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = child_environment()
        if isinstance(self.tree, CommitTree):
            head = self.tree.repository.commit("HEAD")
            for name, value in variables.items():
                if value == head:
                    variables[name] = self.tree.commit
                elif WORKSPACE_VARIABLES.search(name) and (around := self._folder_around_the_head(value)):
                    variables[name] = str(self._mirror(around))
                elif not JOB_VARIABLES.search(name) or self._names_tracked_files(value):
                    variables[name] = os.pathsep.join(map(self._through_links, self.remapped(value).split(os.pathsep)))
        return with_settings(variables, trust_in(self.working_root)) | {"PWD": str(self.tree.root)}

    def _names_tracked_files(self, value: str) -> bool:
        place = Path(os.path.realpath(value))
        if not Path(value).is_absolute() or self.working_root not in place.parents:
            return False
        inner = place.relative_to(self.working_root).as_posix()
        return any(f"{path}/".startswith(f"{inner}/") for path in self.tree.tracked())

    def _through_links(self, path: str) -> str:
        """A link from elsewhere may lead to any folder of the working tree."""
        real = os.path.realpath(path) if Path(path).is_absolute() else path
        return path if self.remapped(real) == real else self.remapped(real)

    def _with_launchers(self, search: str) -> str:
        """A PATH whose `python` takes up the redirect again, for a program that sets its own PYTHONPATH."""
        if sys.platform == "win32":
            return search
        folder = self.tree.scratch.new_directory("launchers")
        for name in ("python", "python3", f"python{job_python().markers['python_version']}"):
            if real := shutil.which(name, path=search):
                redirect, real = shlex.quote(str(REDIRECT)), shlex.quote(str(Path(real).absolute()))
                script = f'#!/bin/sh\nPYTHONPATH={redirect}${{PYTHONPATH:+:$PYTHONPATH}} exec {real} "$@"\n'
                (folder / name).write_bytes(os.fsencode(script))
                (folder / name).chmod(0o755)
        return os.pathsep.join((str(folder), search))

    @cached_property
    def _paths_into_the_head(self) -> re.Pattern[str]:
        """The working tree may also go by names that lead through links."""
        named = {Path(part) for value in os.environ.values() for part in value.split(os.pathsep)}
        folders = {folder for path in named if path.is_absolute() for folder in (path, *path.parents)}
        roots = {self.working_root, *(each for each in folders if Path(os.path.realpath(each)) == self.working_root)}
        whole = {spelling for root in roots for spelling in (str(root), root.as_posix())}
        at_home = [root.relative_to(Path.home()).as_posix() for root in roots if Path.home() in root.parents]
        short = {f"{home}/{rest}" for rest in at_home for home in ("~", "$HOME", "${HOME}")}
        spellings = sorted(whole | short, key=len, reverse=True)
        return re.compile(
            f"(?P<before>{BEFORE_A_PATH})(?:{'|'.join(map(re.escape, spellings))})(?P<rest>{REST_OF_A_PATH})",
            re.IGNORECASE if sys.platform == "win32" else 0,
        )

    def _remapped_match(self, match: re.Match[str]) -> str:
        path = Path(os.path.normpath(f"{self.working_root}{match['rest']}"))
        is_shared = not path.is_relative_to(self.working_root) or path.is_relative_to(self.tree.scratch.directory)
        if is_shared or _is_installed(path, self.working_root):
            return match[0]
        return f"{match['before']}{self.tree.root}{match['rest']}"

    def _folder_around_the_head(self, value: str) -> Path | None:
        folder = Path(os.path.realpath(value))
        return folder if Path(value).is_absolute() and folder in self.working_root.parents[:-1] else None

    def _mirror(self, around: Path) -> Path:
        """A folder of links to all that `around` holds, but with this side's tree in the place of the head's."""
        mirror = inner = self.tree.scratch.new_path("workspace")
        with suppress(OSError):  # Without links, the side finds nothing there, and says so.
            for step in self.working_root.relative_to(around).parts:
                inner.mkdir()
                for entry in around.iterdir():
                    if entry.name != step:
                        (inner / entry.name).symlink_to(entry)
                around, inner = around / step, inner / step
            inner.symlink_to(self.tree.root, target_is_directory=True)
        return mirror


def _is_installed(path: Path, root: Path) -> bool:
    """Whether a path inside the checkout lies in an environment of installed packages, which every side shares."""
    folders = (folder for folder in (path, *path.parents) if root in folder.parents)
    return any(
        folder.name == "node_modules" or any(os.path.lexists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))
        for folder in folders
    )


def _has_active_environment() -> bool:
    """Whether the user has an environment of their own active."""
    return any(name in os.environ for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "pythonLocation"))
