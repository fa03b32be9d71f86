"""Installs, with uv, only those of a side's packages that differ from the job's. Such a folder is a layer."""

import hashlib
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement

from perfgate.environments.declared import name_of
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.layer_cache import cached
from perfgate.environments.own_packages import project_names
from perfgate.environments.requirements import Requirements, is_met
from perfgate.environments.uv import Uv
from perfgate.environments.venvs import Venv, create_venv
from perfgate.git.trees import Tree
from perfgate.system.job_python import Python

STUB_MARK = "perfgate-stub"


@dataclass(frozen=True)
class Layer:
    """What to install over a Python's own packages."""

    python: Python
    requirements: Requirements
    wanted: Sequence[Requirement]
    groups: Sequence[str]  # The extras and groups that are wanted as a whole.
    also: Sequence[str]  # What perfgate's worker needs, and the requirements leave out.
    upgraded: Collection[str]  # Packages whose range moved, for which the job's version may fit and yet be too old.
    renewed: Collection[str]  # Those for which the job's will not do even at the right version.

    def installed(self, tree: Tree) -> Venv:
        """Returns the layer, from the cache if it can. One that points into a tree is good for this run only."""
        if self.requirements.needs_the_tree:
            return self._install(tree, tree.scratch.new_path("layer"))
        job = sorted((each.name, each.label) for each in installed_in(self.python.package_path).values())
        facts = self.python.path, job, self.requirements.digest, list(map(str, self.wanted)), self.groups, self.also
        digest = hashlib.sha256(repr([facts, sorted(self.upgraded), sorted(self.renewed)]).encode()).hexdigest()[:20]
        return cached(f"python{self.python.version}-{digest}", partial(self._install, tree))

    def _install(self, tree: Tree, home: Path) -> Venv:
        """uv does not look beyond one environment, so it is shown the job's packages as stubs with no files."""
        venv = create_venv(home, self.python, tree.scratch)
        for package in installed_in(self.python.package_path).values():
            if package.name not in self.renewed:
                _write_stub(package, venv.site)
        uv = Uv(self.requirements, tree, venv)
        upgrades = [f"--upgrade-package={name}" for name in self.upgraded]
        if self.requirements.files:
            # uv would reuse the wheel that it built from a folder, unless the project file has changed.
            rebuilt = project_names(tree) if self.requirements.needs_the_tree else ()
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
            own = project_names(uv.tree) - {name_of(each) for each in self.wanted if each.url}
            uv.install("--requirement", path, *options, *uv.listing("--excludes", [*unwanted, *own]), *upgrades)
        elif path.endswith("uv.lock"):
            uv.install_exported([*options, *(f"--prune={name}" for name in unwanted)])
        elif not self.requirements.left_out:  # uv can leave nothing out of a pylock.toml.
            with uv.unless_mirrored:
                uv.install("--requirement", path, *(declared.uv_options[group] for group in self.groups))

    def _install_what_is_lacking(self, uv: Uv, upgrades: list[str]) -> None:
        declared = self.requirements.declared
        there = installed_in([uv.venv.site])
        wanted = [each for each in self.wanted if each.url or name_of(each) not in project_names(uv.tree)]
        options = [*uv.listing("--constraint", declared.constraints), *uv.listing("--override", declared.overrides)]
        options += [*declared.index_options, *upgrades]
        lacking = (each for each in (*wanted, *declared.constraints) if not is_met(each, there))
        for index in dict.fromkeys(filter(None, (declared.indexes.get(name_of(each)) for each in lacking))):
            options += ["--index", index]
        if "--index" in options:
            options.append("--index-strategy=unsafe-first-match")
        uv.install(*uv.listing("--requirement", [*wanted, *self.also]), *options)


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
