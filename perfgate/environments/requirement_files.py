"""Reads the requirements that a project declares, from any of the usual kinds of file."""

import ast
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from configparser import ConfigParser
from configparser import Error as IniError
from pathlib import PurePosixPath
from typing import Any

import yaml
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from perfgate.environments.lock_files import applies, locked
from perfgate.errors import PerfgateError
from perfgate.system.job_python import job_python

USUAL_PLACES = re.compile(
    r"(requirements/[^/]+|[^/]*(requirements|constraints)[^/]*)\.(txt|in)"
    r"|pyproject\.toml|setup\.(cfg|py)|environment\.ya?ml|(uv|poetry|pdm)\.lock|Pipfile(\.lock)?"
)
INCLUDE = re.compile(r"(?:-[rc]\s*|--(?:requirement|constraint)[\s=]+)(\S+)")
PIP_SUFFIXES = (".txt", ".in")


def declared_in(path: str, content: bytes) -> list[Requirement]:
    """What is not a requirement, such as an option for pip, is passed over."""
    file = PurePosixPath(path)
    read = READERS.get(file.name) or READERS.get(file.suffix) or pip_lines
    try:
        return list(filter(None, map(as_requirement, read(as_text(content)))))
    except (ValueError, SyntaxError, AttributeError, KeyError, TypeError, IniError, yaml.YAMLError) as error:
        raise PerfgateError(f"cannot read the requirements in {path} ({error}). Correct the file") from error


def as_text(content: bytes) -> str:
    # `pip freeze >` in PowerShell writes UTF-16.
    return content.decode(json.detect_encoding(content), "replace").replace("\r\n", "\n")


def pip_lines(text: str) -> list[str]:
    """Without comments, and with continued lines joined."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.replace("\\\n", " ").splitlines())
    return list(filter(None, lines))


def as_requirement(line: str) -> Requirement | None:
    text = re.split(r"\s--", line)[0].strip()
    try:
        if text.endswith(".whl") and "@" not in text:
            return Requirement(f"{parse_wheel_filename(PurePosixPath(text).name)[0]} @ {text}")
        return Requirement(text)
    except (InvalidRequirement, InvalidWheelFilename):
        return None


def _pyproject(text: str) -> Iterator[str]:
    data = tomllib.loads(text)
    project, tools = data.get("project", {}), data.get("tool", {})
    uv, poetry = tools.get("uv", {}), tools.get("poetry", {})
    lists = [
        project.get("dependencies", []),
        *project.get("optional-dependencies", {}).values(),
        *data.get("dependency-groups", {}).values(),
        *tools.get("pdm", {}).get("dev-dependencies", {}).values(),
        *(uv.get(f"{kind}-dependencies", []) for kind in ("dev", "constraint", "override")),
    ]
    yield from (entry for entries in lists for entry in entries if isinstance(entry, str))
    for group in (poetry, *poetry.get("group", {}).values()):
        yield from _by_name(group.get("dependencies", {}) | group.get("dev-dependencies", {}))
    yield from _by_name(uv.get("sources", {}))


def _by_name(table: Mapping[str, Any]) -> Iterator[str]:
    """Poetry's and Pipenv's tables, whose values are a version, a table or a list of tables."""
    for name, value in table.items():
        for choice in value if isinstance(value, list) else [value]:
            facts = choice if isinstance(choice, dict) else {"version": choice}
            if not _is_for_here(facts):
                continue
            if place := facts.get("path") or facts.get("file") or facts.get("url"):
                yield f"{name} @ {place}"
            elif "version" in facts:
                yield name + _specifier(facts["version"])


def _is_for_here(facts: Mapping[str, Any]) -> bool:
    pythons = (SpecifierSet(_specifier(each)) for each in re.split(r"\|+", facts.get("python", "*")))
    markers = (
        facts.get("markers"),
        facts.get("marker"),
        facts.get("platform") and f"sys_platform == '{facts['platform']}'",
    )
    return all(map(applies, markers)) and any(each.contains(job_python().version, prereleases=True) for each in pythons)


def _specifier(version: str) -> str:
    """Poetry's `^1.2`, `~1.2` and `1.2`, as PEP 440 writes them."""
    compact = "".join(re.sub(r"(?<=[\d*])\s+(?=[<>=!])", ",", version).split())
    if match := re.fullmatch(r"([~^])((\d+)(?:\.(\d+))?.*)", compact):
        sign, lowest, major, minor = match.groups()
        return f">={lowest},<{major}.{int(minor) + 1}" if sign == "~" and minor else f">={lowest},<{int(major) + 1}"
    return "" if compact == "*" else re.sub(r"^(?=\d)", "==", compact)


def _lock(text: str) -> Iterable[str]:
    return locked(text) if "[[package]]" in text else pip_lines(text)  # Rye's requirements.lock is a list for pip.


def _pipfile(text: str) -> Iterator[str]:
    data = tomllib.loads(text)
    return _by_name(data.get("dev-packages", {}) | data.get("packages", {}))


def _pipfile_lock(text: str) -> Iterator[str]:
    data = json.loads(text)
    return _by_name(data.get("develop", {}) | data.get("default", {}))


def _conda(text: str) -> Iterator[str]:
    for entry in (yaml.safe_load(text) or {}).get("dependencies") or []:
        if isinstance(entry, dict):
            yield from entry.get("pip") or []
        else:  # As in conda-forge::onnxruntime=1.17.3=py311_cpu.
            yield re.sub(r"^([\w.-]+)[= ](\d[^= ]*).*", r"\1==\2", entry.rpartition("::")[2])


def _setup_cfg(text: str) -> Iterator[str]:
    parser = ConfigParser(interpolation=None, strict=False)
    parser.read_string(text)
    yield from pip_lines(parser.get("options", "install_requires", fallback=""))
    if parser.has_section("options.extras_require"):
        yield from pip_lines("\n".join(parser["options.extras_require"].values()))


def _setup_py(text: str) -> Iterator[str]:
    """Every string in it, as the file cannot be run safely."""
    constants = (node.value for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Constant))
    return (value for value in constants if isinstance(value, str))


# By the file's name, or else its suffix.
READERS: dict[str, Callable[[str], Iterable[str]]] = {
    "Pipfile": _pipfile,
    "Pipfile.lock": _pipfile_lock,
    ".toml": _pyproject,
    ".lock": _lock,
    ".yml": _conda,
    ".yaml": _conda,
    ".cfg": _setup_cfg,
    ".py": _setup_py,
}


def with_includes(path: str, read: Callable[[str], bytes | None]) -> dict[str, list[str]]:
    """The lines of a requirements file for pip, and of those that it includes, by path."""
    files, wanted = {}, [path]
    for name in wanted:
        if name not in files and (content := read(name)) is not None:
            files[name] = pip_lines(as_text(content))
            included = (match[1] for match in map(INCLUDE.match, files[name]) if match)
            wanted += [posixpath.normpath(posixpath.join(posixpath.dirname(name), each)) for each in included]
    return files
