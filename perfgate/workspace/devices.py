"""Runs `build` and `deploy`, and repeats before a side's turn those that may write where another side's do."""

import os
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from perfgate.git.trees import CommitTree, Tree
from perfgate.normalize.sample import Role
from perfgate.options import Progress
from perfgate.workspace.variables import SideView

SIDE_VARIABLE = "PERFGATE_SIDE"
SIDE = re.compile(r"(?<!\$)\{side\}")
SHARED = ""  # The place of every step that does not name its side.
NAMES_A_REMOTE_TOOL = re.compile(r"(^|[\s;&|(/])(adb|ssh|scp|sftp|rsync)(\.exe)?\s")


def filled_in(text: str, dims: Mapping[str, int], side: str) -> str:
    """Puts a case's sizes and a side's name in the place of theirs."""
    for dim, size in dims.items():
        text = text.replace(f"{{{dim}}}", str(size))
    return SIDE.sub(side, text)


def names_its_side(text: str) -> bool:
    return bool(SIDE.search(text)) or SIDE_VARIABLE in text


@dataclass(frozen=True)
class Step:
    """A side's `build` or `deploy`."""

    key: str
    as_written: str
    view: SideView
    command: str
    role: Role = field(compare=False)
    variables: Mapping[str, str] = field(compare=False, repr=False)
    timeout_s: float = field(compare=False)

    @property
    def place(self) -> str:
        """Where it may write: under its side's name if each of its commands ends in that, or else anywhere."""
        commands = filter(str.strip, re.split(r"&&|;|\n", self.as_written))
        is_apart = all(names_its_side(command.split()[-1]) for command in commands)
        return self.variables[SIDE_VARIABLE] if is_apart else SHARED


class Device:
    """All that lies outside the sides' own folders, such as a phone. One serves a whole run."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._repeated: set[str] = set()
        self._names: dict[Tree, str] = {}
        self._holders: dict[str, list[Step]] = {}  # By place: the steps that wrote to it last.
        self._local_builds: set[str] = set()  # Those whose products are read where they were made.

    def name_of(self, tree: Tree, role: Role) -> str:
        """Gives a tree the name of its first role, unless another version has that."""
        if tree not in self._names:
            is_free = role in tuple(Role) and role not in self._names.values()
            self._names[tree] = str(role) if is_free else f"v{len(self._names) + 1}"
        return self._names[tree]

    def run(self, step: Step) -> None:
        # A push that fails must not leave an old file to be measured.
        stops_at_errors = step.key == "deploy" and sys.platform != "win32"
        command = f"set -e\n{step.command}" if stops_at_errors else step.command
        what = f"the {step.key} `{step.as_written}`"
        step.view.tree.scratch.run(what, command, step.view.tree.whole(), step.variables, step.timeout_s)
        self._holders[step.place] = [step]

    @contextmanager
    def turn(self, steps: Sequence[Step], program: str) -> Iterator[None]:
        """Runs again those of a side's steps whose files another's may have replaced, for a turn of `program`."""
        steps = [step for step in steps if step.key == "deploy" or step.as_written not in self._local_builds]
        stale = [step for step in steps if step not in self._holders.get(step.place, ())]
        builds = [step for step in steps if step.key == "build"]
        self._repeat([step for step in stale if step in builds])
        # A build is local if a file that it made is read meanwhile, which its access time shows.
        products = _products_of(builds[0]) if builds else []
        for file in products:
            os.utime(file, ns=(0, file.stat().st_mtime_ns))
        self._repeat([step for step in stale if step not in builds])
        for step in steps:
            self._holders[step.place] = steps
        yield
        if Path(program) in products or any(file.is_file() and file.stat().st_atime_ns for file in products):
            self._local_builds.add(builds[0].as_written)

    def _repeat(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if step.place == SHARED and SHARED in self._holders and step.as_written not in self._repeated:
                self._repeated.add(step.as_written)
                why = "it may put files where the other side's go. To avoid that, put {side} in each destination"
                self._progress.step(f"repeating the {step.key} `{step.as_written}` before each turn, as {why}")
            self.run(step)


def _products_of(build: Step) -> list[Path]:
    """Lists the untracked files that a local build left in a fresh checkout. The working tree's could be any."""
    tree = build.view.tree
    if not isinstance(tree, CommitTree) or NAMES_A_REMOTE_TOOL.search(build.as_written):
        return []
    files = (Path(folder, name) for folder, _, names in os.walk(tree.root) for name in names)
    untracked = (file for file in files if not tree.holds(str(file)) and not file.is_symlink())
    return [file for file in untracked if {".git", "__pycache__"}.isdisjoint(file.parts)]
