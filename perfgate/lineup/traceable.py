"""Decides whether tracing a suite's Python can show which of its cases a change affects."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile

from perfgate.config.case import Case
from perfgate.config.changes import setting_changes
from perfgate.git.trees import LINK
from perfgate.kinds.dependencies import Dependencies
from perfgate.lineup.reference import PROSE, Reference
from perfgate.run.side import Side
from perfgate.worker.python.own_files import original_of
from perfgate.workspace.hashes import file_digest

# Only Python would read these, and the tracer sees what that opens. Native code may read any other file unseen.
SEEN_BY_THE_TRACER = re.compile(r".*\.pyi?|\.github/.*|(.*/)?\.gitignore|docs?/.*\.(png|jpg|svg|css|html|txt)")
# All that such a build makes lies in the side's own environment. An editable install builds in the tree.
ONLY_INSTALLS = re.compile(r"(\w+=\S* +)*(uv |python3? -m )?pip install(?!.* (-e|--editable))[^;&|\n]*\n?")
NO_WORK = re.compile(
    r"\.dist-info/(?!entry_points)|__pycache__/|^(_perfgate_side\.py|000-perfgate\.pth)$|(^|/)_*version_*\.py$"
)


def is_traceable(base: Reference, suite: Case, head: Side, side: Side) -> bool:
    """Whether the sides differ in nothing but files whose use the tracer would see."""
    project, theirs = base.project, base.counterpart(suite) or suite
    differs_outside_the_tree = (
        head.shared_python != side.shared_python
        or head.dependencies.versions() != side.dependencies.versions()
        or head.runtime_folders
        or Dependencies.of(side).unmet_pins
    )
    if project.options.always_measure or differs_outside_the_tree or any(setting_changes(suite, theirs)):
        return False

    def is_perfgates(path: str) -> bool:
        return path == project.config.path or path.rpartition("/")[0] in project.baseline_folders()

    was, now = base.tree.tracked(), project.tree.tracked()
    changed = [path for path in {*was, *now} if was.get(path) != now.get(path) and not is_perfgates(path)]
    is_seen = all(SEEN_BY_THE_TRACER.fullmatch(path) or PROSE.fullmatch(path) for path in changed)
    is_seen = is_seen and not any(side[path].mode == LINK for side in (was, now) for path in changed if path in side)
    return is_seen and (not (suite.benchmark.build and changed) or _built_the_same(suite.benchmark.build, head, side))


def _built_the_same(build: str | None, *sides: Side) -> bool:
    """Whether the builds differ only in copies of the trees' modules. A build may turn any file into any other."""
    records = list(map(Dependencies.of, sides))
    if not (ONLY_INSTALLS.fullmatch(build or "") and all(each.built_in.built_packages() for each in records)):
        return False
    now, was = (dict(_products(each.built_in.site or Path(), each.tree.root)) for each in records)
    return now == was


def _products(site: Path, root: Path) -> Iterator[tuple[str, str]]:
    """Hashes what a build installed, but for copies of the tree's modules and for what only names a version."""
    for file in (each for each in site.rglob("*") if each.is_file()):
        path = re.sub(r"-[^/]*(?=\.dist-info/)", "", file.relative_to(site).as_posix())
        if not (NO_WORK.search(path) or (file.suffix == ".py" and original_of(file, site, root))):
            yield path, _loaded_digest(file) or file_digest(file)


def _loaded_digest(file: Path) -> str | None:
    """Hashes the parts of a Linux library that are loaded. The rest names the folder in which it was built."""
    with file.open("rb") as stream, suppress(ELFError):
        sections = ELFFile(stream).iter_sections()
        loaded = [
            each.data() for each in sections if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each["sh_type"] != "SHT_NOTE"
        ]
        return hashlib.sha256(b"".join(loaded)).hexdigest() if loaded else None
    return None
