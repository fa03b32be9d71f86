"""Reads the lock files of uv, Poetry and PDM, and pylock.toml.

A lock lists every version that some system, Python, extra or group needs. So it is read as a graph, and walked from
the project's own dependencies.
"""

import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from urllib.parse import parse_qs

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from perfgate.environments.declared import UNGROUPED, Declared, Read, applies, as_requirement, name_of
from perfgate.environments.pip_files import as_text, beside
from perfgate.environments.project_files import fits, git_url, local_url, pyproject
from perfgate.system.job_python import job_python

Table = Mapping[str, Any]
# Most of a lock is lists of files with their hashes, which are slow to parse and not needed here.
FILE_LISTS = re.compile(r"^(?:wheels|files) = \[\n(?: .*\n)*\]$|^\[metadata\.files\]\n(?s:.*)", re.MULTILINE)


class Edge(NamedTuple):
    name: str
    extras: Sequence[str] = ()
    marker: object = None
    versions: str = "*"


@dataclass(eq=False)
class Package:
    name: str
    version: str | None
    wanted: Requirement | None  # None for a folder of the repository.
    index: str | None
    markers: Sequence[object]  # It is for this machine if any fits.
    edges: dict[str, list[Edge]] = field(default_factory=dict)  # By extra. Its own are under "".


def lock_file(path: str, read: Read) -> Declared:
    entries = _entries(read(path) or b"")
    if any(isinstance(each.get("source"), dict) and "type" not in each["source"] for each in entries):
        packages = [_of_uv(path, each) for each in entries]
        roots, options = _roots_of_uv(packages, entries), list[str]()
    else:
        packages = _with_extras_merged([_of_poetry_or_pdm(path, each) for each in entries], entries)
        project = pyproject(beside(path, "pyproject.toml"), read)
        # Only PDM's lock does not say which index a package is from.
        roots, options = _roots_of_project(project), list(project.index_options) * path.endswith("pdm.lock")
    here = [each for each in packages if any(map(applies, each.markers))]
    by_name: dict[str, list[Package]] = {}
    for package in sorted(here, key=lambda each: Version(each.version or "0"), reverse=True):
        by_name.setdefault(package.name, []).append(package)
    if not any(roots.values()):
        is_main = {
            canonicalize_name(each["name"])
            for each in entries
            if not each.get("optional") and {"main", "default"} & {*each.get("groups", [each.get("category", "main")])}
        }
        roots = {"": [Edge(name) for name in by_name if name in is_main]}
    reached = {group: _reached(edges, by_name, group) for group, edges in roots.items()}
    groups = {group: [each.wanted for each in found if each.wanted] for group, found in reached.items()}
    required = groups.pop("")
    # The job may have installed any other package of the lock by other means.
    known = {each.name for found in reached.values() for each in found}
    rest = (choices[0].wanted for name, choices in by_name.items() if name not in known)
    groups[UNGROUPED] = list(filter(None, rest))
    indexes = {str(each.wanted): each.index for each in here if each.index}
    return Declared(required, groups, indexes=indexes, index_options=options, is_locked=True)


@cache
def _entries(content: bytes) -> list[Table]:
    return list(tomllib.loads(FILE_LISTS.sub("", as_text(content))).get("package", []))


def _reached(roots: Iterable[Edge], by_name: Mapping[str, list[Package]], group: str) -> list[Package]:
    """Walks the graph. Where several versions of a package fit, the first edge to it takes the newest."""
    chosen, followed, edges = dict[str, Package](), set[tuple[str, str]](), list(roots)
    for edge in (each for each in edges if applies(each.marker, [group])):
        choices = by_name.get(name := canonicalize_name(edge.name), [])
        if len(choices) > 1:
            choices = [each for each in choices if not each.version or fits(each.version, edge.versions)] or choices
            choices = [each for each in choices if any(applies(m, [group]) for m in each.markers)] or choices
        for extra in ("", *map(canonicalize_name, edge.extras)) if choices else ():
            if (name, extra) not in followed:
                followed.add((name, extra))
                edges += chosen.setdefault(name, choices[0]).edges.get(extra, [])
    return list(chosen.values())


def _package(entry: Table, place: str | None, index: str | None, markers: Sequence[object]) -> Package:
    """`place` is a URL, None for an index, or empty for a folder of the repository."""
    name, version = canonicalize_name(entry["name"]), entry.get("version")
    line = f"{name} @ {place}" if place else f"{name}=={version}" if place is None and version else ""
    return Package(name, version, Requirement(line) if line else None, index, markers)


def _of_uv(path: str, entry: Table) -> Package:
    source = entry.get("source", {})
    if "git" in source:
        url, _, commit = source["git"].partition("#")
        repository, _, query = url.partition("?")
        place = git_url(repository, commit, parse_qs(query).get("subdirectory", [None])[0])
    elif "url" in source:
        place = source["url"] + f"#subdirectory={source.get('subdirectory')}" * ("subdirectory" in source)
    else:
        place = local_url(path, source["path"]) if "path" in source else ""
    index = source.get("registry")
    package = _package(entry, None if index else place, index, entry.get("resolution-markers", [""]))
    lists = {"": entry.get("dependencies", [])} | entry.get("optional-dependencies", {})
    for group, edges in (*lists.items(), *entry.get("dev-dependencies", {}).items()):
        package.edges.setdefault(group, []).extend(
            Edge(each["name"], each.get("extra", ()), each.get("marker"), each.get("version", "*")) for each in edges
        )
    return package


