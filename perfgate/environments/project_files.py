"""Reads the dependencies of a project: pyproject.toml in any tool's dialect, setup.cfg, setup.py and Pipfile."""

import ast
import json
import posixpath
from collections.abc import Iterable, Iterator
from configparser import ConfigParser
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from perfgate.environments.conda_files import pins_in_tables
from perfgate.environments.declared import UNGROUPED, Declared, Table, as_requirement, for_here, name_of, with_extras
from perfgate.environments.pip_files import Read, beside, pip_lines, text_of, toml_of
from perfgate.environments.tables import ARCHIVES, as_lines, entries_for_here, local_url

Lists = Iterator[tuple[str, Iterable[Any]]]  # The entries of each extra or group. Those under "" are required.


def of_folder(folder: str, extras: Iterable[str], read: Read, seen: frozenset[str] = frozenset()) -> list[Requirement]:
    """Lists what installing a folder of the repository with these extras would bring along."""
    path = posixpath.normpath(posixpath.join(folder, "pyproject.toml"))
    if path in seen:
        return []
    found = pyproject(path, read, seen)
    return [*found.required, *(each for extra in extras for each in found.optional.get(canonicalize_name(extra), ()))]


def pyproject(path: str, read: Read, seen: frozenset[str] = frozenset()) -> Declared:
    data = toml_of(path, read)
    project = data.get("project", {})
    tools = data.get("tool", {})
    uv = tools.get("uv", {})
    groups: dict[str, list[Any]] = {}
    is_dynamic = not project or "dependencies" in project.get("dynamic", [])
    lists = [*_standard_lists(data), *_poetrys_lists(tools.get("poetry", {}), path)]
    if is_dynamic and "poetry" not in tools:
        lists += _setuptools_lists(tools.get("setuptools", {}), path, read)
    for group, entries in lists:
        groups.setdefault(canonicalize_name(group), []).extend(entries)
    sources = {name_of(each): each for each in for_here(as_lines(uv.get("sources", {}), path).values()) if each.url}

    def expand(group: str, outer: tuple[str, ...] = ()) -> Iterator[Requirement]:
        """Lists a group's packages, with those of the groups, extras and folders that it names."""
        entries = [] if group in outer else groups.get(group, [])
        included = [entry["include-group"] for entry in entries if isinstance(entry, dict)]
        for wanted in _requirements([entry for entry in entries if isinstance(entry, str)]):
            source = sources.get(name_of(wanted), wanted)
            if name_of(wanted) == canonicalize_name(project.get("name", "")):
                included += wanted.extras
            elif _is_a_folder(source):
                yield from of_folder(source.url or "", wanted.extras, read, seen | {path})
            else:
                yield with_extras(source, wanted.extras)
        for name in included:
            yield from expand(canonicalize_name(name), (*outer, group))

    optional = {group: list(expand(group)) for group in groups}
    required = optional.pop("")
    pdms_overrides = tools.get("pdm", {}).get("resolution", {}).get("overrides", {})
    dev = ["dev"] if "dev-dependencies" in uv else []
    return Declared(
        required,
        optional,
        constraints=for_here(uv.get("constraint-dependencies", [])),
        overrides=for_here([*uv.get("override-dependencies", []), *as_lines(pdms_overrides, path).values()]),
        conda=list(pins_in_tables(tools.get("pixi", {}))),
        indexes=_poetrys_indexes(tools.get("poetry", {})),
        index_options=list(_index_options(tools, path)),
        is_for_uv="sources" in uv and not is_dynamic,
        uv_options=uv_options(project.get("optional-dependencies", {}), [*data.get("dependency-groups", {}), *dev]),
        uv_settings=uv,
    )


def uv_options(extras: Iterable[str], groups: Iterable[str]) -> dict[str, str]:
    """Returns the option that has uv install each extra and group."""
    options = {str(canonicalize_name(name)): f"--group={name}" for name in groups}
    return options | {canonicalize_name(name): f"--extra={name}" for name in extras}


def _requirements(lines: list[str]) -> list[Requirement]:
    for line in lines:
        if not as_requirement(line) and not line.startswith("-e"):  # PDM lists folders so.
            raise ValueError(f"'{line}' is not a requirement")
    return for_here(lines)


