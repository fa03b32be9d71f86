"""Finds the packages of which a change makes an installer pick another release."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from perfgate.environments.declared import name_of
from perfgate.environments.formats import declared_if_readable
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.pip_files import text_of
from perfgate.git.trees import Tree
from perfgate.runtimes import RUNTIMES
from perfgate.system.job_python import job_python

USUAL_PLACES = re.compile(
    r"(requirements/[^/]+|[^/]*(requirements|constraints)[^/]*)\.(txt|in)|requirements[^/]*\.lock|Pipfile(\.lock)?"
    r"|pyproject\.toml|setup\.(cfg|py)|(uv|poetry|pdm|pixi)\.lock|pylock(\.[^/]+)?\.toml|pixi\.toml"
    r"|(environment|conda)[^/]*\.ya?ml|[^/]*conda-lock\.ya?ml|conda-[^/]*\.lock"
)
MAY_HOLD_A_PIN = re.compile(rf"{USUAL_PLACES.pattern}|.*\.(txt|in|whl)")  # A usual file may include the others.
OTHER_ENVIRONMENT = re.compile(r"requirements[-_.](?!lock)\w+\.(txt|in)$|\w[-_]requirements\.(txt|in)$")
# The builds of one runtime replace each other, so a move from one to another is a move of them all.
FAMILIES = {package: runtime.packages for runtime in RUNTIMES.values() for package in runtime.packages}


@dataclass(frozen=True)
class Pin:
    """Two are equal if an installer would pick the same release for both."""

    package: str
    decided_by: frozenset[str]  # A version, a file, or the limits from above. Empty for the newest release.
    is_exact: bool
    text: str = field(compare=False)
    path: str = field(compare=False)
    is_condas: bool = field(default=False, compare=False)


@dataclass(frozen=True)
class MovedPin:
    was: set[Pin]
    now: set[Pin]

    @property
    def path(self) -> str:
        return min(pin.path for pin in self.now - self.was or self.now or self.was)

    @property
    def packages(self) -> set[str]:
        return {pin.package for pin in self.was | self.now}

    @property
    def is_condas(self) -> bool:
        return any(pin.is_condas for pin in self.was | self.now)

    @property
    def is_a_runtime(self) -> bool:
        return not self.packages.isdisjoint(FAMILIES)

    def __str__(self) -> str:
        was, now = (" and ".join(sorted(pin.text for pin in pins)) or "nothing" for pins in (self.was, self.now))
        return f"{self.path} changes {was} to {now}"


def moved_pins(base: Tree, head: Tree, folder: str, named: list[str]) -> list[MovedPin]:
    """Looks for each package in the `named` files, in the usual ones of the root and `folder`, and then in any.

    An exact version in a file that the benchmark names leaves no other file a say.
    """
    changed = head.changed_since(base)
    if not any(path in named or MAY_HOLD_A_PIN.fullmatch(posixpath.basename(path)) for path in changed):
        return []
    places: list[Callable[[str], object]] = [
        lambda _: False,
        lambda path: USUAL_PLACES.fullmatch(path) or USUAL_PLACES.fullmatch(path.removeprefix(folder)),
        lambda path: USUAL_PLACES.fullmatch(posixpath.basename(path)),
    ]
    pins_in = cache(_pins_in)
    by_family: list[dict[object, tuple[list[Pin], list[Pin]]]] = [{} for _ in places]
    for found, is_wanted in zip(by_family, places, strict=True):
        for side, tree in enumerate((base, head)):
            tree.prefetch(paths := [*filter(is_wanted, tree.listed()), *named])
            for pin in (*(pin for path in paths for pin in pins_in(tree, path)), *_wheels_as_pins(tree, paths)):
                found.setdefault(FAMILIES.get(pin.package, pin.package), ([], []))[side].append(pin)
    moves = []
    for family in by_family[1] | by_family[2]:
        own, near, anywhere = (each.get(family, ([], [])) for each in by_family)
        was, now = own if any(pin.is_exact and pin.path in named for pin in own[1]) else near
        if not any(pin.decided_by for pin in was + now):
            was, now = anywhere
        # A file for another environment, such as requirements-min.txt, must not hide a move in the main one.
        main = [[pin for pin in side if not OTHER_ENVIRONMENT.search(pin.path)] for side in (was, now)]
        moves.append(_move(was, now) or (_move(*main) if all(main) else None))
        # A new line in an old file may hold back a package that the base gets as another's dependency.
        limits = (pin for pin in now if pin.decided_by and base.find(pin.path))
        if not was and (added := [pin for pin in limits if declared_if_readable(pin.path, base.read)]):
            moves.append(MovedPin(set(), _deciding(added)))
    return list(filter(None, moves))


def moved_ranges(before: Iterable[Requirement], after: Iterable[Requirement]) -> set[str]:
    """Names the packages whose pin or upper limit is gone or raised, so that `after` would get a newer release."""
    was, now = ([_as_pin(each, "", {}) for each in side] for side in (before, after))
    names = {pin.package for pin in was} - {pin.package for pin in now if pin.is_exact}
    return {name for name in names if _move(*([pin for pin in side if pin.package == name] for side in (was, now)))}


def _move(before: list[Pin], after: list[Pin]) -> MovedPin | None:
    was, now = _deciding(before), _deciding(after)
    if was == now or not was or not (now or any(pin.decided_by for pin in was)):
        return None
    return MovedPin(was, now)


def _deciding(pins: list[Pin]) -> set[Pin]:
    """An exact version overrides every range, and a range a bare name."""

    def strength(pin: Pin) -> tuple[bool, bool]:
        return pin.is_exact, bool(pin.decided_by)

    return {pin for pin in pins if strength(pin) == max(strength(each) for each in pins if each.package == pin.package)}


def _pins_in(tree: Tree, path: str) -> list[Pin]:
    if not tree.find(path):
        return []
    declared = declared_if_readable(path, tree.read)
    if declared is None:  # It must not block the change that corrects it, so a line that names a runtime is its pin.
        lines = text_of(path, tree.read).lower().splitlines()
        words = ((canonicalize_name(word), line) for line in lines for word in re.findall(r"[a-z][\w-]+", line))
        text = "a pin of {} that cannot be read"
        return [Pin(word, frozenset([line]), True, text.format(word), path) for word, line in words if word in FAMILIES]
    condas = set(map(id, declared.conda))
    # As in optimum[onnxruntime], which takes the newest release.
    brought = [Requirement(extra) for each in declared.everything for extra in each.extras if extra in FAMILIES]
    job = installed_in(job_python().package_path)
    return [_as_pin(each, path, job, id(each) in condas) for each in (*declared.everything, *brought)]


def wheels_in(tree: Tree) -> dict[str, str]:
    """Gives the id of each committed wheel's content, by its path."""
    return {path: entry.id for path, entry in tree.tracked().items() if path.endswith(".whl")}


