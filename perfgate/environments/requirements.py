"""A side's `requirements`, and which of its packages are wanted in this job."""

import hashlib
import posixpath
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from more_itertools import flatten
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from perfgate.environments.declared import UNGROUPED, Declared, applies, as_requirement, name_of
from perfgate.environments.formats import declared_in, is_for_pip
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.own_packages import projects_in
from perfgate.environments.pip_files import INCLUDE, LOCAL_FOLDER, Read, with_includes
from perfgate.errors import PerfgateError, suggest
from perfgate.git.trees import Tree
from perfgate.system.job_python import Python

LOCAL = re.compile(r"^(-e|--editable|\.|(-f|--find-links)[\s=]*(?!\w+://)\S)|file:|(^|@\s*)[^\s:#]+\.whl")
Installed = Mapping[str, Distribution]


@dataclass(frozen=True)
class Requirements:
    """What one tree's `requirements` file declares."""

    path: str
    declared: Declared
    runtime: Collection[str]  # The packages that provide the benchmark's runtime.
    extras: Sequence[str] = ()  # The extras and groups that the config names.
    files: Mapping[str, list[str]] = field(default_factory=dict)  # The lines of a file for pip and of its includes.
    wheels: Mapping[str, str] = field(default_factory=dict)  # The content's id for each wheel in the tree.
    left_out: Collection[str] = ()  # The file's packages that the benchmark cannot use.

    @classmethod
    def read(
        cls, path: str, read: Read, runtime: Collection[str], extras: Sequence[str], wheels: Mapping[str, str]
    ) -> "Requirements | None":
        if read(path) is None:
            return None
        files = with_includes(path, read) if is_for_pip(path) else {}
        return cls(path, declared_in(path, read), runtime, list(map(canonicalize_name, extras)), files, wheels)

    def of_the_runtime_alone(self) -> "Requirements":
        """Leaves out all that a committed model cannot use. A file for pip is always installed as it is."""
        if self.files:
            return self

        def kept(listed: Sequence[Requirement]) -> list[Requirement]:
            return [each for each in listed if name_of(each) in self.runtime]

        whole = self.declared
        all_sources = whole.uv_settings.get("sources", {})
        sources = {name: source for name, source in all_sources.items() if name in self.runtime}
        declared = replace(
            whole,
            required=kept(whole.required),
            optional={group: kept(listed) for group, listed in whole.optional.items()},
            constraints=kept(whole.constraints),
            overrides=kept(whole.overrides),
            conda=kept(whole.conda),
            pins=kept(whole.pins),
            uv_settings={**whole.uv_settings, "sources": sources},
        )
        return replace(self, declared=declared, left_out={*map(name_of, whole.everything)} - {*self.runtime})

    def is_met_by(self, python: Python, tree: Tree) -> bool:
        """Whether a Python has it all. Each side must install a listed project, unless the job's is editable."""
        job = installed_in(python.package_path)
        if listed := list(filter(None, map(LOCAL_FOLDER.match, flatten(self.files.values())))):
            installed = {folder for name, folder in projects_in(tree) if name in job}
            if any(not each[0].startswith("-") or posixpath.normpath(each[1]) not in installed for each in listed):
                return False
        limits = [each for each in self.declared.constraints if name_of(each) in job]
        return all(is_met(each, job) for each in (*self.wanted(job, [self]), *limits))

    def refuse_unknown_extras(self) -> None:
        known = [name for name in self.declared.optional if name != UNGROUPED]
        for name in (each for each in self.extras if each not in known):
            raise PerfgateError(f"`extras` names '{name}', which {self.path} does not have. {suggest(name, known)}")

    @property
    def local_wheels(self) -> list[str]:
        """The wheels that go into a recipe's hash."""
        runtime = (str(each) for each in self.declared.everything if name_of(each) in self.runtime)
        is_local = self.needs_the_tree if self.files else any(map(LOCAL.search, runtime))
        return sorted(self.wheels.values()) if is_local else []

    @cached_property
    def digest(self) -> str:
        """A hash that is the same however the lines are ordered, spelt or divided among files."""
        lines = (line for line in flatten(self.files.values()) if not INCLUDE.match(line))
        wanted = {*(str(as_requirement(line) or line) for line in lines), *map(str, self.declared.everything)}
        if not self.files:
            groups = {"required": self.declared.required, **self.declared.optional}
            wanted |= {f"{each} in {group}" for group, members in groups.items() for each in members}
            wanted |= {*self.extras, *self.declared.indexes.values(), *self.declared.index_options}
            wanted.add(repr(self.declared.uv_settings))
        wheels = sorted(self.wheels.values()) if self.needs_the_tree else []
        return hashlib.sha256(repr([sorted(wanted), wheels]).encode()).hexdigest()[:20]

    @cached_property
    def needs_the_tree(self) -> bool:
        """Whether a copy of the files would not do, as they point at others or lie outside the tree."""
        outside = any(Path(name).is_absolute() or name.startswith("..") for name in self.files)
        places = [*(each.url or "/" for each in self.declared.everything), *self.declared.index_options[1::2]]
        uv = self.declared.uv_settings
        places += [*uv.get("find-links", []), *(index.get("url", "/") for index in uv.get("index", []))]
        is_local = any(":" not in each and not each.startswith("/") for each in places)
        return outside or is_local or any(map(LOCAL.search, flatten(self.files.values())))

    def groups_in_use(self, job: Installed, sides: Sequence["Requirements"]) -> list[str]:
        """Lists the extras and groups that the config names, or that the job has in full as some side lists them."""

        def job_has(group: str, is_exact: bool) -> bool:
            listed = filter(None, (side.declared.optional.get(group) for side in sides))
            return any(all((is_met if is_exact else is_there)(each, job) for each in own) for own in listed)

        groups = [group for group in self.declared.optional if group != UNGROUPED]
        found = [group for group in groups if job_has(group, is_exact=True)]
        if self.declared.is_locked:  # The job's versions may be those of an older lock.
            found += [group for group in groups if job_has(group, is_exact=False)]
        in_use = [group for group in self.extras if group in groups]
        for group in found:
            if group not in in_use and not self.declared.conflict(group, in_use):
                in_use.append(group)
        return in_use

    def wanted(self, job: Installed, sides: Sequence["Requirements"]) -> list[Requirement]:
        """Lists what this side must have. `sides` holds it and those that it is compared with.

        Of the extras and groups that are not in use, only the packages that the job has are wanted, and the runtime.
        """
        declared = self.declared
        in_use = [declared.optional[group] for group in self.groups_in_use(job, sides)]
        # A lock's groups may hold another build of a required package, such as torch for the CPU.
        in_use.insert(len(in_use) if declared.is_locked else 0, declared.required)
        rest = [[each for each in group if is_there(each, job)] for group in declared.optional.values()]
        if not any(name_of(each) in self.runtime for group in (*in_use, *rest) for each in group):
            groups = (*declared.optional.values(), [each for each in declared.conda if "===" not in str(each)])
            runtimes = ([each for each in group if name_of(each) in self.runtime] for group in groups)
            rest.append(next(filter(None, runtimes), []))
        # Groups may conflict, so the first to name a package decides it.
        chosen: dict[str, list[Requirement]] = {}
        for group in (*in_use, *rest):
            taken = set(chosen)
            for each in group:
                if name_of(each) not in taken or (group in in_use and _adds_to(each, chosen[name_of(each)], job)):
                    chosen.setdefault(name_of(each), []).append(each)
        return list(dict.fromkeys(each for group in chosen.values() for each in group))

    def with_other_contents(self, other: "Requirements") -> set[str]:
        """Names the packages that another side takes from another index or committed wheel, at whatever version."""
        own, others = (side.declared.uv_settings.get("sources", {}) for side in (self, other))
        names = {name for name in (*own, *others) if own.get(name) != others.get(name)}
        wheels = (path for path, content in self.wheels.items() if other.wheels.get(path, content) != content)
        names.update(Path(path).name.partition("-")[0] for path in wheels if self.needs_the_tree)
        in_both = {*map(name_of, self.declared.everything)} & {*map(name_of, other.declared.everything)}
        return in_both.intersection(map(canonicalize_name, names))


