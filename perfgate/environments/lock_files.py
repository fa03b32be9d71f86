"""Reads the versions that a lock file of uv, Poetry or PDM gives to this machine and its Python."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from packaging.markers import Marker, UndefinedEnvironmentName

from perfgate.system.job_python import job_python

Package = dict[str, Any]


def locked(text: str) -> Iterator[str]:
    """A lock lists every version that some system or some Python needs. Conflicting extras may leave several."""
    packages = [each for each in tomllib.loads(text)["package"] if _is_for_here(each)]
    is_uvs = any(isinstance(each.get("source"), dict) and "type" not in each["source"] for each in packages)
    for package in _reached(packages) if is_uvs else packages:
        name = package["name"]
        if wheel := package.get("source", {}).get("path"):
            yield f"{name} @ {wheel}"
        elif "version" in package:
            yield f"{name}=={package['version']}"


def applies(marker: object) -> bool:
    """Nobody has said which extras are wanted, so any may be."""
    if not marker:
        return True
    with suppress(UndefinedEnvironmentName):
        parsed, here = Marker(str(marker)), job_python().markers
        extras = re.findall(r"""\bextra\s*==\s*["']([^"']*)""", str(marker))
        return any(parsed.evaluate(here | {"extra": extra}) for extra in ("", *extras))
    return True


def _is_for_here(package: Package) -> bool:
    """uv gives a list of markers, Poetry one or one for each group, and PDM one."""
    markers = package.get("resolution-markers") or package.get("markers") or package.get("marker") or [""]
    if isinstance(markers, dict):
        markers = [markers.get(group, "") for group in package.get("groups") or markers]
    return any(map(applies, [markers] if isinstance(markers, str) else markers))


def _reached(packages: list[Package]) -> list[Package]:
    """uv writes a dependency's marker on the edge that leads to it."""
    by_name: dict[str, list[Package]] = {}
    for package in packages:
        by_name.setdefault(package["name"], []).append(package)
    found = [each for each in packages if {"editable", "virtual"} & set(each.get("source", {}))] or list(packages)
    seen = set(map(id, found))
    for package in found:
        groups = [*package.get("optional-dependencies", {}).values(), *package.get("dev-dependencies", {}).values()]
        edges = [*package.get("dependencies", []), *(edge for group in groups for edge in group)]
        for edge in (each for each in edges if applies(each.get("marker"))):
            for target in by_name.get(edge["name"], ()):
                if id(target) not in seen and edge.get("version") in (None, target.get("version")):
                    seen.add(id(target))
                    found.append(target)
    return found
