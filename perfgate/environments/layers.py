"""Works out which of a side's packages differ from the job's, and installs only those. Such a folder is a layer."""

import hashlib
import re
import shutil
from collections.abc import Iterable, Sequence
from contextlib import nullcontext, suppress
from importlib.metadata import version
from pathlib import Path

from more_itertools import flatten
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from perfgate.environments.declared import applies, as_requirement, for_here, name_of
from perfgate.environments.environment import Packages
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.own_packages import project_names
from perfgate.environments.pins import moved_ranges
from perfgate.environments.pip_files import Read, beside, toml_of
from perfgate.environments.pip_settings import as_pip_would
from perfgate.environments.requirements import Installed, Requirements, is_met
from perfgate.environments.venvs import Venv, cached, create_venv
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.runtimes.runtime import Runtime
from perfgate.system.job_python import job_python

# These crash beside numpy 2, and do not say so in their metadata.
OLD_ONNXRUNTIME = re.compile(r"onnxruntime[\w-]*==1\.1[0-8]\b")
ALWAYS_THERE = {"numpy", "pip", "setuptools", "wheel"}
STUB_MARK = "perfgate-stub"
INSTALL_TIMEOUT_S = 3600
INDEX_VARIABLES = ("UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_FIND_LINKS")


class Uv:
    """Installs one file's packages into one environment."""

    def __init__(self, requirements: Requirements, tree: Tree, venv: Venv) -> None:
        self._tree = tree
        self.venv = venv
        self._path = requirements.path
        self._options, self._env = as_pip_would(list(flatten(requirements.files.values())), tree.scratch)
        # Lets an install from a lock's own URLs fail if the job has a mirror, as it may be unable to reach them.
        self.unless_mirrored = suppress(PerfgateError) if any(map(self._env.get, INDEX_VARIABLES)) else nullcontext()
        self._program = [find_uv_bin(), "--quiet"]
        # A file for pip has nothing to do with a project's settings for uv.
        self._project = tree.scratch.directory
        if not requirements.files:
            self._project = (tree.root / self._path).parent
            required = _required_version(self._path, tree.read)
            if not SpecifierSet(required).contains(version("uv")):
                self._program += ["tool", "run", "--no-config", f"--from=uv{required}", "uv", "--quiet"]

    def _run(self, *arguments: str) -> None:
        command = [*self._program, f"--project={self._project}", *arguments]
        self._tree.scratch.run(f"installing {self._path}", command, self._tree.whole(), self._env, INSTALL_TIMEOUT_S)

    def install(self, *arguments: str) -> None:
        self._run("pip", "install", "--compile-bytecode", *self._options, "--python", self.venv.python, *arguments)

    def install_exported(self, options: list[str]) -> None:
        """Installs a part of uv.lock from its own URLs, or else the same versions from the job's mirror."""
        folder = self._tree.scratch.new_directory("exported")
        export = ["export", "--frozen", "--no-emit-local", "--no-default-groups", *options]
        with self.unless_mirrored:
            self._run(*export, f"-o{folder}/pylock.toml")
            return self.install(f"-r{folder}/pylock.toml")
        self._run(*export, "--no-hashes", f"-o{folder}/pins.txt")
        return self.install("--no-deps", f"-r{folder}/pins.txt")

    def listing(self, option: str, lines: Iterable[object]) -> list[str]:
        """Writes some lines to a file, and returns the option that names it."""
        path = self._tree.scratch.new_path("list").with_suffix(".txt")
        path.write_text("\n".join(map(str, lines)), "utf-8")
        return [option, str(path)]


