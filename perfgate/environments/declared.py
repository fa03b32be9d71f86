"""The packages that a file asks for, in the same form for every kind of file."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePosixPath

from packaging.markers import Marker, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from perfgate.system.job_python import job_python

Read = Callable[[str], bytes | None]  # Gives a file of one tree, by its path.
UNGROUPED = ""  # The group of the packages that are never installed as a whole.


@dataclass(frozen=True)
class Declared:
    """A file's requirements for this machine and its Python. The repository's own packages are not among them."""

    required: Sequence[Requirement] = ()
    optional: Mapping[str, Sequence[Requirement]] = field(default_factory=dict)  # By extra or group.
    constraints: Sequence[Requirement] = ()
    overrides: Sequence[Requirement] = ()
    indexes: Mapping[str, str] = field(
        default_factory=dict
    )  # Where the file names one: by package, or by a lock's pin.
    index_options: Sequence[str] = ()  # For uv: the indexes that the project names for all packages.
    conda: Sequence[Requirement] = ()  # uv cannot install these.
    is_locked: bool = False  # Whether every dependency of a dependency is listed too.

    @property
    def everything(self) -> list[Requirement]:
        optional = (each for group in self.optional.values() for each in group)
        return [*self.required, *optional, *self.constraints, *self.overrides, *self.conda]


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


def for_here(lines: Iterable[str]) -> list[Requirement]:
    """Parses lines, and keeps the requirements whose markers fit."""
    return [each for each in map(as_requirement, lines) if each and applies(each.marker)]


def applies(marker: object, extras: Collection[str] | None = None) -> bool:
    """Whether a marker fits this machine and the job's Python. Without `extras`, any extra may be wanted."""
    if not marker:
        return True
    named = re.findall(r"""\bextra\s*==\s*["']([^"']*)""", text := str(marker))
    # uv writes an extra that conflicts with another as extra-3-app-cpu.
    wanted = [each for each in named if extras is None or any(f"-{each}".endswith(f"-{own}") for own in extras)]
    return any(_evaluate(text, job_python().version, extra) for extra in wanted + [""] * (extras is None or not wanted))


@cache
def _evaluate(marker: str, python: str, extra: str) -> bool:
    here = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2]), "extra": extra}
    with suppress(UndefinedEnvironmentName, KeyError):
        return Marker(marker).evaluate(here)
    return True
