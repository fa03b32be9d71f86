"""Where one side of a benchmark runs, and all that it depends on. `identical`, `history` and `--keep` all use that."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from perfgate.config.case import Case
from perfgate.environments.environment import Environment
from perfgate.environments.pins import MovedPin
from perfgate.errors import PerfgateError
from perfgate.git.trees import SUBMODULE, Tree
from perfgate.normalize.sample import Role
from perfgate.run.forks import ForkServers
from perfgate.run.side import Launch, Side
from perfgate.workspace.devices import Device, Step, filled_in
from perfgate.workspace.hashes import digest, source_paths, text_digest
from perfgate.workspace.inputs import Inputs
from perfgate.workspace.variables import SideView

SHARED_LIBRARIES = ("*.so", "*.so.*", "*.dylib", "*.dll")


@dataclass(frozen=True)
class Sources:
    """The files that `sources` covers in one tree, with their hashes."""

    plain: Mapping[str, str] = field(default_factory=dict)
    dot_files: Mapping[str, str] = field(default_factory=dict)  # The hashes of format 1 leave these out.

    @classmethod
    def of(cls, patterns: Sequence[str], tree: Tree, must_match: bool) -> "Sources":
        if not patterns:
            return cls()
        plain = {path: text_digest(tree.file(path)) for path in source_paths(patterns, tree, must_match)}
        tracked, globs = tree.tracked(), as_globs(patterns)
        # A submodule's commit stands for its dot files.
        hidden = (p for p in tree.listed() if "/." in f"/{p}" or (p in tracked and tracked[p].mode == SUBMODULE))
        covered = (p for p in hidden if p not in plain and any(fnmatchcase(p, each) for each in globs))
        return cls(plain, {path: _content_id(tree, path) for path in covered})


def as_globs(sources: Sequence[str]) -> list[str]:
    """Writes `sources` as patterns in which `*` also matches a slash or a leading dot."""
    globs = ["*" if each == "." else each.removeprefix("./").rstrip("/").replace("**/", "*") for each in sources]
    return [*globs, *(f"{each}/*" for each in globs)]


def _content_id(tree: Tree, path: str) -> str:
    found = tree.find(path)
    return text_digest(found) if found else tree.tracked()[path].id if path in tree.tracked() else ""


@dataclass(frozen=True, kw_only=True)
class Installation:
    """One side's files, packages and variables, after its build. What a run really used is checked against it."""

    role: Role
    name: str  # For {side}. No other version in the run has it.
    built: list[Path]  # A copy of the artifact's files, if the build makes one.
    seed: int
    device: Device
    forks: ForkServers
    inputs: Inputs
    view: SideView
    runs_in: Environment
    built_in: Environment
    packages_id: str | None  # Stands for the packages that it was given. None is the job's.
    steps: Sequence[Step]  # Those that may put its files where another side's go too.
    sources: Sources
    scripts: Mapping[str, str]  # The files that define the benchmark, with their hashes.
    unmet_pins: Sequence[MovedPin] = ()  # Those that moved after this side, though it has the head's version.

    @staticmethod
    def of(side: Side) -> "Installation":
        assert isinstance(side.installation, Installation)
        return side.installation

    @property
    def tree(self) -> Tree:
        return self.view.tree

    def command_line(self, case: Case) -> list[str]:
        """Fills in the case's sizes and the side's name, leads paths into the side's tree, and finds the program."""
        words = map(self.view.remapped, self.inputs.arguments)
        program, *arguments = (filled_in(word, case.dims, self.name) for word in words)
        variables = self.runs_in.variables(self.view.variables)
        return [find_program(program, self.tree.root, variables), *arguments]

    def turn(self, program: str) -> Callable[[], AbstractContextManager[None]] | None:
        """Returns what puts the side's files back before each turn of a program, which may run them elsewhere."""
        return partial(self.device.turn, self.steps, program) if self.steps else None

    def side(self, case: Case, launch: Launch, env: Mapping[str, str], is_bare: bool = False, **facts: Any) -> Side:
        """Makes a side that runs here, with `env` among its variables. `facts` are optional fields of `Side`.

        One that `is_bare` runs none of its tree's Python code, and so needs only its dependencies.
        """
        variables = self.view.variables if is_bare else self.runs_in.variables(self.view.variables)
        return Side(
            role=self.role,
            kind=case.benchmark.kind,
            launch=launch,
            root=self.tree.root,
            interpreter=self.runs_in.shared_python if is_bare else self.runs_in.python,
            installation=self,
            discovered=case.discovered,
            env={**variables, **env},
            timeout_s=case.benchmark.timeout_s,
            **facts,
        )

    def covers(self, path: str) -> bool:
        """Whether a change to a tracked file would be measured."""
        known = (self.sources.plain, self.sources.dot_files, self.scripts)
        return self.inputs.is_whole_tree or any(path in each for each in known)

    @cached_property
    def versions(self) -> Mapping[str, str]:
        return self.runs_in.versions()

    @cached_property
    def digest(self) -> str:
        """A hash of all that a side's fingerprint leaves out. It is empty if there is nothing."""
        facts = dict(self._of_native_code() if self.inputs.artifact else self._of_a_program())
        return digest(facts) if facts else ""

    def _of_a_program(self) -> Iterator[tuple[str, object]]:
        yield from self.sources.dot_files.items()
        for package in self.runs_in.built_packages().values():
            yield f"package {package.name}", package.content if package.local_origin else package.label

    def _of_native_code(self) -> Iterator[tuple[str, object]]:
        """Hashes every committed shared library and, if there is a build, its inputs."""
        if not self.inputs.libraries:
            return
        tree = self.tree
        is_built = bool(self.inputs.benchmark.build)
        yield from (*self.sources.plain.items(), *self.sources.dot_files.items())
        for path, entry in tree.tracked().items():
            is_a_library = any(fnmatchcase(path, each) for each in SHARED_LIBRARIES)
            if (is_built and self.inputs.is_whole_tree) or (is_a_library and path not in self.inputs.libraries):
                yield path, entry.id