def _standard_lists(data: Table) -> Lists:
    tools = data.get("tool", {})
    yield "", data.get("project", {}).get("dependencies", [])
    yield "dev", tools.get("uv", {}).get("dev-dependencies", [])
    yield from data.get("project", {}).get("optional-dependencies", {}).items()
    yield from data.get("dependency-groups", {}).items()
    yield from tools.get("pdm", {}).get("dev-dependencies", {}).items()


def _setuptools_lists(setuptools: Table, path: str, read: Read) -> Lists:
    files = setuptools.get("dynamic", {}).get("dependencies", {}).get("file", [])
    for file in [files] if isinstance(files, str) else files:
        yield "", map(str, for_here(pip_lines(text_of(beside(path, file), read))))
    for older in (setup_cfg(beside(path, "setup.cfg"), read), setup_py(beside(path, "setup.py"), read)):
        yield "", map(str, older.required)
        yield from ((group, map(str, wanted)) for group, wanted in older.optional.items())


def _poetrys_tables(poetry: Table) -> Iterator[tuple[str, Table]]:
    yield "", poetry.get("dependencies", {})
    yield "dev", poetry.get("dev-dependencies", {})
    yield from ((name, group.get("dependencies", {})) for name, group in poetry.get("group", {}).items())


def _poetrys_lists(poetry: Table, path: str) -> Lists:
    optional = {name for name, facts in entries_for_here(poetry.get("dependencies", {})) if facts.get("optional")}
    lines: dict[str, str] = {}
    for group, table in _poetrys_tables(poetry):
        own = as_lines(table, path)
        lines = own | lines
        yield group, [line for name, line in own.items() if group or name not in optional]
    yield UNGROUPED, [lines[name] for name in sorted(optional)]
    for extra, names in poetry.get("extras", {}).items():
        yield extra, filter(None, (lines.get(canonicalize_name(name)) for name in names))


def _poetrys_indexes(poetry: Table) -> dict[str, str]:
    urls = {source.get("name"): source.get("url") for source in poetry.get("source", [])}
    entries = (entry for _, table in _poetrys_tables(poetry) for entry in entries_for_here(table))
    return {name: url for name, facts in entries if (url := urls.get(facts.get("source", "")))}


def _index_options(tools: Table, path: str) -> Iterator[str]:
    for source in (*tools.get("poetry", {}).get("source", []), *tools.get("pdm", {}).get("source", [])):
        if (url := source.get("url")) and source.get("priority") != "explicit":
            yield "--find-links" if source.get("type") == "find_links" else "--index"
            yield url if ":" in url or url.startswith("/") else local_url(path, url)


def pipfile(path: str, read: Read) -> Declared:
    is_lock = path.endswith(".lock")
    data = json.loads(text_of(path, read)) if is_lock else toml_of(path, read)

    def listed(key: str) -> list[Requirement]:
        return [each for each in for_here(as_lines(data.get(key, {}), path).values()) if not _is_a_folder(each)]

    dev = listed("develop" if is_lock else "dev-packages")
    return Declared(listed("default" if is_lock else "packages"), {"dev": dev}, is_locked=is_lock)


def _is_a_folder(wanted: Requirement) -> bool:
    return bool(wanted.url and ":" not in wanted.url and not wanted.url.endswith(ARCHIVES))


def setup_cfg(path: str, read: Read) -> Declared:
    parser = ConfigParser(interpolation=None, strict=False)
    parser.read_string(text_of(path, read))
    extras = parser.items("options.extras_require") if parser.has_section("options.extras_require") else []
    required = for_here(pip_lines(parser.get("options", "install_requires", fallback="")))
    return Declared(required, {canonicalize_name(name): for_here(pip_lines(text)) for name, text in extras})


def setup_py(path: str, read: Read) -> Declared:
    """The file is not run. Only a literal `install_requires` is required, but any string in it may be a pin."""
    nodes = list(ast.walk(ast.parse(text_of(path, read))))
    values = (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "install_requires")
    required = _requirements_among(item for value in values if isinstance(value, ast.List) for item in value.elts)
    return Declared(required, {UNGROUPED: [each for each in _requirements_among(nodes) if each.specifier]})


def _requirements_among(nodes: Iterable[ast.AST]) -> list[Requirement]:
    return for_here(node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str))
