"""The files of one side: the working tree as it is, or a commit written out to a temporary folder."""

import os
import posixpath
import shutil
from collections.abc import Callable, Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from more_itertools import chunked

from perfgate.errors import PerfgateError
from perfgate.git.lfs import is_pointer, smudge
from perfgate.git.repository import Repository
from perfgate.system.janitor import remove
from perfgate.system.job_python import lies_in_an_environment
from perfgate.system.scratch import Scratch

PLAIN, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
MAX_LINKS = 16
PATHS_A_CALL = 100  # A command line has a limit.


class Entry(NamedTuple):
    mode: str
    id: str


class Tree:
    """One side's files. Paths are relative to the repository's root, with forward slashes."""

    def __init__(self, repository: Repository, root: Path, scratch: Scratch) -> None:
        self.repository, self.root, self.scratch = repository, root, scratch
        self._own_folders: list[Path] = []
        self.borrowed: set[str] = set()  # The files that another tree has lent it.
        self.tracked = cache(self._tracked)

    def borrow(self, path: str, source: Path) -> None:
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self.root / path)
        self.borrowed.add(path)

    def new_directory(self, stem: str) -> Path:
        """Makes a temporary folder that belongs to this side, and is removed with it."""
        self._own_folders.append(self.scratch.new_directory(stem))
        return self._own_folders[-1]

    def find(self, path: str) -> Path | None:
        """The file on disk, perhaps still an LFS pointer. None if this side does not have it."""
        return self.root / path if (self.root / path).is_file() else None

    def whole(self) -> Path:
        """The root, with every file in place, for programs to run in."""
        return self.root

    def _tracked(self) -> dict[str, Entry]:
        return {}

    @cached_property
    def submodules(self) -> list[str]:
        return [path for path, entry in self.tracked().items() if entry.mode == SUBMODULE]

    def is_ignored(self, path: str) -> bool:
        """Whether a file on disk is one that git leaves out, so that another checkout would not have it."""
        return False

    def listed(self) -> list[str]:
        """The files that are tracked, or would be after `git add --all`."""
        return list(self.tracked())

    def changed_since(self, other: "Tree") -> set[str]:
        """Lists the paths at which two trees differ, with the files that this one has not yet added to git."""
        was = other.tracked()
        now = self.tracked()
        return {path for path in {*was, *self.listed()} if path not in was or was[path] != now.get(path)}

    def has(self, path: str) -> bool:
        """Whether git tracks a file, a folder, or a link or submodule above one."""
        path = path.rstrip("/")
        tracked = self.tracked()
        return path in tracked or any(each.startswith(f"{path}/") or path.startswith(f"{each}/") for each in tracked)

    def holds(self, path: str) -> bool:
        """Whether git tracks the file that a path leads to, here or in a submodule."""
        real = (self.root / path).resolve()
        if not real.is_relative_to(self.root):
            return False
        inner = real.relative_to(self.root).as_posix()
        return inner in self.tracked() or self._is_in_a_submodule(inner)

    def _is_in_a_submodule(self, path: str) -> bool:
        return any(path.startswith(f"{folder}/") for folder in self.submodules)

    def writable(self, path: str) -> Path:
        """Where perfgate may put the real content of `path`."""
        return self.root / path

    def pointers(self) -> list[str]:
        """Lists the tracked files, here and in submodules, that are still Git LFS pointers."""
        with_magic = {"GIT_LITERAL_PATHSPECS": "0"}
        listed = Repository(self.whole()).paths("ls-files", "-z", "--", ":(attr:filter=lfs)", env=with_magic)
        found = [path for path in listed if is_pointer(self.root / path) and not (self.root / path).is_symlink()]
        for folder in self.submodules:
            if (self.root / folder / ".git").exists():
                inner = WorkingTree(Repository(self.root / folder), self.scratch)
                found += [f"{folder}/{path}" for path in inner.pointers()]
        return found

    def read(self, path: str) -> bytes | None:
        found = self.find(path)
        return found.read_bytes() if found else None

    def file(self, path: str) -> Path:
        found = self.find(path)
        if found is None:
            raise self.missing(path)
        return self._real_content(path, found) if is_pointer(found) else found

    def with_companions(self, path: str, companions: Callable[[Path], list[str]]) -> list[Path]:
        """A file and then those that it names from its own folder, laid out so that it finds them."""
        main = self.file(path)
        named = (posixpath.join(posixpath.dirname(path), name) for name in companions(main))
        files = {path: main} | {name: self.file(name) for name in named if self.find(name)}
        if all(file == self.find(name) for name, file in files.items()):
            return list(files.values())
        return [self._real_content(name, file) for name, file in files.items()]

    def missing(self, path: str) -> PerfgateError:
        """Makes the error for a file that is not there."""
        fix = "Paths start at the repository's root; for a file that is generated, add `build:`"
        if self._is_in_a_submodule(path):
            fix = "It lies in a submodule; run `git submodule update --init`, or check out with `submodules: true`"
        return PerfgateError(f"there is no file {path}. {fix}")

    def _real_content(self, path: str, found: Path, insist: bool = True) -> Path:
        target = self.writable(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not is_pointer(target):
            return target
        if not is_pointer(found):
            return Path(shutil.copyfile(found, target))
        folders = (self.repository.root / folder for folder in Path(path).parents)
        owner = next((folder for folder in folders if (folder / ".git").exists()), self.repository.root)
        mode = found.stat().st_mode
        inner = os.path.relpath(self.repository.root / path, owner)
        smudge(Repository(owner), inner, found.read_bytes(), target, insist)
        target.chmod(mode)
        return target

    def fill_pointer(self, path: str, insist: bool) -> bool:
        """Puts an LFS file's content where programs look for it. False if the user's LFS settings leave it out."""
        place = self.root / path
        content = self._real_content(path, place, insist)
        if is_pointer(content):
            return False
        if content != place:
            pointer = place.read_bytes()
            try:
                shutil.copyfile(content, place)
            finally:
                self.scratch.restore_later(place, pointer)
        return True

    def prefetch(self, paths: Iterable[str]) -> None:
        """Fetches files in one batch, if they are missing from a partial clone."""


class Folder(Tree):
    """Files that are named on the command line. Nothing is asked of git."""

    def __init__(self, root: Path, scratch: Scratch) -> None:
        super().__init__(Repository(root), root, scratch)

    def pointers(self) -> list[str]:
        return []

    def missing(self, path: str) -> PerfgateError:
        return PerfgateError(f"there is no file {path}. Check the path")

    def _real_content(self, path: str, found: Path, insist: bool = True) -> Path:
        raise PerfgateError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull`")


class WorkingTree(Tree):
    """The user's checkout, with its uncommitted changes."""

    def __init__(self, repository: Repository, scratch: Scratch) -> None:
        super().__init__(repository, repository.root, scratch)
        self._mirror = scratch.new_path("head")

    def find(self, path: str) -> Path | None:
        if found := super().find(path):
            return found
        return self._committed.find(path) if posixpath.normpath(path) in self._left_out else None

    def prefetch(self, paths: Iterable[str]) -> None:
        if wanted := [path for path in paths if path in self._left_out]:
            self._committed.prefetch(wanted)

    @cached_property
    def _left_out(self) -> set[str]:
        """The files that a sparse checkout leaves out. They still count, or a pin or an approval would seem gone."""
        if self.repository.maybe("config", "--bool", "core.sparseCheckout") != "true":
            return set()
        return {entry[2:] for entry in self.repository.paths("ls-files", "-t", "-z") if entry.startswith("S ")}

    @cached_property
    def _committed(self) -> "CommitTree":
        return CommitTree(self.repository, "HEAD", self.scratch)

    def writable(self, path: str) -> Path:
        return self._mirror.joinpath(
            *(part.replace("..", "up") for part in Path(path).parts if part != Path(path).anchor)
        )

    def is_ignored(self, path: str) -> bool:
        return any(each.as_posix() in self._ignored for each in (Path(path), *Path(path).parents))

    @cached_property
    def _ignored(self) -> set[str]:
        """The files that git ignores. A folder is listed if a pattern names it, not if merely all its files are."""
        status = "status", "--porcelain", "-z", "--ignored=matching", "--untracked-files=normal"
        found = set[str]()
        for folder in (".", *self.submodules):
            if (self.root / folder / ".git").exists():
                entries = Repository(self.root / folder).paths(*status)
                found.update(Path(folder, entry[3:]).as_posix() for entry in entries if entry.startswith("!! "))
        return found

    def listed(self) -> list[str]:
        return [*self.tracked(), *self._untracked]

    @cached_property
    def _untracked(self) -> list[str]:
        """Installed packages are no part of a change, even if git does not ignore their folder."""
        paths = self.repository.paths("ls-files", "--others", "--exclude-standard", "-z")
        folders = set(map(posixpath.dirname, paths))
        installed = {folder for folder in folders if lies_in_an_environment(self.root / folder, self.root)}
        return [path for path in paths if posixpath.dirname(path) not in installed]

    def _tracked(self) -> dict[str, Entry]:
        """Those that `git commit --all` would have made when this run first asked."""
        listed = (line.split("\t", 1) for line in self.repository.paths("ls-files", "--stage", "-z"))
        entries = {path: Entry(*facts.split()[:2]) for facts, path in listed}
        files = []
        for path in set(self.repository.paths("ls-files", "--modified", "-z")):
            place = self.root / path
            if place.is_symlink():
                target = self.repository.output("hash-object", "--stdin", stdin=os.fsencode(place.readlink()))
                entries[path] = Entry(LINK, target.decode().strip())
            elif not os.path.lexists(place):
                entries.pop(path, None)
            elif place.is_file() and entries[path].mode not in (LINK, SUBMODULE):
                files.append(path)
        for batch in chunked(files, PATHS_A_CALL):
            ids = self.repository.text("hash-object", "--", *batch).split()
            entries |= {path: entries[path]._replace(id=each) for path, each in zip(batch, ids, strict=True)}
        return entries


class CommitTree(Tree):
    """A commit, written to a temporary folder as its files are asked for. The user's checkout is never touched."""

    def __init__(self, repository: Repository, commit: str, scratch: Scratch, root: Path | None = None) -> None:
        super().__init__(repository, root or scratch.new_path("tree"), scratch)
        self.root.mkdir(parents=True, exist_ok=True)
        self.commit, self._is_whole = commit, False
        self._submodule = cache(self._open_submodule)
        self.looked_up: set[str] = set()  # Every path that was looked up, and those that links led to.

    def _tracked(self) -> dict[str, Entry]:
        listed = (line.split("\t", 1) for line in self.repository.paths("ls-tree", "-r", "-z", self.commit))
        return {path: Entry(*facts.split()[::2]) for facts, path in listed}

    def is_ignored(self, path: str) -> bool:
        return not self.holds(path)

    def find(self, path: str) -> Path | None:
        # What lies outside the tree is the same file for both sides, and so not this side's own.
        if not (target := self.root / path).resolve().is_relative_to(self.root):
            return None
        self.looked_up |= {posixpath.normpath(path), target.resolve().relative_to(self.root).as_posix()}
        if not (self._is_whole or target.exists()):
            self._write_out(path, target)
        return target if target.is_file() else None

    def prefetch(self, paths: Iterable[str]) -> None:
        if not self._is_whole and self.repository.is_partial:
            entries = (self.tracked().get(path) for path in paths if not (self.root / path).exists())
            self.repository.prefetch([entry.id for entry in entries if entry and entry.mode != SUBMODULE])

    def _write_out(self, path: str, target: Path, links: int = 0) -> None:
        parts = posixpath.normpath(path).split("/")
        self.looked_up.add("/".join(parts))
        for depth in range(1, len(parts) + 1):
            name, rest = "/".join(parts[:depth]), parts[depth:]
            mode, object_id = self.tracked().get(name, ("", ""))
            if mode == LINK and links < MAX_LINKS:
                link = os.fsdecode(self.repository.blob(object_id, name))
                self._write_out(posixpath.join(posixpath.dirname(name), link, *rest), target, links + 1)
            elif mode == SUBMODULE and rest and (submodule := self._submodule(name)):
                submodule._write_out("/".join(rest), target, links)
            elif mode.startswith("100") and not rest:
                target.parent.mkdir(parents=True, exist_ok=True)
                self.repository.blob(object_id, f"{name} at {self.commit[:7]}", target)

    def _open_submodule(self, path: str) -> "CommitTree | None":
        inner = Repository(self.repository.root / path)
        if not (inner.root / ".git").exists():
            return None
        return CommitTree(inner, inner.ensure(self.tracked()[path].id), self.scratch, self.root / path)

    def whole(self) -> Path:
        if not self._is_whole:
            self.prefetch(self.tracked())
            self._check_out()
            self._is_whole = True
            for path, entry in self.tracked().items():
                if entry.mode == SUBMODULE and (submodule := self._submodule(path)):
                    submodule.whole()
                elif entry.mode == LINK:
                    self._keep_link_inside(self.root / path)
        return self.root

    def remove(self) -> None:
        for folder in (self.root, *self._own_folders):
            remove(folder)

    def _keep_link_inside(self, link: Path) -> None:
        """Points a link that leads into the working tree, by an absolute path, at the same place in this tree."""
        if link.is_symlink() and (target := link.readlink()).is_relative_to(self.repository.root):
            link.unlink()
            link.symlink_to(self.root / target.relative_to(self.repository.root))

    def _check_out(self) -> None:
        """Writes out every file, with a repository that borrows the user's objects, for builds that ask git."""
        own, source = Repository(self.root), self.repository
        hashes, _, folder = source.text("rev-parse", "--show-object-format", "--git-common-dir").partition("\n")
        own.output("init", "--quiet", "--template=", env={"GIT_DEFAULT_HASH": hashes})
        common = source.root / folder
        (self.root / ".git/objects/info/alternates").write_bytes(os.fsencode(common / "objects"))
        if (common / "shallow").exists():
            shutil.copyfile(common / "shallow", self.root / ".git/shallow")
        if tags := source.output("for-each-ref", "--format=update %(refname) %(objectname)", "refs/tags"):
            own.output("update-ref", "--stdin", stdin=tags)
        own.text("update-ref", "--no-deref", "HEAD", self.commit)
        env = {"GIT_INDEX_FILE": str(self.root / ".git/index"), "GIT_LFS_SKIP_SMUDGE": "1"}
        plain = ("-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
        source.output(*plain, "read-tree", "--no-recurse-submodules", self.commit, env=env)
        source.output(*plain, "checkout-index", "--all", "--force", f"--prefix={self.root.as_posix()}/", env=env)
