"""Works out the commands that install a project and what its benchmarks need, with the project's own tool."""

import posixpath
import re
import shlex
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import json5
from packaging.utils import canonicalize_name

from perfgate.commands.init.survey import PYTEST_CONFIGS, Found
from perfgate.environments.declared import Declared, name_of
from perfgate.environments.formats import declared_if_readable
from perfgate.environments.installed import installed_in
from perfgate.environments.pip_files import toml_of
from perfgate.git.trees import WorkingTree
from perfgate.system.job_python import job_python

COMPILES = re.compile(rb"maturin|scikit.build|mesonpy|ext.modules|[Cc]ython|setuptools.rust")
NATIVE_SOURCES = (".c", ".cc", ".cpp", ".pyx", ".rs", ".f90")
FOR_BENCHMARKS = re.compile(r"bench\w*|perf\w*|test\w*|requirements([-_/](tests?|bench\w*|base|common))?\.txt")
REQUIREMENTS_FILE = re.compile(r"(?!.*docs?\b)([^/]*/)?[^/]*requirements[^/]*\.txt|requirements/(?!docs?\b)[^/]*\.txt")
LOCK_FILES = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml", "requirements.txt")
IMPORT = re.compile(rb"^[ \t]*(?:from +(\w+)[\w.]* +import|import +(\w[\w., ]*))", re.MULTILINE)
PLUGIN = re.compile(rb"""-p["', ]+(\w+)\b(?!:)""")
RUNNERS = {"pytest": "pytest", "asv": "asv-runner"}
PIP = "python -m pip install"
# Each tool's command for the project, and its options for an extra and for a group.
TOOLS = {
    "uv": ("uv sync --frozen --inexact --no-default-groups", "--extra", "--group"),
    "poetry": ("poetry install --no-interaction --only main", "--extras", "--only"),
    "pdm": ("pdm sync --group default", "--group", "--group"),
}


