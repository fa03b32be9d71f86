"""Hashes that say whether two things are the same."""

import glob
import hashlib
import json
import posixpath
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from perfgate.config.places import BASELINES_FOLDER
from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.prepare.environments import requirements_in
from perfgate.prepare.input_files import input_paths

# Keys that are hashed by what they name, or that cannot change a timing. Every other key, a new one too, is hashed.
NOT_IN_A_RECIPE = {
    "model",
    "traces",
    "library",
    "custom_ops",
    "sources",
    "requirements",
    "machine",
    "separate_jobs",
    "time_limit",
    "timeout",
    "noise",
    "budgets",
    "items",
}
# The head's inputs drive both sides, and a build counts by what it makes.
NOT_IN_A_FINGERPRINT = NOT_IN_A_RECIPE | {"dims", "inputs", "sample", "cases", "build", "command", "part"}


def fingerprint(benchmark: Benchmark, files: Iterable[Path]) -> str:
    """Of a model as built, with its options and libraries."""
    return _digest([_settings(benchmark, NOT_IN_A_FINGERPRINT), [file_digest(path) for path in files]])


def fingerprint_of_sources(benchmark: Benchmark, sources: list[str], tree: Tree) -> str:
    """Of a benchmark in Python. Its build's products are not known, so the command stands for them."""
    digests = {path: _text_digest(tree.file(path)) for path in sources}
    return _digest([_settings(benchmark, NOT_IN_A_FINGERPRINT), benchmark.build, digests])


def recipe(benchmark: Benchmark, tree: Tree, baselines: Collection[str], in_git_only: bool = False) -> str:
    """Of what a benchmark is made from. It is the same on any machine, and approvals are bound to it.

    `in_git_only` leaves out the files that git ignores, which no other commit's tree can have.
    """

    def counts(path: str) -> bool:
        return not in_git_only or bool(tree.find(path) and not tree.is_ignored(path) and not Path(path).is_absolute())

    def is_baseline(path: str) -> bool:
        return path.startswith(f"{BASELINES_FOLDER}/") or _is_written_by_update(path, baselines)

    sources = source_paths(benchmark.sources, tree, must_match=not in_git_only)
    made_from: list[Any] = [
        {
            path: _text_digest(tree.file(path))
            for path in sources
            if counts(path) and not _is_written_by_update(path, baselines)
        }
    ]
    if benchmark.model and not benchmark.build:
        files = (
            tree.with_companions(benchmark.model, benchmark.model_runtime.companions) if counts(benchmark.model) else []
        )
        made_from.append([file_digest(path) for path in files])
    elif not benchmark.sources:
        made_from.append({path: entry.id for path, entry in tree.tracked().items() if not is_baseline(path)})
    named = [benchmark.requirements, benchmark.library, *benchmark.custom_ops]
    place = (benchmark.python or "").rpartition(":")[0]
    named += [place] if place.endswith(".py") and tree.find(place) else []
    named += [path for each in (benchmark, *benchmark.cases.values()) for path in input_paths(each, tree.find)]
    # What a build makes, or the machine provides, is not the same everywhere.
    committed = [path for path in named if path and (not benchmark.build or path in tree.tracked())]
    digests = [_text_digest(tree.file(path)) for path in committed if not Path(path).is_absolute() and counts(path)]
    if requirements := requirements_in(tree, benchmark, benchmark.requirements):
        digests += requirements.local_wheels
    return _digest([made_from, digests, _settings(benchmark, NOT_IN_A_RECIPE)])


def _is_written_by_update(path: str, baselines: Collection[str]) -> bool:
    return posixpath.dirname(path) in baselines and path.endswith(".json")


def source_paths(patterns: list[str], tree: Tree, must_match: bool) -> list[str]:
    """Ignored files count only for a pattern that matches nothing else, which must then be meant for them."""
    found = []
    for pattern in patterns:
        root = tree.whole()
        wanted = f"{glob.escape(pattern)}/**" if (root / pattern).is_dir() else pattern
        names = [pattern] if tree.find(pattern) else glob.glob(wanted, root_dir=root, recursive=True)  # noqa: PTH207
        paths = [Path(name).as_posix() for name in names if tree.find(name) and "__pycache__" not in name]
        if must_match and not paths:
            raise PerfgateError(f"`sources` names '{pattern}', which matches no file. Correct or remove it")
        found += [path for path in paths if not tree.is_ignored(path)] or paths
    return found


def _settings(benchmark: Benchmark, left_out: set[str]) -> Any:
    """Defaults are left out too, so that a key added in a later version changes no hash."""
    exclude: dict[str, Any] = {"cases": {"__all__": left_out}} | dict.fromkeys(left_out, True)
    return benchmark.model_dump(exclude=exclude, exclude_defaults=True, warnings=False)


def _text_digest(path: Path) -> str:
    """Line ends depend on where git checked the file out."""
    with path.open("rb") as file:
        if b"\0" in file.read(8000):
            return file_digest(path)
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def file_digest(path: Path) -> str:
    status = path.stat()
    return _digest_once(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _digest_once(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