def _wheels_as_pins(tree: Tree, paths: list[str]) -> Iterator[Pin]:
    for path, content_id in wheels_in(tree).items():
        name = posixpath.basename(path)
        package, text = canonicalize_name(name.partition("-")[0]), f"{name} ({content_id[:7]})"
        yield Pin(package, frozenset([content_id]), True, text, min(paths, default=path))


def _as_pin(requirement: Requirement, path: str, job: Mapping[str, Distribution], is_condas: bool = False) -> Pin:
    package = name_of(requirement)
    if url := requirement.url:
        return Pin(package, frozenset([url]), True, f"{package} @ {url}", path, is_condas)
    named = [each.version for each in requirement.specifier if each.operator in ("==", "===")]
    exact = [canonicalize_version(version) for version in named if "*" not in version]
    limits = filter(None, (_upper_limit(each, job.get(package)) for each in requirement.specifier))
    return Pin(package, frozenset(exact or limits), bool(exact), f"{package}{requirement.specifier}", path, is_condas)


def _upper_limit(specifier: Specifier, found: Distribution | None) -> str | None:
    """Installers take the newest release that fits, so a lower limit decides nothing. Nor does one far ahead."""
    if specifier.operator == "===":
        return specifier.version
    operator, version = specifier.operator, Version(specifier.version.removesuffix(".*"))
    if operator in (">", ">="):
        return None
    if operator in ("~=", "=="):
        *kept, last = version.release[:-1] if operator == "~=" else version.release
        operator, version = "<", Version(".".join(map(str, (*kept, last + 1))))
    if found:
        installed = Version(found.version)
        # No runtime has a next major release. Any other package may.
        is_far_ahead = version.major > installed.major + (found.name not in FAMILIES)
        if is_far_ahead or (operator == "!=" and version.release < installed.release[: len(version.release)]):
            return None
    return operator + canonicalize_version(version)
