"""Reads the dependencies of a project: pyproject.toml in any tool's dialect, setup.cfg, setup.py and Pipfile."""

import ast
import json
import posixpath
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from configparser import ConfigParser
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from perfgate.environments.declared import UNGROUPED, Declared, Read, applies, as_requirement, for_here, name_of
from perfgate.environments.pip_files import as_text, beside, pip_lines
from perfgate.system.job_python import job_python

ARCHIVES = (".whl", ".tar.gz", ".zip")
Table = Mapping[str, Any]


def of_folder(folder: str, extras: Iterable[str], read: Read, seen: frozenset[str] = frozenset()) -> list[Requirement]:
    """Lists what installing a folder of the repository with these extras would bring along."""
    path = posixpath.normpath(posixpath.join(folder, "pyproject.toml"))
    if path in seen:
        return []
    found = pyproject(path, read, seen)
    return [*found.required, *(each for extra in extras for each in found.optional.get(canonicalize_name(extra), ()))]


def pyproject(path: str, read: Read, seen: frozenset[str] = frozenset()) -> Declared:
    data = tomllib.loads(as_text(read(path) or b""))
    project, tools = data.get("project", {}), data.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    if "dependencies" not in project and not poetry and "dependencies" in project.get("dynamic", ["dependencies"]):
        files = tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {}).get("file", [])
        texts = (as_text(read(beside(path, each)) or b"") for each in ([files] if isinstance(files, str) else files))
        project = project | {"dependencies": pip_lines("\n".join(texts))}
        older = [setup_cfg(beside(path, "setup.cfg"), read), setup_py(beside(path, "setup.py"), read)]
    else:
        older = []
    tables = {"": poetry.get("dependencies", {}), "dev": poetry.get("dev-dependencies", {})}
    for name, group in poetry.get("group", {}).items():
        tables[name] = tables.get(name, {}) | group.get("dependencies", {})
    by_poetry = {name: line for table in tables.values() for name, line in _by_name(table, path)}
    optional = {canonicalize_name(n) for n, facts in tables[""].items() if "'optional': True" in repr(facts)}
    lists: list[tuple[str, Iterable[Any]]] = [
        ("", project.get("dependencies", [])),
        ("dev", uv.get("dev-dependencies", [])),
        *project.get("optional-dependencies", {}).items(),
        *data.get("dependency-groups", {}).items(),
        *tools.get("pdm", {}).get("dev-dependencies", {}).items(),
        *(
            (group, [line for n, line in _by_name(t, path) if group or n not in optional])
            for group, t in tables.items()
        ),
        *(
            (e, [by_poetry.get(canonicalize_name(n), "") for n in names])
            for e, names in poetry.get("extras", {}).items()
        ),
    ]
    groups: dict[str, list[Any]] = {}
    for group, entries in lists:
        groups.setdefault(group and canonicalize_name(group), []).extend(entries)
    own_name, sources = canonicalize_name(project.get("name", "")), dict(_by_name(uv.get("sources", {}), path))

    def expand(group: str, outer: tuple[str, ...] = ()) -> Iterator[Requirement]:
        for entry in groups.get(group, []) if group not in outer else []:
            if isinstance(entry, dict):
                yield from expand(canonicalize_name(entry["include-group"]), (*outer, group))
            elif entry and not as_requirement(entry) and not entry.startswith("-e"):  # PDM lists folders so.
                raise ValueError(f"'{entry}' is not a requirement")
            for wanted in for_here([entry] if isinstance(entry, str) else []):
                source = for_here([sources.get(name_of(wanted), "")])
                url = source[0].url if source else wanted.url
                if name_of(wanted) == own_name:
                    yield from (each for e in wanted.extras for each in expand(canonicalize_name(e), (*outer, group)))
                elif url and ":" not in url and not url.endswith(ARCHIVES):
                    yield from of_folder(url, wanted.extras, read, seen | {path})
                else:
                    yield source[0] if source and url else wanted

    found = {group: list(expand(group)) for group in groups}
    required = [*found.pop(""), *(each for old in older for each in old.required)]
    found[UNGROUPED] = for_here(by_poetry[name] for name in optional if name in by_poetry)
    for group, wanted in (pair for old in older for pair in old.optional.items()):
        found[group] = [*found.get(group, []), *wanted]
    constraints, overrides = (for_here(uv.get(f"{kind}-dependencies", [])) for kind in ("constraint", "override"))
    return Declared(
        required, found, constraints, overrides, _indexes(uv, poetry, tables), list(_index_options(tools, path))
    )


def _index_options(tools: Table, path: str) -> Iterator[str]:
    """Gives the indexes that may serve any package, as options for uv."""
    uv = tools.get("uv", {})
    named = [*uv.get("index", []), *tools.get("poetry", {}).get("source", []), *tools.get("pdm", {}).get("source", [])]
    named += [{"url": uv.get("index-url"), "default": True}, *({"url": each} for each in uv.get("extra-index-url", []))]
    named += [{"url": each, "format": "flat"} for each in uv.get("find-links", [])]
    for each in named:
        if (url := each.get("url")) and not each.get("explicit") and each.get("priority") != "explicit":
            is_flat = each.get("format") == "flat" or each.get("type") == "find_links"
            yield "--find-links" if is_flat else "--default-index" if each.get("default") else "--index"
            yield url if ":" in url or url.startswith("/") else local_url(path, url)


