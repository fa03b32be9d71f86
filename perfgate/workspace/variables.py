"""The environment of a side's programs, in which nothing leads into another side's tree or private folders."""

import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from perfgate.git.access import trust_in, with_settings
from perfgate.git.trees import CommitTree, Tree
from perfgate.system.job_python import is_source
from perfgate.system.scratch import child_environment

# These belong to the job, even where it keeps them inside the checkout, unless git tracks what they name.
JOB_VARIABLES = re.compile(
    r"^(HF_HOME|TORCH_HOME|(PIP|UV)_CACHE_DIR|(HF_HUB|HF_DATASETS|TRANSFORMERS)_CACHE)$"
    r"|CREDENTIAL|CERT|CA_BUNDLE|KUBECONFIG|NETRC|TOKEN(?!I[SZ])|SECRET|_KEY"
)
# These may name a folder around the checkout, as GITHUB_WORKSPACE does when the checkout has a `path`.
WORKSPACE_VARIABLES = re.compile(r"WORKSPACE|PROJECT|CHECKOUT|SOURCE|SRC|ROOT|BUILD|REPO")
BEFORE_A_PATH = r"""^|[\s:;=,"'(]|-[A-Za-z]|file://"""
REST_OF_A_PATH = r"""(?:[/\\][^\s:;,"')]*)?(?![^\s:;,"')])"""
# Within the cache folder. These hold downloads, or are keyed by content. The first four are made if they are missing.
DOWNLOAD_CACHES = (
    *("huggingface", "torch/hub", "pip", "uv", "perfgate", "pypoetry", "pdm", "rattler", "ms-playwright"),
    *("whisper", "clip", "kagglehub", "modelscope", "llama.cpp", "ccache", "sccache", "go-build", "bazelisk"),
)
DOWNLOAD_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME")


class PrivateFolders:
    """One tree's own temporary, cache and home folders, so that nothing which it writes there reaches another side.

    Its home has a link to every entry of the user's, so settings and credentials still work.
    """

    def __init__(self, tree: Tree, shared_caches: Sequence[str]) -> None:
        self._tree = tree
        self._shared_caches = shared_caches
        caches = [os.environ.get("XDG_CACHE_HOME"), Path.home() / ".cache"]
        if sys.platform == "darwin":
            caches.append(Path.home() / "Library/Caches")
        self._job_caches = list(dict.fromkeys(Path(each).absolute() for each in caches if each))

    @cached_property
    def shared(self) -> list[Path]:
        """The caches that every side may write and read."""
        names = [*DOWNLOAD_CACHES, *self._shared_caches, *filter(None, map(os.environ.get, DOWNLOAD_VARIABLES))]
        return [cache / Path(name).expanduser() for cache in self._job_caches for name in names]

    @cached_property
    def _own(self) -> dict[Path, Path]:
        """This side's folder for each of the job's, the innermost first."""
        root, home, tree = self._tree.new_directory("own"), Path.home(), self._tree
        own = {Path(tempfile.gettempdir()): root / "tmp"}
        own |= {cache: root / f"cache{number or ''}" for number, cache in enumerate(self._job_caches)}
        for folder in own.values():
            folder.mkdir()
        for name in (*DOWNLOAD_CACHES[:4], *self._shared_caches):
            if not (place := self._job_caches[0] / Path(name).expanduser()).suffix:
                with suppress(OSError):
                    place.mkdir(parents=True, exist_ok=True)
        for cache, place in ((cache, each) for cache in self._job_caches for each in self.shared if each.exists()):
            with suppress(OSError, ValueError):
                (link := own[cache] / place.relative_to(cache)).parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(place)
        if sys.platform != "win32" and home.is_dir():
            in_place = {cache: own[cache] for cache in self._job_caches} | {tree.repository.root: tree.root}
            _mirror(home, root / "home", in_place)
            own[home] = root / "home"
        return dict(sorted(own.items(), key=lambda pair: -len(pair[0].parts)))

    @property
    def variables(self) -> dict[str, str]:
        own, cache = self._own, self._own[self._job_caches[0]]
        variables = dict.fromkeys(("TMPDIR", "TEMP", "TMP"), own[Path(tempfile.gettempdir())])
        # Hugging Face copies a local model's code there, under the name of its folder.
        variables |= {"XDG_CACHE_HOME": cache, "HF_MODULES_CACHE": cache / "huggingface-modules"}
        variables |= {"HOME": own[Path.home()]} if Path.home() in own else {}
        return {name: str(path) for name, path in variables.items()}

    def counterpart(self, path: Path) -> Path:
        """Gives the place that stands for `path` on this side, if it lies in one of the job's folders."""
        return next((own / path.relative_to(job) for job, own in self._own.items() if job in path.parents), path)

    def is_in_its_cache(self, path: Path) -> bool:
        return any(path.resolve().is_relative_to(self._own[cache]) for cache in self._job_caches if path.is_absolute())

    @cached_property
    def compiled(self) -> Path:
        """The folder for its bytecode and for the caches of compilers."""
        return self._tree.new_directory("compiled")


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
            _mirror(place, around, {self.working_root: self.tree.root})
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
        spellings = "|".join(map(re.escape, sorted(whole | short, key=len, reverse=True)))
        pattern = f"(?P<before>{BEFORE_A_PATH})(?:{spellings})(?P<rest>{REST_OF_A_PATH})"
        return re.compile(pattern, re.IGNORECASE if sys.platform == "win32" else 0)

    def _remapped_match(self, match: re.Match[str]) -> str:
        path = Path(os.path.normpath(f"{self.working_root}{match['rest']}"))
        if not is_source(path, self.working_root) or path.is_relative_to(self.tree.scratch.directory):
            return match[0]
        return f"{match['before']}{self.tree.root}{match['rest']}"


def _mirror(folder: Path, target: Path, in_place: Mapping[Path, Path]) -> None:
    """Makes a folder of links to all that another holds. `in_place` gives other targets for some paths within it."""
    target.mkdir()
    on_the_way = {folder / path.relative_to(folder).parts[0] for path in in_place if folder in path.parents}
    with suppress(OSError):  # Without links, the side finds nothing there, and says so.
        for entry in {*(folder.iterdir() if folder.is_dir() else ()), *on_the_way}:
            if entry in on_the_way and entry not in in_place:
                _mirror(entry, target / entry.name, in_place)
            else:
                (target / entry.name).symlink_to(in_place.get(entry, entry))
