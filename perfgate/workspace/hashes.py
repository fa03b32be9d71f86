"""Hashes files and settings. Baselines store these hashes, so their values must never change."""

import glob
import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree

# Keys that are hashed by what they name, or that cannot change a timing. Every other key, a new one too, is hashed.
NOT_IN_A_RECIPE = {
    *("model", "traces", "library", "custom_ops", "sources", "requirements"),
    *("machine", "separate_jobs", "time_limit", "timeout", "noise", "budgets", "items"),
}
# The head's inputs and load drive both sides, and a build counts by what it makes.
NOT_IN_A_FINGERPRINT = NOT_IN_A_RECIPE | {"dims", "inputs", "sample", "cases", "build", "command", "part", "load"}


def fingerprint(benchmark: Benchmark, *made_from: Any) -> str:
    """Hashes all that could make one side's timings differ from another's, apart from its packages."""
    return digest([hashed_settings(benchmark, NOT_IN_A_FINGERPRINT), *made_from])


def hashed_settings(benchmark: Benchmark, left_out: set[str]) -> Any:
    """Dumps the settings without their defaults, so that a key added in a later version changes no hash."""
    exclude: dict[str, Any] = {"cases": {"__all__": left_out}} | dict.fromkeys(left_out, True)
    return benchmark.model_dump(exclude=exclude, exclude_defaults=True, warnings=False)


def source_paths(patterns: Iterable[str], tree: Tree, must_match: bool) -> list[str]:
    """Expands `sources`. Ignored files count only for a pattern that matches nothing else."""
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


def matches(pattern: str, tree: Tree) -> bool:
    return bool(source_paths([pattern], tree, must_match=False))


def text_digest(path: Path) -> str:
    """Hashes a file, with a text file's line ends made uniform, as they depend on where git checked it out."""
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


def digest(facts: Any, length: int = 32) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:length]