def find_program(word: str, root: Path, env: Mapping[str, str]) -> str:
    """Finds a program from a side's own folder and PATH. Windows would use this process's, which are the head's."""
    suffixes = ["", *filter(None, env.get("PATHEXT", "").split(";"))]
    folders = env.get("PATH", "").split(os.pathsep) if Path(word).name == word else [""]
    if sys.platform == "win32":
        folders.insert(0, "")
        suffixes = suffixes if Path(word).suffix else suffixes[1:]
    for candidate in (root / folder / (word + suffix) for folder in folders for suffix in suffixes):
        if candidate.is_file() and os.access(candidate, os.X_OK):
            return str(candidate)
    raise PerfgateError(f"cannot start '{word}': there is no such program. Check its path, and that it is executable")


def identity_of(side: Side, files: str) -> str:
    """Hashes all that could make a side's speed differ from another's. `files` is a hash of its files and settings."""
    record = Installation.of(side)
    takes_packages_from_its_tree = side.runtime_folders or record.runs_in.packages.has_local_projects
    facts = files + record.digest, record.packages_id, str(side.root) if takes_packages_from_its_tree else None
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def are_identical(one: Side, other: Side) -> bool:
    """Whether two sides cannot differ in speed. That is known only of those that have a fingerprint."""
    if not (one.fingerprint and other.fingerprint) or Installation.of(other).unmet_pins:
        return False
    return identity_of(one, one.content or one.fingerprint) == identity_of(other, other.content or other.fingerprint)


def models_among(sources: Sequence[str], tree: Tree) -> list[Path]:
    """Finds the ONNX models that `sources` covers, which can complete a trace."""
    return [tree.root / path for path in source_paths(sources, tree, must_match=False) if path.endswith(".onnx")]
