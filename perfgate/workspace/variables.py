"""The environment of a side's programs, in which nothing leads into another side's tree."""

import os
import re
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from perfgate.git.access import trust_in, with_settings
from perfgate.git.trees import CommitTree, Tree
from perfgate.system.job_python import is_source
from perfgate.system.scratch import child_environment
from perfgate.workspace.folders import PrivateFolders, mirror

# These belong to the job, even where it keeps them inside the checkout, unless git tracks what they name.
JOB_VARIABLES = re.compile(
    r"^(HF_HOME|TORCH_HOME|(PIP|UV)_CACHE_DIR|(HF_HUB|HF_DATASETS|TRANSFORMERS)_CACHE)$"
    r"|CREDENTIAL|CERT|CA_BUNDLE|KUBECONFIG|NETRC|TOKEN(?!I[SZ])|SECRET|_KEY"
)
# These may name a folder around the checkout, as GITHUB_WORKSPACE does when the checkout has a `path`.
WORKSPACE_VARIABLES = re.compile(r"WORKSPACE|PROJECT|CHECKOUT|SOURCE|SRC|ROOT|BUILD|REPO")
BEFORE_A_PATH = r"""^|[\s:;=,"'(]|-[A-Za-z]|file://"""
REST_OF_A_PATH = r"""(?:[/\\][^\s:;,"')]*)?(?![^\s:;,"')])"""


class SideView:
    """One side's environment variables and paths, remapped from the working tree and its commit to the side's own."""

    def __init__(self, tree: Tree, shared_caches: Sequence[str] = ()) -> None:
        self.folders = PrivateFolders(tree, shared_caches)
        self.tree, self.working_root = tree, tree.repository.root
        self.is_head = tree.root == self.working_root

    def remapped(self, text: str) -> str:
        return text if self.is_head else self._paths_into_the_head.sub(self._remapped_match, text)

    def own_path(self, path: str) -> str:
        """Makes an absolute path into the checkout relative, as it means the same place in this side's tree."""
        place = Path(self.remapped(path))
        return place.relative_to(self.tree.root).as_posix() if place.is_relative_to(self.tree.root) else path

    @property
    def variables(self) -> dict[str, str]:
        return self._variables | self.folders.variables

    def runtime_folders(self, module: str) -> tuple[Path, ...]:
        """Folders in this side's tree from which a worker would take the runtime, or the libraries under it."""
        root = self.tree.root
        found = []
        for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "DYLD_LIBRARY_PATH"):
            entries = filter(None, self._variables.get(name, "").split(os.pathsep))
            places = ((root / entry).resolve() for entry in entries)
            for folder in (place for place in places if is_source(place, root)):
                if name != "PYTHONPATH" or (self.working_root / folder.relative_to(root) / module).exists():
                    found.append(folder)
        if found:
            self.tree.whole()
        return tuple(found)

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = child_environment()
        if isinstance(self.tree, CommitTree):
            variables = {name: self._own_value(name, value, self.tree.commit) for name, value in variables.items()}
        return with_settings(variables, trust_in(self.working_root)) | {"PWD": str(self.tree.root)}

    def _own_value(self, name: str, value: str, commit: str) -> str:
        if name == "HOME":  # The side has its own.
            return value
        if value == self.tree.repository.head:
            return commit
        place = Path(os.path.realpath(value) if Path(value).is_absolute() else value)
        if WORKSPACE_VARIABLES.search(name) and place in self.working_root.parents[:-1]:
            around = self.tree.scratch.new_path("workspace")
            mirror(place, around, {self.working_root: self.tree.root})
            return str(around)
        if JOB_VARIABLES.search(name) and not self._has_tracked_files(place):
            return value
        return os.pathsep.join(map(self._through_links, self.remapped(value).split(os.pathsep)))

    def _has_tracked_files(self, place: Path) -> bool:
        if self.working_root not in place.parents:
            return False
        inner = place.relative_to(self.working_root).as_posix()
        return any(f"{path}/".startswith(f"{inner}/") for path in self.tree.tracked())

    def _through_links(self, path: str) -> str:
        """A link from elsewhere may lead to any folder of the working tree."""
        real = os.path.realpath(path) if Path(path).is_absolute() else path
        return path if self.remapped(real) == real else self.remapped(real)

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
        if not is_source(path, self.working_root) or path.is_relative_to(self.tree.scratch.directory):
            return match[0]
        return f"{match['before']}{self.tree.root}{match['rest']}"
