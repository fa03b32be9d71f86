"""Checks what the sides really used, for anything that would let a change go unmeasured."""

import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perfgate.environments.installed import files_of
from perfgate.environments.venvs import cache_directory
from perfgate.kinds.dependencies import Dependencies
from perfgate.normalize.sample import Role
from perfgate.run.side import Side, SideError, UnequalSidesError
from perfgate.system.job_python import lies_in_an_environment
from perfgate.text import and_more

if TYPE_CHECKING:
    from perfgate.environments.pins import MovedPin

# Every worker reads these, and perfgate may be gating itself.
WORKER = str(Path(__file__).parents[1] / "worker")
NOT_FILES = ("/dev/", "/proc/", "/sys/", "/run/")
CODE = re.compile(r"\.(py|so|pyd|dylib|dll)(\.[\d.]+)?$")
VERSION_MODULE = re.compile(r"_*version_*")  # Build tools write it into the checkout, and it does no work.
INSTALLERS = {"pip", "setuptools", "wheel"}
ADD_A_BUILD = "Add a `build` that makes it on each side, such as `pip install --no-deps .`"


@dataclass(frozen=True)
class Usage:
    """The files and modules that one side's processes used."""

    read: Collection[str] = ()
    written: Collection[str] = ()
    modules: Mapping[str, str] = field(default_factory=dict)  # Each one's file, by name.
    missed: Collection[str] = ()  # The modules that were looked for in vain.
    is_a_workers: bool = False  # A worker imports numpy for itself.

    @classmethod
    def of_worker(cls, reply: Mapping[str, Any]) -> "Usage":
        return cls(reply["read"], reply.get("written", ()), reply.get("modules", {}), reply.get("missed", ()), True)

    @classmethod
    def of_log(cls, log: Path, also_read: Collection[str] = ()) -> "Usage":
        """Reads what each Python of a build or a command wrote as it ended."""
        lines = os.fsdecode(log.read_bytes()).split("\0")[:-1] if log.exists() else []
        pairs = [line.partition("\t")[::2] for line in lines]
        modules = {name: file for name, file in pairs if file}
        read = {*also_read, *(file for _, file in pairs if file)}
        return cls(read, (), modules, {name for name, _ in pairs} - modules.keys())

    @cached_property
    def real_paths(self) -> set[str]:
        """The files that were read, by their own names and by those that links lead to."""
        folders = {folder: os.path.realpath(folder) for folder in set(map(os.path.dirname, self.read))}
        paths = {os.path.join(folders[folder], name) for folder, name in map(os.path.split, self.read)}  # noqa: PTH118
        return {*paths, *map(os.path.realpath, filter(os.path.islink, paths))}

    def inside(self, root: Path) -> list[str]:
        prefix = f"{root}{os.sep}"
        paths = (each for each in self.real_paths if each.startswith(prefix) and not each.startswith(WORKER))
        return sorted(each.removeprefix(prefix).replace(os.sep, "/") for each in paths)

    def imports_numpy(self) -> bool:
        """Whether numpy may be more than the worker's own, as a module outside the standard library mentions it."""
        if not self.is_a_workers:
            return True
        others = (n for n in self.modules if n.partition(".")[0] not in {"numpy", *sys.stdlib_module_names})
        files = (Path(self.modules[name]) for name in others if not self.modules[name].startswith(WORKER))
        return any(file.is_file() and b"numpy" in file.read_bytes() for file in files)


def check_usage(sides: Mapping[Role, Side], used: Mapping[Role, Usage], checks_sources: bool = False) -> None:
    """Raises SideError if the sides' first runs show that comparing them would miss something."""
    head, own = Dependencies.of(sides[Role.HEAD]), used[Role.HEAD]
    tracked = head.tree.tracked()
    if checks_sources and (missing := [p for p in own.inside(head.tree.root) if p in tracked and not head.covers(p)]):
        raise SideError(
            Role.HEAD,
            f"the benchmark read {', '.join(missing[:10])}, which `sources` does not cover, "
            "so a change there would not be measured. Add it to `sources`",
        )
    for role, side in sides.items():
        if (other := Dependencies.of(side)).tree.root != head.tree.root and tracked:
            if taken := [path for path in used[role].inside(head.tree.root) if _is_the_heads_own(path, head)]:
                raise SideError(
                    Role.HEAD,
                    f"the {role}'s run read the head's {taken[0]}, so both sides would run the same. "
                    "Have the benchmark find its files by relative paths, or from __file__",
                )
            for problem in (*_unequal(head, own, other, used[role], role), *used_pins(other, used[role], head, own)):
                raise UnequalSidesError(role, problem)


