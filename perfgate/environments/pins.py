"""Finds which version of a runtime a project's files ask for, and whether a change moves it."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from packaging.requirements import Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import Version

from perfgate.environments.lock_files import applies
from perfgate.environments.requirement_files import PIP_SUFFIXES, USUAL_PLACES, as_text, declared_in, with_includes
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.runtimes.runtime import Runtime
from perfgate.system.job_python import job_python

OTHER_ENVIRONMENT = re.compile(r"requirements[-_.](?!lock)\w+\.(txt|in)$|\w[-_]requirements\.(txt|in)$")


@dataclass(frozen=True)
class Pin:
    """Two are equal if an installer would pick the same release for both."""

    package: str
    decided_by: frozenset[str]  # A version, a file, or the limits from above. Empty for the newest release.
    is_exact: bool
    text: str = field(compare=False)
    path: str = field(compare=False)


@dataclass(frozen=True)
class MovedPin:
    was: set[Pin]
    now: set[Pin]

    @property
    def path(self) -> str:
        return min(pin.path for pin in self.now - self.was or self.now or self.was)

    def __str__(self) -> str:
        was, now = (" and ".join(sorted(pin.text for pin in pins)) or "nothing" for pins in (self.was, self.now))
        return f"{self.path} changes the runtime from {was} to {now}"


def runtime_pins(path: str, content: bytes | None, runtime: Runtime) -> list[str]:
    """As requirements, such as `onnxruntime==1.20.1`. Of exact versions for extras that conflict, the newest."""
    wanted = [each for each in _mentions(path, content, runtime.packages) if each.specifier or each.url]
    exact = [(pin, each) for each in wanted if not each.url and (pin := _as_pin(each, path)).is_exact]
    newest = {pin.package: each for pin, each in sorted(exact, key=lambda pair: max(map(Version, pair[0].decided_by)))}
    return sorted({_as_text(newest.get(canonicalize_name(each.name), each)) for each in wanted})


def wheels_in(tree: Tree) -> dict[str, str]:
    """The id of each committed wheel's content, by its path."""
    return {path: entry.id for path, entry in tree.tracked().items() if path.endswith(".whl")}


def moved_pin(base: Tree, head: Tree, packages: Collection[str], folder: str, also: list[str]) -> MovedPin | None:
    """Looks in `also`, in the usual files of the root and of `folder`, and failing those in any folder's.

    An exact version in `also`, which the benchmark names, leaves no other file a say.
    """

    def pins(is_wanted: Callable[[str], object]) -> tuple[list[Pin], list[Pin]]:
        was, now = (list(_pins_in(t, packages, [*filter(is_wanted, t.listed()), *also])) for t in (base, head))
        return was, now

    was, now = pins(lambda _: False)
    if not any(pin.is_exact and pin.path in also for pin in now):
        was, now = pins(lambda path: USUAL_PLACES.fullmatch(path) or USUAL_PLACES.fullmatch(path.removeprefix(folder)))
    if not any(pin.decided_by for pin in was + now):
        was, now = pins(lambda path: USUAL_PLACES.fullmatch(posixpath.basename(path)))
    # A file for another environment, such as requirements-min.txt, must not hide a move in the main one.
    main = [[pin for pin in side if not OTHER_ENVIRONMENT.search(pin.path)] for side in (was, now)]
    return _move(was, now) or (_move(*main) if all(main) else None)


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


def _pins_in(tree: Tree, packages: Collection[str], paths: list[str]) -> Iterator[Pin]:
    tree.prefetch(paths)
    included = [each for path in paths if path.endswith(PIP_SUFFIXES) for each in with_includes(path, tree.read)]
    for path in dict.fromkeys(paths + included):
        content = tree.read(path)
        try:
            yield from (_as_pin(each, path) for each in _mentions(path, content, packages))
        except PerfgateError:  # It must not block the change that corrects it.
            lines = frozenset(line for line in as_text(content or b"").splitlines() if _may_mention(line, packages))
            yield Pin("", lines, True, "a pin that cannot be read", path)
    for path, content_id in wheels_in(tree).items():
        name = posixpath.basename(path)
        if (package := canonicalize_name(name.partition("-")[0])) in packages:
            yield Pin(package, frozenset([content_id]), True, f"{name} ({content_id[:7]})", min(paths, default=path))


def _mentions(path: str, content: bytes | None, packages: Collection[str]) -> list[Requirement]:
    if content is None or not _may_mention(as_text(content), packages):
        return []
    declared = [each for each in declared_in(path, content) if applies(each.marker)]
    # As in optimum[onnxruntime], which takes the newest release.
    declared += [Requirement(extra) for each in declared for extra in each.extras if extra in packages]
    return [each for each in declared if canonicalize_name(each.name) in packages]


def _may_mention(text: str, packages: Collection[str]) -> bool:
    return any(package in text.lower().replace("_", "-") for package in packages)


def _as_text(requirement: Requirement) -> str:
    return canonicalize_name(requirement.name) + (
        f" @ {requirement.url}" if requirement.url else str(requirement.specifier)
    )


def _as_pin(requirement: Requirement, path: str) -> Pin:
    package, text = canonicalize_name(requirement.name), _as_text(requirement)
    if requirement.url:
        return Pin(package, frozenset([requirement.url]), True, text, path)
    exact = [each for each in requirement.specifier if each.operator in ("==", "===") and "*" not in each.version]
    if exact:
        return Pin(package, frozenset(canonicalize_version(each.version) for each in exact), True, text, path)
    limits = (_upper_limit(each, package) for each in requirement.specifier)
    return Pin(package, frozenset(filter(None, limits)), False, text, path)


def _upper_limit(specifier: Specifier, package: str) -> str | None:
    """Installers take the newest release that fits, so a lower limit decides nothing. Nor does one on a later major."""
    operator, version = specifier.operator, Version(specifier.version.removesuffix(".*"))
    if operator in (">", ">="):
        return None
    if operator in ("~=", "=="):
        *kept, last = version.release[:-1] if operator == "~=" else version.release
        operator, version = "<", Version(".".join(map(str, (*kept, last + 1))))
    if written := job_python().version_of(package):
        installed = Version(written)
        if version.major > installed.major or (
            operator == "!=" and version.release < installed.release[: len(version.release)]
        ):
            return None
    return operator + canonicalize_version(version)