class Packaging:
    """How a project is installed. It starts with the parts that are named for tests and benchmarks."""

    def __init__(self, tree: WorkingTree, benchmarks: Sequence[Found]) -> None:
        """Without a project at the root, one above the first benchmark counts."""
        near = PurePosixPath(_places_of(benchmarks[0], tree)[0] if benchmarks else "")
        folders = [*reversed(near.parents), near]
        found = (each for each in folders for name in ("pyproject.toml", "setup.py") if tree.find(str(each / name)))
        self.folder = next(found, PurePosixPath())
        paths = [PurePosixPath(path) for path in tree.listed()]
        listed = [str(path.relative_to(self.folder)) for path in paths if path.is_relative_to(self.folder)]
        setup = tree.read(str(self.folder / "setup.py")) or b""
        settings: dict[str, Any] = {}
        with suppress(ValueError):  # pip will say what is wrong with it.
            settings = toml_of(str(self.folder / "pyproject.toml"), tree.read)
        tools = settings.get("tool", {})
        self._tool = next((tool for tool in TOOLS if f"{tool}.lock" in listed), "poetry" if "poetry" in tools else "")
        self._is_a_package = bool(setup or {"project", "build-system"} & settings.keys())
        pins = [name for name in LOCK_FILES if name in listed] or ["pyproject.toml"] * ("project" in settings)
        self.requirements = str(self.folder / pins[0]) if pins else None
        build_settings = repr((settings.get("build-system"), tools.get("setuptools"))).encode()
        has_sources = any(path.endswith(NATIVE_SOURCES) for path in listed)
        self.is_compiled = self._is_a_package and has_sources and bool(COMPILES.search(build_settings + setup))
        project = declared(self.folder / "pyproject.toml", tree)
        self._required = set(map(name_of, project.required))
        self._files = list(filter(REQUIREMENTS_FILE.fullmatch, listed))
        extras = settings.get("project", {}).get("optional-dependencies") or tools.get("poetry", {}).get("extras", {})
        self._extras: set[str] = set(map(canonicalize_name, extras))
        self._groups: set[str] = set(map(canonicalize_name, settings.get("dependency-groups", ())))
        # Any other list is one of the tool's own groups, or else an extra in setup.py.
        (self._groups if self._tool else self._extras).update(project.optional.keys() - self._extras - self._groups)
        # The packages of each extra, group and file.
        self._parts = {name: set(map(name_of, wanted)) for name, wanted in project.optional.items() if name != "*"}
        self._parts |= {path: set(map(name_of, declared(self.folder / path, tree).required)) for path in self._files}
        self._chosen = list(filter(FOR_BENCHMARKS.fullmatch, self._parts))
        self._packages: list[str] = []  # Those that no part lists.
        installed = installed_in(job_python().package_path).values()
        # The package of each top-level module in the working environment.
        self._providers = {name.partition(".")[0]: each.name for each in installed for name in each.outermost_modules}
        imported = {module for benchmark in benchmarks for module in _imports_of(benchmark, tree)}
        for benchmark in benchmarks:
            for tool in _tools_of(benchmark, tree, imported):
                self._add_package(tool)
        self.unknown = self.add_modules(imported)

    def _add_package(self, name: str) -> None:
        """Has a package installed: with the smallest part that lists it, or else by itself."""
        listing = [part for part, names in self._parts.items() if canonicalize_name(name) in names]
        if canonicalize_name(name) in self._required or name in self._packages or set(listing) & set(self._chosen):
            return
        if listing:
            self._chosen.append(min(listing, key=lambda part: len(self._parts[part])))
        else:
            self._packages.append(name)

    def add_modules(self, modules: Collection[str]) -> list[str]:
        """Has the packages of some modules installed. Returns the modules whose package is not known."""
        declared = self._required.union(*self._parts.values(), map(canonicalize_name, self._packages))
        unknown = []
        for module in sorted(modules):
            guesses = (canonicalize_name(name) for name in (module, f"py{module}", f"python-{module}"))
            if name := self._providers.get(module) or next((name for name in guesses if name in declared), None):
                self._add_package(name)
            else:
                unknown.append(module)
        return unknown

    @property
    def commands(self) -> list[str]:
        files = _options("-r", [part for part in self._chosen if part in self._files])
        groups = [part for part in self._chosen if part in self._groups]
        extras = [part for part in self._chosen if part in self._extras]
        enter = [f"cd {shlex.quote(str(self.folder))}"] if self.folder.name else []
        if self._tool:
            return [*enter, *self._with_its_tool(extras, groups, [*files, *self._packages])]
        project = [f".[{','.join(extras)}]" if extras else "."] if self._is_a_package else []
        # A file may list the project too, as with `-e .`, and pip refuses to install it twice in one command.
        steps = files, [*project, *_options("--group", groups), *self._packages]
        installs = [f"{PIP} {shlex.join(words)}" for words in steps if words]
        return [*enter, f"{PIP} --upgrade pip", *installs] if installs else []

    def _with_its_tool(self, extras: list[str], groups: list[str], others: list[str]) -> Iterator[str]:
        command, for_an_extra, for_a_group = TOOLS[self._tool]
        yield f"{PIP} {self._tool}"
        yield "python -m venv .venv"
        yield 'echo "$PWD/.venv/bin" >> "$GITHUB_PATH"'
        yield "source .venv/bin/activate"
        options = [*_options(for_an_extra, extras), *_options(for_a_group, groups)]
        yield f"{command} {shlex.join(options)}".strip()
        if others:
            yield f"{PIP} {shlex.join(others)}"


def _imports_of(benchmark: Found, tree: WorkingTree) -> set[str]:
    """Names the top-level modules that its files import, apart from Python's and the repository's own."""
    folders = tuple(f"{place}/".removeprefix("./") for place in _places_of(benchmark, tree))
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


def _places_of(benchmark: Found, tree: WorkingTree) -> list[str]:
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


def _tools_of(benchmark: Found, tree: WorkingTree, imported: Collection[str]) -> Iterator[str]:
    """Names the packages that run a suite, with those of asv's `matrix`. conda's names may not be pip's."""
    if benchmark.key in RUNNERS:
        yield RUNNERS[benchmark.key]
    settings = _asv_settings(benchmark, tree) if benchmark.key == "asv" else {}
    matrix = settings.get("matrix") or {}
    is_for_pip = settings.get("environment_type") not in ("conda", "mamba", "rattler")
    for name, versions in (matrix | (matrix.get("req") or {})).items():
        is_a_package = not isinstance(versions, dict) and versions not in (None, [None])
        if is_a_package and (is_for_pip or name.startswith("pip+") or name in imported):
            yield name.removeprefix("pip+")


def _options(option: str, values: list[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def declared(path: PurePosixPath | str, tree: WorkingTree) -> Declared:
    return declared_if_readable(str(path), tree.read) or Declared()
