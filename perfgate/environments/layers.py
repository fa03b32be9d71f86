"""Installs, with uv, only those of a side's packages that differ from the job's. Such a folder is a layer."""

import hashlib
import re
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from perfgate.environments.declared import name_of
from perfgate.environments.installed import Distribution, installed_in
from perfgate.environments.own_packages import projects_in
from perfgate.environments.pip_settings import as_pip_would
from perfgate.environments.requirements import Requirements, is_met
from perfgate.environments.venvs import Venv, cache_directory, create_venv, uv_program
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree
from perfgate.system.job_python import Python
from perfgate.system.scratch import Scratch

INSTALL_TIMEOUT_S = 3600
STUB_MARK = "perfgate-stub"
INDEX_VARIABLES = ("UV_INDEX_URL", "UV_DEFAULT_INDEX", "UV_EXTRA_INDEX_URL", "UV_INDEX", "UV_FIND_LINKS")


@dataclass(frozen=True)
class Layer:
    """What to install over a Python's own packages."""

    python: Python
    requirements: Requirements
    wanted: Sequence[Requirement]
    also: Sequence[str]  # What perfgate's worker needs, and the requirements leave out.
    upgraded: Collection[str]  # Packages whose range moved, for which the job's version may fit and yet be too old.

    def installed(self, tree: Tree) -> Venv:
        """Gives the layer, from the cache if it can. One that points into a tree is good for this run only."""
        from filelock import FileLock

        scratch = tree.scratch
        if self.requirements.needs_the_tree:
            # uv would reuse the wheel that it built from a folder, unless the project file has changed.
            afresh = [f"--reinstall-package={name}" for name, _ in projects_in(tree)]
            return self._install(scratch.new_path("layer"), tree.whole(), scratch, afresh)
        job = sorted((each.name, each.label) for each in installed_in(self.python.package_path).values())
        facts = self.python.path, job, self.requirements.digest, list(map(str, self.wanted)), self.also
        digest = hashlib.sha256(repr([facts, sorted(self.upgraded)]).encode()).hexdigest()[:20]
        home = cache_directory() / f"python{self.python.version}-{digest}"
        home.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{home}.lock"):
            if not (home / "complete").exists():
                shutil.rmtree(home, ignore_errors=True)
                source = scratch.new_directory("requirements")
                for name, text in self.requirements.files.items():
                    (source / name).parent.mkdir(parents=True, exist_ok=True)
                    (source / name).write_text(text, encoding="utf-8")
                self._install(home, source, scratch)
                (home / "complete").touch()
        return Venv(home)

    def _install(self, home: Path, source: Path, scratch: Scratch, more: Sequence[str] = ()) -> Venv:
        """uv does not look beyond one environment, so it is shown the job's packages as stubs with no files."""
        venv, job = create_venv(home, self.python, scratch), installed_in(self.python.package_path)
        requirements, declared = self.requirements, self.requirements.declared
        for package in job.values():
            _write_stub(package, venv.site)
        options, env = as_pip_would(list(requirements.files.values()), scratch)
        options += [*more, *declared.index_options, *["--index-strategy=first-index"] * bool(declared.index_options)]
        command = [uv_program(), "pip", "install", "--quiet", "--compile-bytecode", *options, "--python", venv.python]

        def run(*arguments: str) -> None:
            scratch.run(f"installing {requirements.path}", [*command, *arguments], source, env, INSTALL_TIMEOUT_S)

        def listing(option: str, wanted: Sequence[Requirement]) -> list[str]:
            (path := scratch.new_path("list").with_suffix(".txt")).write_text("\n".join(map(str, wanted)), "utf-8")
            return [option, str(path)] if wanted else []

        by_index: dict[str, list[Requirement]] = {}
        for each in (each for each in self.wanted if each.url or not is_met(each, job)):
            index = declared.indexes.get(str(each)) or declared.indexes.get(name_of(each)) or ""
            by_index.setdefault(index, []).append(each)
        for index, wanted in by_index.items():
            if index:
                arguments = ["--no-deps", *listing("--requirement", wanted)]
                with suppress(PerfgateError):  # A job that has a mirror of its own may not reach the file's index.
                    if all(str(each) in declared.indexes for each in wanted) and any(map(env.get, INDEX_VARIABLES)):
                        run(*arguments)
                        continue
                run(*arguments, "--default-index" if re.match(r"\w+://", index) else "--find-links", index)
            elif declared.is_locked:
                run("--no-deps", *listing("--requirement", wanted))
        rest = [*self.also]
        if requirements.files:
            rest += ["--requirement", str(source / requirements.path)]
        elif not declared.is_locked:
            rest += listing("--requirement", self.wanted)
        if rest:
            limits = [] if requirements.files else listing("--constraint", declared.constraints)
            limits += listing("--override", declared.overrides)
            run(*rest, *limits, *(f"--upgrade-package={name}" for name in self.upgraded))
        for mark in venv.site.glob(f"*/{STUB_MARK}"):
            shutil.rmtree(mark.parent)
        return venv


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