class Layer:
    """What to install over the job's packages for the first of some sides that are compared."""

    def __init__(self, sides: Sequence[Requirements], runtime: Runtime | None, tree: Tree) -> None:
        self.requirements = sides[0]
        self.runtime = runtime
        self.tree = tree
        self.python = job_python()
        self.job = installed_in(self.python.package_path)
        self.wanted, *self.wanted_by_others = (side.wanted(self.job, sides) for side in sides)
        self.groups = self.requirements.groups_in_use(self.job, sides)  # Those that are wanted as a whole.
        self.also = self._for_the_worker()
        # Where a range moved, the job's version may fit and yet be too old.
        limits, *others = ([*side.wanted(self.job, sides), *side.declared.constraints] for side in sides)
        moved = {name for other in others for name in moved_ranges(other, limits)}
        self.upgraded = [] if self.requirements.declared.is_locked else sorted(moved)
        # For these, the job's will not do even at the right version.
        self.renewed = sorted({name for side in sides for name in self.requirements.with_other_contents(side)})

    def packages(self, hides: bool) -> Packages:
        """Gives packages that meet the requirements. If it `hides`, those that only other sides want are absent."""
        venv = self._installed()
        added = installed_in([venv.site])
        hidden = frozenset[str]()
        if hides:
            elsewhere = _with_dependencies(flatten(self.wanted_by_others), self.job)
            needed = [*self.wanted, *for_here(self.runtime.packages if self.runtime else ())]
            hidden = elsewhere.intersection(self.job) - _with_dependencies(needed, self.job | added) - ALWAYS_THERE
        if not added:
            return Packages(self.python, None, hidden)
        contents = frozenset((name, each.label, str(each.origin)) for name, each in added.items())
        is_its_own = self.renewed or any(each.local_origin for each in added.values())
        return Packages(self.python, venv, hidden, (contents, self.tree if is_its_own else None))

    def _for_the_worker(self) -> list[str]:
        """Lists what perfgate's worker needs beyond the requirements."""
        names = set(map(name_of, self.wanted))
        also = []
        is_open = self.requirements.left_out or not self.requirements.declared.is_locked
        if is_open and any(OLD_ONNXRUNTIME.match(str(each)) for each in self.wanted):
            also.append("numpy<2")
        if self.runtime and self.runtime.module:
            if "numpy" not in names and not self.python.has("numpy"):
                also.append("numpy")
            if not self.python.has(self.runtime.module) and names.isdisjoint(self.requirements.runtime):
                also.append(self.runtime.packages[0])
        return also

    def _installed(self) -> Venv:
        """Returns the layer, from the cache if it can. One that points into a tree is good for this run only."""
        if self.requirements.needs_the_tree:
            return self._install(self.tree.scratch.new_path("layer"))
        job = sorted((each.name, each.label) for each in self.job.values())
        facts = self.python.path, job, self.requirements.digest, list(map(str, self.wanted)), self.groups, self.also
        digest = hashlib.sha256(repr([facts, self.upgraded, self.renewed]).encode()).hexdigest()[:20]
        return cached(f"python{self.python.version}-{digest}", self._install)

    def _install(self, home: Path) -> Venv:
        """uv does not look beyond one environment, so it is shown the job's packages as stubs with no files."""
        venv = create_venv(home, self.python, self.tree.scratch)
        for package in self.job.values():
            if package.name not in self.renewed:
                _write_stub(package, venv.site)
        uv = Uv(self.requirements, self.tree, venv)
        upgrades = [f"--upgrade-package={name}" for name in self.upgraded]
        if self.requirements.files:
            # uv would reuse the wheel that it built from a folder, unless the project file has changed.
            rebuilt = project_names(self.tree) if self.requirements.needs_the_tree else ()
            reinstalls = [f"--reinstall-package={name}" for name in rebuilt]
            uv.install("--requirement", self.requirements.path, *self.also, *upgrades, *reinstalls)
        elif self.requirements.declared.is_for_uv:
            self._install_uvs_file(uv, upgrades)
            self._install_what_is_lacking(uv, [])
        else:
            self._install_what_is_lacking(uv, upgrades)
        for mark in venv.site.glob(f"*/{STUB_MARK}"):
            shutil.rmtree(mark.parent)
        return venv

    def _install_uvs_file(self, uv: Uv, upgrades: list[str]) -> None:
        """Has uv read the file, and install the wanted packages from the sources that it gives."""
        declared = self.requirements.declared
        path = self.requirements.path
        names = set(map(name_of, self.wanted))
        groups = list(self.groups)
        provided = {*declared.required, *(each for group in groups for each in declared.optional[group])}
        for group, listed in declared.optional.items():
            if {*listed} & {*self.wanted} - provided and not declared.conflict(group, groups):
                groups.append(group)
        options = list(dict.fromkeys(filter(None, map(declared.uv_options.get, groups))))
        in_groups = (each for group in declared.uv_options for each in declared.optional[group])
        unwanted = {*self.requirements.left_out, *map(name_of, in_groups)} - names
        if not declared.is_locked:
            own = project_names(self.tree) - {name_of(each) for each in self.wanted if each.url}
            uv.install("--requirement", path, *options, *uv.listing("--excludes", [*unwanted, *own]), *upgrades)
        elif path.endswith("uv.lock"):
            uv.install_exported([*options, *(f"--prune={name}" for name in unwanted)])
        elif not self.requirements.left_out:  # uv can leave nothing out of a pylock.toml.
            with uv.unless_mirrored:
                uv.install("--requirement", path, *(declared.uv_options[group] for group in self.groups))

    def _install_what_is_lacking(self, uv: Uv, upgrades: list[str]) -> None:
        declared = self.requirements.declared
        there = installed_in([uv.venv.site])
        wanted = [each for each in self.wanted if each.url or name_of(each) not in project_names(self.tree)]
        options = [*uv.listing("--constraint", declared.constraints), *uv.listing("--override", declared.overrides)]
        options += [*declared.index_options, *upgrades]
        lacking = (each for each in (*wanted, *declared.constraints) if not is_met(each, there))
        for index in dict.fromkeys(filter(None, (declared.indexes.get(name_of(each)) for each in lacking))):
            options += ["--index", index]
        if "--index" in options:
            options.append("--index-strategy=unsafe-first-match")
        uv.install(*uv.listing("--requirement", [*wanted, *self.also]), *options)


