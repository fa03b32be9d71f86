"""A side's own temporary, cache and home folders, so that nothing which it writes there reaches another side."""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from perfgate.git.trees import Tree

# Within the cache folder. These hold downloads, or are keyed by content. The first four are made if they are missing.
DOWNLOAD_CACHES = (
    *("huggingface", "torch/hub", "pip", "uv", "perfgate", "pypoetry", "pdm", "rattler", "ms-playwright"),
    *("whisper", "clip", "kagglehub", "modelscope", "llama.cpp", "ccache", "sccache", "go-build", "bazelisk"),
)
DOWNLOAD_VARIABLES = ("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TRANSFORMERS_CACHE", "TORCH_HOME")


class PrivateFolders:
    """One tree's folders. Its home has a link to every entry of the user's, so settings and credentials still work."""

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
            mirror(home, root / "home", in_place)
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


def mirror(folder: Path, target: Path, in_place: Mapping[Path, Path]) -> None:
    """Makes a folder of links to all that another holds. `in_place` gives other targets for some paths within it."""
    target.mkdir()
    on_the_way = {folder / path.relative_to(folder).parts[0] for path in in_place if folder in path.parents}
    with suppress(OSError):  # Without links, the side finds nothing there, and says so.
        for entry in {*(folder.iterdir() if folder.is_dir() else ()), *on_the_way}:
            if entry in on_the_way and entry not in in_place:
                mirror(entry, target / entry.name, in_place)
            else:
                (target / entry.name).symlink_to(in_place.get(entry, entry))
