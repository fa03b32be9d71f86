"""Finds the modules that a benchmark imports, and the packages that provide them."""

import posixpath
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import json5

from perfgate.commands.init.find import PYTEST_CONFIGS, Found
from perfgate.git.trees import WorkingTree

IMPORT = re.compile(rb"^[ \t]*(?:from +(\w+)[\w.]* +import|import +(\w[\w., ]*))", re.MULTILINE)
PLUGIN = re.compile(rb"""-p["', ]+(\w+)\b(?!:)""")
TOOLS = {"pytest": "pytest", "asv": "asv-runner"}


def imports_of(benchmark: Found, tree: WorkingTree) -> set[str]:
    """Names the top-level modules that its files import, apart from Python's and the repository's own."""
    folders = tuple(f"{place}/".removeprefix("./") for place in places_of(benchmark, tree))
    modules: set[str] = set()
    for path in (path for path in tree.listed() if path.endswith(".py")):
        above = path.removesuffix("conftest.py")
        is_its_conftest = benchmark.key == "pytest" and above != path and any(f.startswith(above) for f in folders)
        if is_its_conftest or f"{path}/".startswith(folders):
            listed = b",".join(b"".join(names) for names in IMPORT.findall(tree.read(path) or b""))
            modules.update(re.findall(r"(?:^|,) *(\w+)", listed.decode()))
    for path in PYTEST_CONFIGS[:-1] if benchmark.key == "pytest" else ():
        modules.update(name.decode() for name in PLUGIN.findall(tree.read(path) or b""))
    return modules - set(_own_modules(tree)) - sys.stdlib_module_names


def _own_modules(tree: WorkingTree) -> Iterator[str]:
    """Names the repository's files and folders that are not inside a package."""
    packages = {posixpath.dirname(path) for path in tree.listed() if path.endswith("/__init__.py")}
    sources = [path for path in tree.listed() if path.endswith((".py", ".pyx"))]
    for path in {*sources, *map(posixpath.dirname, sources), *(path.partition("/")[0] for path in sources)}:
        if not any(path.startswith(f"{package}/") for package in packages):
            yield posixpath.basename(path).partition(".")[0]


def places_of(benchmark: Found, tree: WorkingTree) -> list[str]:
    if benchmark.key == "asv":
        folder = _asv_settings(benchmark, tree).get("benchmark_dir", "benchmarks")
        return [posixpath.normpath(posixpath.join(posixpath.dirname(benchmark.value), folder))]
    if benchmark.key == "pytest":
        return shlex.split(benchmark.value)
    return [benchmark.script or benchmark.value.rpartition(":")[0]]


def _asv_settings(benchmark: Found, tree: WorkingTree) -> dict[str, Any]:
    with suppress(ValueError):  # The check will say what is wrong with it.
        return dict(json5.loads(tree.read(benchmark.value) or b"", encoding="utf-8-sig"))
    return {}


def tools_of(benchmark: Found, tree: WorkingTree, imported: Iterable[str]) -> Iterator[str]:
    """Names the packages that run a suite, with those of asv's `matrix`. conda's names may not be pip's."""
    if benchmark.key in TOOLS:
        yield TOOLS[benchmark.key]
    settings = _asv_settings(benchmark, tree) if benchmark.key == "asv" else {}
    matrix = settings.get("matrix") or {}
    is_for_pip = settings.get("environment_type") not in ("conda", "mamba", "rattler")
    for name, versions in (matrix | (matrix.get("req") or {})).items():
        is_a_package = not isinstance(versions, dict) and versions not in (None, [None])
        if is_a_package and (is_for_pip or name.startswith("pip+") or name in imported):
            yield name.removeprefix("pip+")
