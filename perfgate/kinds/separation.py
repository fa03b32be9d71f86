"""Judges what the sides' processes really loaded, for anything that would let a change go unmeasured."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from more_itertools import map_reduce

from perfgate.environments.installed import files_of, installed_in
from perfgate.environments.own_packages import is_the_repositorys, project_names
from perfgate.environments.venvs import cache_directory
from perfgate.kinds import kind_named
from perfgate.kinds.installation import Installation
from perfgate.kinds.unmet_pins import used_pins
from perfgate.normalize.sample import Role
from perfgate.run.side import Side, SideError, UnequalSidesError
from perfgate.run.usage import Usage
from perfgate.system.job_python import lies_in_an_environment
from perfgate.workspace.devices import NAMES_A_REMOTE_TOOL, SHARED, names_its_side

# Every worker reads these, and perfgate may be gating itself.
WORKER = str(Path(__file__).parents[1] / "worker")
NOT_FILES = ("/dev/", "/proc/", "/sys/", "/run/")
COMPILED = re.compile(r"\.(so|pyd|dylib|dll)(\.[\d.]+)?$")
CODE = re.compile(rf"\.py$|{COMPILED.pattern}")
# Build tools write these, and they do no work.
GENERATED = re.compile(r"(^|/)(_*version_*|\w*editable\w*)\.py$")
SITE = re.compile(r".*[/\\](?:site|dist)-packages")
MIN_COPY_BYTES = 100  # A shorter file may equal another by chance.
SAME = "so both sides would run the same"
ADD_A_BUILD = "Add a `build` that makes it on each side, such as `pip install --no-deps .`"


class Record:
    """One side, with what its processes used."""

    def __init__(self, side: Side, usage: Usage) -> None:
        self.side = side
        self.usage = usage
        self.declared = Installation.of(side)
        self.tree = self.declared.tree

    def programs(self) -> set[str]:
        found = (shutil.which(word, path=self.side.env.get("PATH")) for word in self.usage.started)
        return set(map(os.path.realpath, filter(None, found)))

    def read_in(self, root: Path) -> list[str]:
        return [path for path in self.usage.inside(root) if not str(root / path).startswith(WORKER)]


def check_usage(sides: Mapping[Role, Side], used: Mapping[Role, Usage]) -> None:
    """Raises SideError if comparing the sides would miss something. Only an UnequalSidesError can be waived."""
    records = {role: Record(side, used[role]) for role, side in sides.items()}
    head = records.pop(Role.HEAD)
    others = [other for other in records.values() if other.tree.root != head.tree.root and head.tree.tracked()]
    problems = [*_outside_its_sources(head), *_missing_from_the_cache(head)]
    for other in records.values():
        problems += _shared_ports(head, other)
    for other in others:
        problems += [*_read_from(head, other), *_read_from(other, head), *_missing_from_the_cache(other)]
        problems += _same_on_a_device(head)
        problems += [*_installed_for_both(head, other), *_copied_for_both(head, other), *_written_for_both(head, other)]
    if problems:
        raise SideError(Role.HEAD, problems[0])
    for other in others:
        problems += [*_left_over(head, other), *_compiled_only_in(head, other), *_compiled_only_in(other, head)]
        problems += used_pins(other.declared, other.usage, head.declared, head.usage)
        if problems:
            raise UnequalSidesError(other.side.role, problems[0])


def _outside_its_sources(head: Record) -> Iterator[str]:
    if kind_named(head.side.kind).reads_only_its_sources:
        tracked = head.tree.tracked()
        files = (path for path in head.read_in(head.tree.root) if path in tracked and (head.tree.root / path).is_file())
        if missing := [path for path in files if not head.declared.covers(path)]:
            read = f"the benchmark read {', '.join(missing[:10])}, which `sources` does not cover"
            yield f"{read}, so a change there would not be measured. Add it to `sources`"


def _missing_from_the_cache(record: Record) -> Iterator[str]:
    """Finds a package that the side has its own version of, and yet took from the job."""
    packages = record.declared.runs_in.packages
    job = installed_in(packages.python.package_path)
    for name in installed_in([packages.layer.site] if packages.layer else []).keys() & job.keys():
        if any(map(CODE.search, files_of(name, job[name], packages.python) & record.usage.real_paths)):
            fix = f"If files were removed from {cache_directory()}, remove the whole folder"
            yield f"the {record.side.role} loaded the job's {name} in place of its own version. {fix}"


def _shared_ports(head: Record, other: Record) -> Iterator[str]:
    for client, owner in ((head, other), (other, head)):
        for port in sorted(client.usage.connected & owner.usage.listening):
            fix = "Start the server with `server:`, which gives each side its own port, or have setup choose a free one"
            yield f"the {client.side.role} connected to the {owner.side.role}'s server on port {port}, {SAME}. {fix}"


def _same_on_a_device(head: Record) -> Iterator[str]:
    """Finds a command line that only reaches a device, on which nothing tells the sides apart."""
    line = " ".join([*head.declared.inputs.arguments, ""])
    is_repeated = any(step.place == SHARED for step in head.declared.steps)
    if NAMES_A_REMOTE_TOOL.search(line.partition(" ")[0] + " ") and not (is_repeated or names_its_side(line)):
        fix = "Push the files under `deploy` to a path with {side} in it, and run that path"
        yield f"the command runs the same on the device for every side. {fix}"


def _read_from(owner: Record, reader: Record) -> Iterator[str]:
    for path in reader.read_in(owner.tree.root):
        if _is_its_own(path, owner):
            read = f"the {reader.side.role}'s run read the {owner.side.role}'s {path}, {SAME}"
            yield f"{read}. Have the benchmark find its files by relative paths, or from __file__"


def _is_its_own(path: str, owner: Record) -> bool:
    """Whether a file in a side's tree is tracked, or is code that was made there."""
    tree = owner.tree
    file = tree.root / path
    if path in tree.tracked():
        return file.is_file()
    shared = [*owner.declared.view.folders.shared, *([tree.scratch.directory] if owner.declared.view.is_head else [])]
    is_shared = lies_in_an_environment(file, tree.root) or any(map(file.is_relative_to, shared))
    return bool(CODE.search(path)) and not GENERATED.search(path) and not is_shared and file.is_file()