def _indexes(uv: Table, poetry: Table, tables: Mapping[str, Table]) -> dict[str, str]:
    """Finds the packages that must come from an index of their own."""
    urls = {each.get("name"): each.get("url") for each in (*uv.get("index", []), *poetry.get("source", []))}
    choices = (pair for table in (uv.get("sources", {}), *tables.values()) for pair in _choices(table))
    return {name: url for name, facts in choices if (url := urls.get(facts.get("index") or facts.get("source") or ""))}


def _choices(table: Table) -> Iterator[tuple[str, Table]]:
    """Gives the entries for this machine, of a table whose values are a version, a table or a list of tables."""
    for name, value in table.items():
        for choice in value if isinstance(value, list) else [value]:
            facts = choice if isinstance(choice, dict) else {"version": choice}
            platform = facts.get("platform") and f"sys_platform == '{facts['platform']}'"
            markers = facts.get("markers"), facts.get("marker"), platform
            if name != "python" and all(map(applies, markers)) and fits(job_python().version, facts.get("python", "*")):
                yield canonicalize_name(name), facts


def _by_name(table: Table, path: str) -> Iterator[tuple[str, str]]:
    """Writes the tables of Poetry, Pipenv and uv as requirements."""
    for name, facts in _choices(table):
        wanted = name + (f"[{','.join(facts['extras'])}]" if facts.get("extras") else "")
        if "git" in facts:
            revision = next(filter(None, map(facts.get, ("rev", "tag", "branch", "ref"))), None)
            yield name, f"{wanted} @ {git_url(facts['git'], revision, facts.get('subdirectory'))}"
        elif place := facts.get("path") or facts.get("file") or facts.get("url"):
            yield name, f"{wanted} @ {place if '://' in place else local_url(path, place)}"
        elif facts.get("workspace"):  # A member's folder is known only from a lock.
            yield name, f"{wanted} @ {local_url(path, '.')}"
        else:
            yield name, wanted + specifier(re.split(r"\|+", facts.get("version", "*"))[-1])


def local_url(path: str, place: str) -> str:
    return f"./{beside(path, place)}"


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    return f"git+{url}" + f"@{revision}" * bool(revision) + f"#subdirectory={subdirectory}" * bool(subdirectory)


def fits(version: str, constraint: str) -> bool:
    """Whether a version meets one of Poetry's constraints."""
    choices = (SpecifierSet(specifier(each)) for each in re.split(r"\|+", constraint))
    return any(each.contains(version, prereleases=True) for each in choices)


def specifier(version: str) -> str:
    """Writes Poetry's `^1.2`, `~1.2` and `1.2` as PEP 440 does."""
    compact = "".join(re.sub(r"(?<=[\d*])\s+(?=[<>=!])", ",", version).split())
    if match := re.fullmatch(r"([~^])(\d+(?:\.\d+)*)([^,]*)(.*)", compact):
        parts = list(map(int, match[2].split(".")))
        first_above_zero = next((place for place, part in enumerate(parts) if part), len(parts) - 1)
        *kept, last = parts[: 2 if match[1] == "~" else first_above_zero + 1]
        return f">={match[2]}{match[3]},<{'.'.join(map(str, (*kept, last + 1)))}{match[4]}"
    return "" if compact == "*" else re.sub(r"^(?=\d)", "==", re.sub(r"([<>]=?[\d.]+)\.\*", r"\1", compact))


def pipfile(path: str, read: Read) -> Declared:
    is_lock = path.endswith(".lock")
    data = (json.loads if is_lock else tomllib.loads)(as_text(read(path) or b""))
    tables = (data.get(key, {}) for key in (("default", "develop") if is_lock else ("packages", "dev-packages")))
    main, dev = (
        [each for each in for_here(dict(_by_name(table, path)).values()) if not _is_a_folder(each)] for table in tables
    )
    return Declared(main, {"dev": dev}, is_locked=is_lock)


def _is_a_folder(wanted: Requirement) -> bool:
    return bool(wanted.url and wanted.url.startswith(".") and not wanted.url.endswith(ARCHIVES))


def setup_cfg(path: str, read: Read) -> Declared:
    parser = ConfigParser(interpolation=None, strict=False)
    parser.read_string(as_text(read(path) or b""))
    extras = parser.items("options.extras_require") if parser.has_section("options.extras_require") else []
    required = for_here(pip_lines(parser.get("options", "install_requires", fallback="")))
    return Declared(required, {canonicalize_name(name): for_here(pip_lines(text)) for name, text in extras})


def setup_py(path: str, read: Read) -> Declared:
    """The file is not run. Only a literal `install_requires` is required, but any string in it may be a pin."""

    def strings(tree: ast.AST) -> list[str]:
        return [each.value for each in ast.walk(tree) if isinstance(each, ast.Constant) and isinstance(each.value, str)]

    tree = ast.parse(as_text(read(path) or b""))
    values = (each.value for each in ast.walk(tree) if isinstance(each, ast.keyword) and each.arg == "install_requires")
    literals = (each for value in values if isinstance(value, ast.List) for each in value.elts)
    required = for_here(text for each in literals if isinstance(each, ast.Constant) for text in strings(each))
    return Declared(required, {UNGROUPED: [each for each in for_here(strings(tree)) if each.specifier]})
