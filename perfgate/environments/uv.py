"""Runs uv, with the job's settings for pip and the project's for uv."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from importlib.metadata import version

from more_itertools import flatten
from packaging.specifiers import SpecifierSet
from uv import find_uv_bin

from perfgate.environments.pip_files import Read, beside, toml_of
from perfgate.environments.pip_settings import as_pip_would
from perfgate.environments.requirements import Requirements
from perfgate.environments.venvs import Venv
from perfgate.errors import PerfgateError
from perfgate.git.trees import Tree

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


def _required_version(path: str, read: Read) -> str:
    """Returns the versions of uv that the project beside a file allows."""
    uv = toml_of(beside(path, "uv.toml"), read)
    uv = uv or toml_of(beside(path, "pyproject.toml"), read).get("tool", {}).get("uv", {})
    required: str = uv.get("required-version", "")
    return f"=={required}" if required[:1].isdigit() else required
