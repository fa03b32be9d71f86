"""The packages that a file asks for, in the same form for every kind of file."""

import platform
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from packaging.markers import Marker, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from perfgate.system.job_python import job_python

UNGROUPED = "*"  # The group of the packages that are never installed as a whole.
Table = Mapping[str, Any]


@dataclass(frozen=True)
class Declared:
    """A file's requirements for this machine and its Python. The repository's own packages are not among them."""

    required: Sequence[Requirement] = ()
    optional: Mapping[str, Sequence[Requirement]] = field(default_factory=dict)  # By extra or group.
    constraints: Sequence[Requirement] = ()
    overrides: Sequence[Requirement] = ()
    pins: Sequence[Requirement] = ()  # The versions of a lock, among which uv chooses.
    conda: Sequence[Requirement] = ()  # uv cannot install these.
    indexes: Mapping[str, str] = field(default_factory=dict)  # For each package that has its own.
    index_options: Sequence[str] = ()  # The indexes that Poetry or PDM has for all packages, as options for uv.
    is_locked: bool = False
    is_for_uv: bool = False  # Whether only uv can tell where the file's packages come from.
    uv_options: Mapping[str, str] = field(default_factory=dict)  # The one that selects each extra or group.
    uv_settings: Table = field(default_factory=dict)  # Such as `sources`, `index` and `conflicts`.

    @property
    def everything(self) -> list[Requirement]:
        optional = (each for group in self.optional.values() for each in group)
        return [*self.required, *optional, *self.constraints, *self.overrides, *self.pins, *self.conda]

    def conflict(self, group: str, others: Collection[str]) -> bool:
        """Whether an extra or group may not be installed together with some others."""
        for conflict in self.uv_settings.get("conflicts", []):
            names = {canonicalize_name(each.get("extra") or each.get("group", "")) for each in conflict}
            if group in names and not names.isdisjoint(others):
                return True
        return False


def name_of(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name)


@cache
def as_requirement(line: str) -> Requirement | None:
    """Parses a line as pip would. Gives None for one that names no package, such as an option."""
    text = re.split(r"\s--", re.sub(r"^(-e|--editable)[\s=]+", "", line))[0].strip()
    try:
        if text.endswith(".whl") and "@" not in text:
            return Requirement(f"{parse_wheel_filename(PurePosixPath(text).name)[0]} @ {text}")
        if text.endswith((".tar.gz", ".zip")) and "@" not in text and ":" not in text:
            return Requirement(f"{parse_sdist_filename(PurePosixPath(text).name)[0]} @ {text}")
        if re.match(r"[\w+]+://", text):
            egg = re.search(r"egg=([\w.-]+)", text) or re.search(r"//.*?/(?:[^@#]*/)?([\w.-]+?)(\.git)?([@#]|$)", text)
            return Requirement(f"{egg[1]} @ {text}") if egg else None
        return Requirement(text)
    except ValueError:
        return None


def with_extras(requirement: Requirement, extras: set[str]) -> Requirement:
    changed = copy(requirement)
    changed.extras = extras
    return changed


def for_here(lines: Iterable[str]) -> list[Requirement]:
    """Parses lines, and keeps the requirements whose markers fit."""
    return [each for each in map(as_requirement, lines) if each and applies(each.marker)]


def applies(marker: object, extra: str | None = None, groups: frozenset[str] = frozenset()) -> bool:
    """Whether a marker fits this machine and the job's Python. Without an `extra`, any may be wanted."""
    if not marker:
        return True
    named = re.findall(r"""\bextra\s*==\s*["']([^"']*)""", str(marker))
    extras = ["", *named] if extra is None else [extra]
    return any(_evaluate(str(marker), job_python().version, each, groups) for each in extras)


@cache
def _evaluate(marker: str, python: str, extra: str, groups: frozenset[str]) -> bool:
    here: dict[str, Any] = {
        "python_full_version": python,
        "python_version": ".".join(python.split(".")[:2]),
        "platform_release": ".".join(re.findall(r"\d+", platform.release())[:3]) or "0",  # It is compared as a version.
        "extra": extra,
        **dict.fromkeys(("extras", "dependency_groups"), groups),  # As in pylock.toml.
    }
    with suppress(UndefinedEnvironmentName, KeyError):
        return Marker(marker).evaluate(here)
    return True
