"""Finds a project's existing benchmarks, and what it takes to build and install it, by reading its files."""

import posixpath
import re
import shlex
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from perfgate.environments.own_packages import NOT_OWN
from perfgate.git.trees import WorkingTree

USES_THE_FIXTURE = rb"def (?:%s)\w*\((?:[^()]|\([^()]*\))*\b(?:codspeed_)?benchmark\b|pytest\.mark\.benchmark"
PYTEST_CONFIGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
COLLECTED_BY_DEFAULT = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
BENCHMARKS_FOLDER = re.compile(r"(.*?/)??(bench|perf)[^/]*(?=/)")
OTHERS_CODE = re.compile(r"(^|/)(_?vendor\w*|third[-_]?party|3rdparty|extern\w*|site-packages|node_modules)/")
COMPILES = re.compile(rb"maturin|scikit.build|mesonpy|ext.modules|[Cc]ython|setuptools.rust")
FOR_BENCHMARKS = re.compile(r"bench\w*|perf\w*|test\w*")
FOR_INSTALLING = re.compile(r"requirements([-_/](tests?|bench\w*))?\.txt")
LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "requirements.txt")
MAX_FILES_NAMED = 6


@dataclass(frozen=True)
class Found:
    """A benchmark for the config: its name, the key that says what to run, and that key's value."""

    name: str
    key: str
    value: str


@dataclass(frozen=True)
class Packaging:
    """How a Python project is installed."""

    requirements: str | None  # The file that decides its packages.
    is_compiled: bool
    install: list[str]  # The arguments of `pip install`.


def suites_in(tree: WorkingTree) -> Iterator[Found]:
    paths = [path for path in tree.listed() if not OTHERS_CODE.search(path)]
    modules = (path for path in paths if path.endswith(".py") and re.search("test|bench|perf", path))
    configured = re.findall(rb"python_functions *=(.*)", b"\n".join(tree.read(each) or b"" for each in PYTEST_CONFIGS))
    uses_the_fixture = re.compile(USES_THE_FIXTURE % b"|".join(re.findall(rb"\w+", b" ".join([b"test", *configured]))))
    if tests := [path for path in modules if uses_the_fixture.search(tree.read(path) or b"")]:
        yield Found("pytest", "pytest", shlex.join(_pytest_arguments(tests)))
    configs = [path for path in paths if re.fullmatch(r"asv\.conf\.jsonc?", posixpath.basename(path))]
    for path in configs:
        yield Found(
            "asv" if len(configs) == 1 else f"asv-{posixpath.dirname(path).replace('/', '-')}"[-60:], "asv", path
        )


def _pytest_arguments(files: list[str]) -> list[str]:
    """Names folders of benchmarks, so that new files count too, and other files one by one."""

    def place(path: str) -> str:
        folder = BENCHMARKS_FOLDER.match(path) if COLLECTED_BY_DEFAULT.fullmatch(path) else None
        return folder[0] if folder else path

    places = sorted(set(map(place, files)))
    if len(places) > MAX_FILES_NAMED and all(map(COLLECTED_BY_DEFAULT.fullmatch, files)):
        return [posixpath.commonpath(places) or "."]
    return places


def google_benchmarks_in(tree: WorkingTree) -> list[str]:
    sources = (p for p in tree.listed() if p.endswith((".cc", ".cpp", ".cxx")) and not NOT_OWN.search(p))
    return [path for path in sources if b"benchmark/benchmark.h" in (tree.read(path) or b"")]


def packaging_of(tree: WorkingTree) -> Packaging:
    pyproject, setup = tree.read("pyproject.toml") or b"", tree.read("setup.py") or b""
    settings: dict[str, Any] = {}
    with suppress(ValueError):  # pip will say what is wrong with it.
        settings = tomllib.loads(pyproject.decode("utf-8-sig"))
    is_a_package = bool(setup or {"project", "build-system"} & settings.keys())
    extras = list(filter(FOR_BENCHMARKS.fullmatch, settings.get("project", {}).get("optional-dependencies", ())))
    install = [f".[{','.join(extras)}]" if extras else "."] if is_a_package else []
    for group in filter(FOR_BENCHMARKS.fullmatch, settings.get("dependency-groups", ())):
        install += ["--group", group]
    install += [word for path in tree.listed() if FOR_INSTALLING.fullmatch(path) for word in ("-r", path)]
    build_settings = repr((settings.get("build-system"), settings.get("tool", {}).get("setuptools"))).encode()
    requirements = next(filter(tree.find, LOCK_FILES), "pyproject.toml" if "project" in settings else None)
    is_compiled = COMPILES.search(build_settings + setup) or any(path.endswith(".pyx") for path in tree.listed())
    return Packaging(requirements, is_a_package and bool(is_compiled), install)