def _roots_of_uv(packages: list[Package], entries: list[Table]) -> dict[str, list[Edge]]:
    """Each member of a workspace is a group of its own name, as `uv sync` installs only the root."""
    roots: dict[str, list[Edge]] = {"": []}
    for package, entry in zip(packages, entries, strict=True):
        if folder := entry.get("source", {}).get("editable") or entry.get("source", {}).get("virtual"):
            for group, edges in package.edges.items():
                roots.setdefault(group or ("" if folder == "." else package.name), []).extend(edges)
    return roots


def _of_poetry_or_pdm(path: str, entry: Table) -> Package:
    source, markers = entry.get("source", {}), entry.get("markers") or entry.get("marker") or ""
    url = source.get("url") or entry.get("url") or entry.get("path")
    if "git" in entry or source.get("type") == "git":
        commit = source.get("resolved_reference") or entry.get("revision") or source.get("reference")
        place: str | None = git_url(url or entry["git"], commit, (source or entry).get("subdirectory"))
    elif url is None or source.get("type") == "legacy":
        place = None
    else:
        place = url if "://" in url else local_url(path, url) if url.endswith((".whl", ".tar.gz", ".zip")) else ""
    by_group = [markers.get(each, "") for each in entry.get("groups") or markers] if isinstance(markers, dict) else None
    package = _package(entry, place, url if place is None else None, by_group or [markers])
    needs = entry.get("dependencies", {})
    if isinstance(needs, list):
        package.edges[""] = list(_edges_to(filter(None, map(as_requirement, needs))))
        return package
    extras = {e: {_first_name(line) for line in lines} for e, lines in entry.get("extras", {}).items()}
    for name, value in needs.items():
        for choice in value if isinstance(value, list) else [value]:
            facts = choice if isinstance(choice, dict) else {"version": choice}
            owners = [e for e, names in extras.items() if _first_name(name) in names] if facts.get("optional") else [""]
            marker = re.sub(r"""\bextra\s*==\s*["'][^"']*["']""", "os_name != ''", facts.get("markers", ""))
            edge = Edge(name, facts.get("extras", ()), marker, facts.get("version", "*"))
            for extra in owners if fits(job_python().version, facts.get("python", "*")) else ():
                package.edges.setdefault(extra and canonicalize_name(extra), []).append(edge)
    return package


def _first_name(line: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", line)[0])


def _with_extras_merged(packages: list[Package], entries: list[Table]) -> list[Package]:
    """PDM writes a package again for each set of its extras."""
    is_again: Callable[[Table], bool] = lambda entry: isinstance(entry.get("extras"), list)  # noqa: E731
    plain = [package for package, entry in zip(packages, entries, strict=True) if not is_again(entry)]
    for package, entry in zip(packages, entries, strict=True):
        for own in (each for each in plain if each.name == package.name) if is_again(entry) else ():
            own.edges.update({canonicalize_name(extra): package.edges.get("", []) for extra in entry["extras"]})
    return plain


def _roots_of_project(project: Declared) -> dict[str, list[Edge]]:
    groups = {name: wanted for name, wanted in project.optional.items() if name != UNGROUPED}
    return {group: list(_edges_to(wanted)) for group, wanted in (groups | {"": project.required}).items()}


def _edges_to(requirements: Iterable[Requirement]) -> Iterator[Edge]:
    for each in requirements:
        yield Edge(name_of(each), sorted(each.extras), each.marker, str(each.specifier) or "*")


def pylock(path: str, read: Read) -> Declared:
    data = tomllib.loads(as_text(read(path) or b""))
    groups = {name: list[Requirement]() for name in ("", *data.get("extras", []), *data.get("dependency-groups", []))}
    indexes: dict[str, str] = {}
    for entry in (each for each in data.get("packages", []) if "directory" not in each):
        archive, vcs = entry.get("archive"), entry.get("vcs")
        place = archive and (archive.get("url") or local_url(path, archive["path"]))
        place = git_url(vcs["url"], vcs["commit-id"], vcs.get("subdirectory")) if vcs else place
        if wanted := _package(entry, place, None, ()).wanted:
            indexes |= {str(wanted): entry["index"]} if "index" in entry else {}
            for group, members in groups.items():
                chosen = [group] if group else data.get("default-groups", [])
                members += [wanted] * applies(_with_groups_decided(entry.get("marker", ""), chosen))
    return Declared(groups.pop(""), groups, indexes=indexes, is_locked=True)


def _with_groups_decided(marker: str, chosen: Sequence[str]) -> str:
    """Replaces each test such as `'gpu' in extras` by one that is always true, or always false."""
    test = r"""["']([^"']*)["']\s+(not\s+)?in\s+(?:extras|dependency_groups)"""
    return re.sub(test, lambda found: f"os_name {'!=' if (found[1] in chosen) != bool(found[2]) else '=='} ''", marker)