def _is_the_heads_own(path: str, head: Dependencies) -> bool:
    """Whether a file in the head's tree is tracked, or is code that was made there."""
    file = head.tree.root / path
    is_shared = lies_in_an_environment(file, head.tree.root) or any(map(file.is_relative_to, head.view.folders.shared))
    is_shared = is_shared or bool(VERSION_MODULE.fullmatch(file.stem))
    is_made_there = CODE.search(path) and not is_shared and not file.is_relative_to(head.tree.scratch.directory)
    return path in head.tree.tracked() or bool(is_made_there and file.is_file())


def _unequal(head: Dependencies, own: Usage, other: Dependencies, theirs: Usage, role: Role) -> Iterator[str]:
    root, started = head.tree.root, head.tree.scratch.started_ns
    for name, file in ((n, Path(each)) for n, each in own.modules.items() if each.startswith(f"{root}{os.sep}")):
        path = file.relative_to(root).as_posix()
        if name in theirs.modules:
            continue
        is_left_over = (
            head.tree.is_ignored(path) and _is_the_heads_own(path, head) and file.stat().st_ctime_ns <= started
        )
        # A build may have found it up to date, and the other side may not have such a module yet.
        if is_left_over and (not head.inputs.benchmark.build or name in theirs.missed):
            yield f"only the head imported {path}, which git does not track and the {role} lacks. {ADD_A_BUILD}"
    for side, usage in ((head, own), (other, theirs)):
        unbuilt = (each for each in side.runs_in.own_packages.compiled if each in usage.missed)
        for name in (each for each in unbuilt if each not in usage.modules and not side.runs_in.built_packages()):
            yield f"{name} is compiled, and only the job's installed copy has it, so it was not run. {ADD_A_BUILD}"
    for path in _written_for_both(head, own, theirs):
        yield (
            f"{path} was written during this run and both sides used it, so they may run the same. Write it inside "
            "the checkout or in the temporary folder. If it is a download, list its folder under `shared_caches`"
        )


def _written_for_both(head: Dependencies, own: Usage, theirs: Usage) -> Iterator[str]:
    scratch = head.tree.scratch
    folders = scratch.directory, cache_directory(), *head.view.folders.shared
    shared = tuple(f"{each.resolve()}{os.sep}" for each in folders)
    both = own.real_paths & theirs.real_paths
    for reader, writer in ((own, theirs), (theirs, own)):
        both |= reader.real_paths & set(map(os.path.realpath, writer.written))
    for file in sorted(each for each in both if not each.startswith((*NOT_FILES, *shared))):
        with suppress(OSError):
            is_new = (status := Path(file).stat()).st_mtime_ns > scratch.started_ns and status.st_size
            if is_new and Path(file).is_file() and "__pycache__" not in file:
                yield file


def used_pins(
    base: Dependencies, bases: Usage, head: Dependencies, heads: Usage, are_of_builds: bool = False
) -> Iterator[str]:
    """Describes the packages that were used, and whose pins moved though both sides have one version."""

    def uses(side: Dependencies, usage: Usage, package: str) -> bool:
        environment = side.built_in if are_of_builds else side.runs_in
        if (are_of_builds and package in INSTALLERS) or (package == "numpy" and not usage.imports_numpy()):
            return False
        found = (environment.packages.installed() | environment.built_packages()).get(package)
        return not files_of(package, found, environment.packages.python).isdisjoint(usage.real_paths)

    def is_used(pin: "MovedPin") -> bool:
        """A package that only one side lists matters if the other gets it anyway."""
        sides = [*([(base, bases)] if pin.now else []), *([(head, heads)] if pin.was else [])]
        return any(uses(*side, package) for side in sides for package in pin.packages)

    if used := list(filter(is_used, base.unmet_pins)):
        yield moved_pin_error(used, base)


def moved_pin_error(pins: "Sequence[MovedPin]", base: Dependencies) -> str:
    named, path, moved = base.inputs.benchmark.requirements, pins[0].path, and_more(list(map(str, pins)))
    fix = f"Under `requirements`, name {path} in place of {named}" if named else f"Add `requirements: {path}`"
    if pins[0].packages & base.built_in.built_packages().keys():
        fix = f"The build installs its own version. Give it --no-deps, with `requirements: {path}`"
    if pins[0].is_condas and (named or not pins[0].is_a_runtime):
        fix = "Make the base's environment with conda, and pass its Python as --baseline-python"
    else:
        fix += ", or pass --baseline-python"
    return f"{moved}, but both sides would run on the version that is installed, so a slow upgrade would pass. {fix}"
