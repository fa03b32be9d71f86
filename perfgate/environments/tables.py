"""Writes the tables in which Poetry, Pipenv and uv describe packages as ordinary requirements."""

import re
from collections.abc import Iterator

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from perfgate.environments.declared import Table, applies
from perfgate.environments.pip_files import beside
from perfgate.system.job_python import job_python

ARCHIVES = (".whl", ".tar.gz", ".zip")


def entries_for_here(table: Table) -> Iterator[tuple[str, Table]]:
    """Gives the entries for this machine, of a table whose values are a version, a table or a list of tables."""
    for name, value in table.items():
        for choice in value if isinstance(value, list) else [value]:
            facts = choice if isinstance(choice, dict) else {"version": choice}
            platform = facts.get("platform") and f"sys_platform == '{facts['platform']}'"
            markers = facts.get("markers"), facts.get("marker"), platform
            if name != "python" and all(map(applies, markers)) and fits(job_python().version, facts.get("python", "*")):
                yield canonicalize_name(name), facts


def as_lines(table: Table, path: str) -> dict[str, str]:
    """Writes each package of a table in the file at `path` as a requirement."""
    lines = {}
    for name, facts in entries_for_here(table):
        wanted = f"{name}[{','.join(facts.get('extras', []))}]"
        if "git" in facts:
            revision = next(filter(None, map(facts.get, ("rev", "tag", "branch", "ref"))), None)
            lines[name] = f"{wanted} @ {git_url(facts['git'], revision, facts.get('subdirectory'))}"
        elif place := facts.get("path") or facts.get("file") or facts.get("url"):
            lines[name] = f"{wanted} @ {place if '://' in place else local_url(path, place)}"
        else:
            lines[name] = wanted + _specifier(re.split(r"\|+", facts.get("version", "*"))[-1])
    return lines


def local_url(path: str, place: str) -> str:
    return f"./{beside(path, place)}"


def git_url(repository: str, revision: str | None, subdirectory: str | None) -> str:
    url = "git+" + re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", repository.removeprefix("git+"))
    if revision:
        url += f"@{revision}"
    return f"{url}#subdirectory={subdirectory}" if subdirectory else url


def fits(version: str, constraint: str) -> bool:
    """Whether a version meets one of Poetry's constraints."""
    choices = (SpecifierSet(_specifier(each)) for each in re.split(r"\|+", constraint))
    return any(each.contains(version, prereleases=True) for each in choices)


def _specifier(version: str) -> str:
    """Writes Poetry's `^1.2`, `~1.2`, `=1.2` and `1.2` as PEP 440 does."""
    compact = "".join(re.sub(r"(?<=[\d*])\s+(?=[<>=!])", ",", version).split())
    if match := re.fullmatch(r"([~^])(\d+(?:\.\d+)*)([^,]*)(.*)", compact):
        parts = list(map(int, match[2].split(".")))
        first_above_zero = next((place for place, part in enumerate(parts) if part), len(parts) - 1)
        *kept, last = parts[: 2 if match[1] == "~" else first_above_zero + 1]
        return f">={match[2]}{match[3]},<{'.'.join(map(str, (*kept, last + 1)))}{match[4]}"
    return "" if compact == "*" else re.sub(r"^=?(?=\d)", "==", re.sub(r"([<>]=?[\d.]+)\.\*", r"\1", compact))
