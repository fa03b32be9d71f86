"""Reads the lock files of uv, Poetry and PDM, and pylock.toml, as flat lists of pins.

The project says which packages are wanted, and the lock says which versions. Following dependencies is left to uv.
"""

import re
import tomllib
from collections.abc import Sequence
from functools import cache
from urllib.parse import parse_qs

from more_itertools import map_reduce
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from perfgate.environments.declared import UNGROUPED, Declared, Table, applies, for_here, name_of, with_extras
from perfgate.environments.pip_files import Read, beside, text_of, toml_of
from perfgate.environments.project_files import pyproject, uv_options
from perfgate.environments.tables import ARCHIVES, as_lines, fits, git_url, local_url
from perfgate.system.job_python import job_python

# Most of a lock is lists of files with their hashes, which are slow to parse and not needed here.
FILE_LISTS = re.compile(r"^(?:wheels|files) = \[\n(?: .*\n)*\]$|^\[metadata\.files\]\n(?s:.*)", re.MULTILINE)


def lock_file(path: str, read: Read) -> Declared:
    lock = _parsed(text_of(path, read))
    entries = [entry for entry in lock.get("package", []) if _is_for_here(entry)]
    entries.sort(key=lambda entry: Version(entry.get("version", "0")), reverse=True)
    locked = [(pin, entry) for entry in entries if (pin := _pin(path, entry))]
    project_path = beside(path, "pyproject.toml")
    is_uvs = path.endswith("uv.lock") and read(project_path) is not None
    project = _root_of(lock) if is_uvs else pyproject(project_path, read)
    versions = map_reduce(locked, lambda pair: name_of(pair[0]))

    def pinned(roots: Sequence[Requirement]) -> list[Requirement]:
        """Gives each of the project's dependencies the newest version in the lock that fits it."""
        found = []
        for root in (root for root in roots if name_of(root) in versions):
            choices = versions[name_of(root)]
            fitting = (pin for pin, entry in choices if root.specifier.contains(entry.get("version", "0"), True))
            found.append(with_extras(next(fitting, choices[0][0]), root.extras))
        return found

    required = pinned(project.required)
    groups = {group: pinned(roots) for group, roots in project.optional.items()}
    if not project.everything and not is_uvs:
        required = [choices[0][0] for choices in versions.values() if _is_in_the_main_group(choices[0][1])]
    roots = {name_of(root) for group in (required, *groups.values()) for root in group}
    rest = [each[0][0] for name, each in versions.items() if name not in roots and not (is_uvs and len(each) > 1)]
    groups[UNGROUPED] = [*groups.get(UNGROUPED, []), *rest]
    sources = {name_of(pin): entry.get("source", {}) for pin, entry in locked}
    return Declared(
        required,
        groups,
        constraints=[*rest, *(versions[name][0][0] for name in sorted(roots) if len(versions[name]) == 1)],
        indexes={name: source["url"] for name, source in sources.items() if source.get("type") == "legacy"},
        index_options=project.index_options if path.endswith("pdm.lock") else (),  # It names no package's index.
        overrides=project.overrides,
        is_locked=True,
        pins=[pin for pin, _ in locked],
        is_for_uv=is_uvs,
        uv_options=project.uv_options,
        uv_settings={"conflicts": lock.get("conflicts", []), "sources": sources},
    )


@cache
def _parsed(text: str) -> Table:
    return tomllib.loads(FILE_LISTS.sub("", text))


def _is_for_here(entry: Table) -> bool:
    if isinstance(entry.get("extras"), list):  # PDM writes a package again for each set of its extras.
        return False
    markers = entry.get("resolution-markers") or entry.get("markers") or entry.get("marker") or ""
    if isinstance(markers, dict):  # Poetry's, by group.
        markers = [markers.get(group, "") for group in entry.get("groups") or markers]
    fits_the_python = fits(job_python().version, entry.get("python-versions", "*"))
    return fits_the_python and any(map(applies, markers if isinstance(markers, list) else [markers]))


def _is_in_the_main_group(entry: Table) -> bool:
    groups = entry.get("groups", [entry.get("category", "main")])
    return not entry.get("optional") and ("main" in groups or "default" in groups)


def _root_of(lock: Table) -> Declared:
    """Reads the project's own entry in uv.lock, which gives a version wherever the lock has several."""

    def roots(edges: Sequence[Table]) -> list[Requirement]:
        tables = ({edge["name"]: {**edge, "extras": edge.get("extra", [])}} for edge in edges)
        return for_here(line for table in tables for line in as_lines(table, "").values())

    root: Table = next((entry for entry in lock.get("package", []) if "." in entry.get("source", {}).values()), {})
    extras = root.get("optional-dependencies", {})
    groups = root.get("dev-dependencies") or lock.get("manifest", {}).get("dependency-groups", {})
    optional = {name: roots([*extras.get(name, []), *groups.get(name, [])]) for name in (*extras, *groups)}
    return Declared(roots(root.get("dependencies", [])), optional, uv_options=uv_options(extras, groups))


def _pin(path: str, entry: Table) -> Requirement | None:
    """Writes an entry of any tool's lock as a requirement. Returns None for a folder of the repository."""
    name = canonicalize_name(entry["name"])
    facts = {**entry, **entry.get("source", {}), **entry.get("archive", {}), **entry.get("vcs", {})}
    place = facts.get("git") or facts.get("url") or facts.get("path", "")
    if "git" in facts or facts.get("type") == "git":
        url, _, commit = place.partition("#")
        repository, _, query = url.partition("?")
        commits = (commit, *map(facts.get, ("commit-id", "resolved_reference", "revision", "reference")))
        folder = facts.get("subdirectory") or parse_qs(query).get("subdirectory", [None])[0]
        return Requirement(f"{name} @ {git_url(repository, next(filter(None, commits), None), folder)}")
    if place and facts.get("type") != "legacy":
        if "://" in place:
            folder = f"#subdirectory={facts['subdirectory']}" if "subdirectory" in facts else ""
            return Requirement(f"{name} @ {place}{folder}")
        return Requirement(f"{name} @ {local_url(path, place)}") if place.endswith(ARCHIVES) else None
    is_a_folder = not facts.keys().isdisjoint(("editable", "virtual", "directory"))
    return None if is_a_folder or "version" not in facts else Requirement(f"{name}=={facts['version']}")


def pylock(path: str, read: Read) -> Declared:
    lock = toml_of(path, read)
    locked = [(pin, entry) for entry in lock.get("packages", []) if (pin := _pin(path, entry))]
    options = uv_options(lock.get("extras", []), lock.get("dependency-groups", []))

    def in_groups(chosen: Sequence[str]) -> list[Requirement]:
        return [pin for pin, entry in locked if applies(entry.get("marker"), groups=frozenset(chosen))]

    return Declared(
        in_groups(lock.get("default-groups", [])),
        {group: in_groups([group]) for group in options},
        indexes={name_of(pin): entry["index"] for pin, entry in locked if "index" in entry},
        is_locked=True,
        is_for_uv=len(locked) == len(lock.get("packages", [])),  # It would also build a folder of the repository.
        uv_options=options,
    )
