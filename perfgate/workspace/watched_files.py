"""Files that a build must leave alone, or must write, if each side is to run its own."""

import os
import re
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from perfgate.workspace.hashes import file_digest
from perfgate.workspace.inputs import Inputs
from perfgate.workspace.variables import SideView

MAX_FILES_IN_A_FOLDER = 2000


def shared_files(sharing: list[Inputs], view: SideView, variables: Mapping[str, str]) -> dict[Path, str]:
    """Hashes the files outside any tree that the settings name, and that the head's side may go on to use."""
    words = [word for each in sharing for word in (*each.arguments, *each.libraries)]
    words += [shutil.which(each.arguments[0], path=variables["PATH"]) or "" for each in sharing if each.arguments]
    for each in (each for each in sharing if not each.artifact):  # An artifact is copied after its own build.
        build = re.sub(r"\$\{?(\w+)\}?", lambda match: variables.get(match[1], ""), each.benchmark.build or "")
        words += [word for word in re.split(r"[\s;&|<>'\"]+", build) if not word.endswith(".log")]
    places = [Path(view.remapped(os.path.expanduser(word.rpartition("=")[2]))) for word in words]  # noqa: PTH111
    scratch, caches = view.tree.scratch.directory, view.folders.shared
    outside = (each.resolve() for each in places if each.is_absolute())
    files = (file for place in outside if not scratch.is_relative_to(place) for file in _files_at(place))
    return _digests(file for file in files if not any(map(file.is_relative_to, (scratch, *caches))))


def installed_records(sites: Iterable[str]) -> dict[Path, str]:
    """Hashes the list of files of each installed package."""
    return _digests(record for site in sites for record in Path(site).glob("*.dist-info/RECORD"))


def _files_at(place: Path) -> Iterable[Path]:
    return islice(place.rglob("*"), MAX_FILES_IN_A_FOLDER) if place.is_dir() else [place]


def committed_artifacts(others: Iterable[Inputs], view: SideView) -> dict[Path, str]:
    paths = filter(None, (each.committed_artifact for each in others))
    return _digests(view.tree.root / path for path in paths if view.tree.holds(path))


def untracked_arguments(sharing: list[Inputs], view: SideView) -> list[str]:
    """Lists the files in a side's tree that its commands name and that git lacks."""
    words = (word.rpartition("=")[2] for each in sharing for word in each.arguments)
    inside = (word for word in words if word and not Path(word).is_absolute() and ".." not in Path(word).parts)
    return [word for word in inside if os.path.isfile(view.tree.root / word) and not view.tree.holds(word)]  # noqa: PTH113


def _digests(paths: Iterable[Path]) -> dict[Path, str]:
    found = {}
    for path in filter(os.path.isfile, paths):
        with suppress(OSError):
            found[path] = file_digest(path)
    return found


def first_changed(before: dict[Path, str]) -> Path | None:
    now = _digests(before)
    return next((path for path, digest in before.items() if now.get(path) != digest), None)