def _required_version(path: str, read: Read) -> str:
    """Returns the versions of uv that the project beside a file allows."""
    uv = toml_of(beside(path, "uv.toml"), read)
    uv = uv or toml_of(beside(path, "pyproject.toml"), read).get("tool", {}).get("uv", {})
    required: str = uv.get("required-version", "")
    return f"=={required}" if required[:1].isdigit() else required


def _with_dependencies(wanted: Iterable[Requirement], installed: Installed) -> frozenset[str]:
    """Names some packages and all that they need, by the metadata of those that are installed."""
    queue = list(wanted)
    seen: set[tuple[str, str]] = set()
    for each in queue:
        for extra in {"", *each.extras}:
            if (name_of(each), extra) not in seen:
                seen.add((name_of(each), extra))
                lines = found.requires if (found := installed.get(name_of(each))) else []
                queue += [needed for needed in map(as_requirement, lines) if needed and applies(needed.marker, extra)]
    return frozenset(name for name, _ in seen)


def _write_stub(package: Distribution, site: Path) -> None:
    stub = site / f"{package.name.replace('-', '_')}-{package.version}.dist-info"
    described = (package.metadata / "METADATA", package.metadata / "PKG-INFO", package.metadata)
    if metadata := next((each for each in described if each.is_file()), None):
        stub.mkdir()
        shutil.copyfile(metadata, stub / "METADATA")
        (stub / STUB_MARK).touch()
        if package.origin and not package.local_origin:  # What a local file holds depends on the side.
            shutil.copy(package.metadata / "direct_url.json", stub)
        names = [*(each.name for each in stub.iterdir()), "RECORD"]
        (stub / "RECORD").write_text("".join(f"{stub.name}/{name},,\n" for name in names), "utf-8")
