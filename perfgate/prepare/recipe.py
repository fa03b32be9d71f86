"""Hashes that say whether two things are the same."""

import glob
import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any

from perfgate.baselines.store import FOLDER
from perfgate.config.schema import Benchmark
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree

RUN_SETTINGS = {"runtime", "signature", "providers", "options", "threads"}
RECIPE_SETTINGS = RUN_SETTINGS | {"dims", "inputs", "build", "command", "part"}


def fingerprint(benchmark: Benchmark, files: Iterable[Path]) -> str:
    """Of a model as built, with its options and libraries."""
    return _digest([_settings(benchmark, RUN_SETTINGS), [_file_digest(path) for path in files]])


def recipe(benchmark: Benchmark, tree: Tree) -> str:
    """Of what a benchmark is made from. It is the same on any machine, and approvals are bound to it."""
    made_from: list[Any] = [_sources(benchmark.sources, tree)]
    if benchmark.model and not benchmark.build:
        made_from.append(
            [_file_digest(path) for path in tree.with_companions(benchmark.model, benchmark.model_runtime.companions)]
        )
    elif not benchmark.sources:
        made_from.append({path: id_ for path, (_, id_) in tree.tracked().items() if not path.startswith(f"{FOLDER}/")})
    named = [benchmark.requirements, benchmark.library, *benchmark.custom_ops]
    named += [spec.file for spec in benchmark.inputs.values()]
    # What a build makes, or the machine provides, is not the same everywhere.
    committed = [path for path in named if path and (not benchmark.build or path in tree.tracked())]
    files = [_text_digest(tree.file(path)) for path in committed if not Path(path).is_absolute()]
    return _digest([made_from, files, _settings(benchmark, RECIPE_SETTINGS)])


def _sources(patterns: list[str], tree: Tree) -> dict[str, str]:
    digests: dict[str, str] = {}
    for pattern in patterns:
        root = tree.whole()
        wanted = f"{glob.escape(pattern)}/**" if (root / pattern).is_dir() else pattern
        names = [pattern] if tree.find(pattern) else glob.glob(wanted, root_dir=root, recursive=True)  # noqa: PTH207
        paths = [Path(name).as_posix() for name in names if tree.find(name) and "__pycache__" not in name]
        if not paths:
            raise PerfgateError(f"`sources` names '{pattern}', which matches no file. Mend or remove it")
        digests |= {path: _text_digest(tree.file(path)) for path in paths}
    return digests


def _settings(benchmark: Benchmark, keys: set[str]) -> Any:
    """Defaults are left out, so that a key added in a later version changes no hash."""
    return benchmark.model_dump(include=keys, exclude_defaults=True, warnings=False)


def _text_digest(path: Path) -> str:
    """Line ends depend on where git checked the file out."""
    with path.open("rb") as file:
        if b"\0" in file.read(8000):
            return _file_digest(path)
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def _file_digest(path: Path) -> str:
    status = path.stat()
    return _digest_once(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=1024)
def _digest_once(path: Path, *_version: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:32]