def _installed_for_both(head: Record, other: Record) -> Iterator[str]:
    """Finds code of the repository's that both sides took from one installation, such as a command on the PATH."""
    tree = head.tree
    programs = head.programs() & other.programs()
    modules = {file for file in head.usage.real_paths & other.usage.real_paths if CODE.search(file)}
    modules = {file for file in modules if not GENERATED.search(file) and not file.startswith(WORKER)}
    sites = {Path(match[0]) for match in map(SITE.match, modules) if match}
    for prefix in (Path(program).parent.parent for program in programs):
        sites.update(prefix.glob("lib/*/site-packages"), prefix.glob("Lib/site-packages"))
    used = {program for program in programs if Path(program).stem in project_names(tree)}
    for package in (package for site in sites for package in installed_in([site]).values()):
        if is_the_repositorys(package, tree):
            used |= files_of(package.name, package, head.declared.runs_in.packages.python) & (modules | programs)
    for file in sorted(used):
        yield f"both sides ran {file}, which is one installed copy of the repository's code. {ADD_A_BUILD}"


def _copied_for_both(head: Record, other: Record) -> Iterator[str]:
    """Finds one version of a changed file that both sides took from elsewhere, in place of their own."""
    shared = map_reduce(head.usage.real_paths & other.usage.real_paths, os.path.basename)
    own = {*head.read_in(head.tree.root), *other.read_in(other.tree.root)}
    for path in head.tree.changed_since(other.tree) - own:
        for file in map(Path, shared.get(Path(path).name, ())) if CODE.search(path) else ():
            content = file.read_bytes() if file.is_file() and not str(file).startswith(WORKER) else b""
            if len(content) >= MIN_COPY_BYTES and content in (head.tree.read(path), other.tree.read(path)):
                yield f"both sides ran {file}, which is one copy of {path}. Have each run the file in its own checkout"


def _written_for_both(head: Record, other: Record) -> Iterator[str]:
    scratch = head.tree.scratch
    folders = scratch.directory, cache_directory(), *head.declared.view.folders.shared
    shared = tuple(f"{folder.resolve()}{os.sep}" for folder in folders)
    both = head.usage.real_paths & other.usage.real_paths
    for reader, writer in ((head, other), (other, head)):
        both |= reader.usage.real_paths & set(map(os.path.realpath, writer.usage.written))
    for file in sorted(file for file in both if not file.startswith((*NOT_FILES, *shared))):
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116
            is_new = status.st_mtime_ns > scratch.started_ns and status.st_size
            if is_new and Path(file).is_file() and "__pycache__" not in file:
                yield (
                    f"{file} was written during this run and both sides used it, so they may run the same. Write it "
                    "inside the checkout or in the temporary folder. If it is a download, list its folder under "
                    "`shared_caches`"
                )


def _left_over(head: Record, other: Record) -> Iterator[str]:
    """Finds a module that an earlier step of the job left in the working tree, and that the other side lacks."""
    tree = head.tree
    for name, file in head.usage.modules.items():
        if name in other.usage.modules or not Path(file).resolve().is_relative_to(tree.root):
            continue
        path = Path(file).resolve().relative_to(tree.root).as_posix()
        is_older = Path(file).stat().st_ctime_ns <= tree.scratch.started_ns if Path(file).exists() else False
        # A build may have found it up to date, and the other side may not have such a module yet.
        is_lacked = not head.declared.inputs.benchmark.build or name in other.usage.missed
        if is_older and is_lacked and tree.is_ignored(path) and _is_its_own(path, head):
            lacked = f"only the head imported {path}, which git does not track and the {other.side.role} lacks"
            yield f"{lacked}. {ADD_A_BUILD}"


def _compiled_only_in(having: Record, lacking: Record) -> Iterator[str]:
    """Finds a compiled module of the repository's that one side had to do without."""
    environment = lacking.declared.runs_in
    role = lacking.side.role
    for name in sorted(environment.compiled_modules() & lacking.usage.missed):
        fix = "Have the benchmark import the package as it was built" if environment.built_packages() else ADD_A_BUILD
        yield f"{name} is compiled, and only an installed copy has it, so the {role} did not run it. {fix}"
    own_folders = [having.tree.root, *having.declared.built_in.compiled_sites()]
    for name, file in having.usage.modules.items():
        is_done_without = name in lacking.usage.missed or lacking.usage.modules.get(name, "").endswith(".py")
        is_compiled_here = COMPILED.search(file) and any(map(Path(file).is_relative_to, own_folders))
        if is_done_without and is_compiled_here and not lies_in_an_environment(Path(file), having.tree.root):
            only = f"only the {having.side.role} ran a compiled {name}"
            yield f"{only}. Check that `build` makes it at the {role} too, or waive the comparison if it cannot"