def _adds_to(wanted: Requirement, earlier: list[Requirement], job: Installed) -> bool:
    """Whether a later group narrows a package that the earlier ones leave open, so that they cannot conflict."""
    is_open = not any(each.url or set(str(each.specifier)) & set("<~") or "==" in str(each) for each in earlier)
    return is_open or all(is_met(each, job) for each in (wanted, *earlier))


def is_there(wanted: Requirement, installed: Installed) -> bool:
    """Whether a package is installed at any version, with all that its extras add."""
    if (found := installed.get(name_of(wanted))) is None:
        return False
    needed = filter(None, map(as_requirement, found.requires if wanted.extras else ()))
    return all(name_of(each) in installed for each in needed if any(applies(each.marker, e) for e in wanted.extras))


def is_met(wanted: Requirement, installed: Installed) -> bool:
    """Whether the package that is installed would do."""
    if not is_there(wanted, installed):
        return False
    found = installed[name_of(wanted)]
    if wheel := re.search(r"(?:^|/)[^/-]+-([^/-]+)-[^/]+\.whl$", unquote(wanted.url or "")):
        return SpecifierSet(f"==={wheel[1]}").contains(found.version, prereleases=True)
    if url := (wanted.url or "").partition("#")[0]:
        facts, revision = found.origin.get("vcs_info", {}), re.search(r"//[^/]*/.*@([^@]+)$", url)
        if url.startswith("git+") and facts:
            return (revision and revision[1]) in (facts.get("commit_id"), facts.get("requested_revision"))
        return url == found.origin.get("url")
    return wanted.specifier.contains(found.version, prereleases=True)
