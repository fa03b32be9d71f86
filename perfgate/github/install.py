"""Installs perfgate for the action. It runs before any dependency is there, so it needs only the standard library."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from perfgate.environments.pip_settings import as_pip_would, pip_settings
from perfgate.errors import PerfgateError
from perfgate.system.scratch import Scratch
from perfgate.text import for_log

SOURCE = Path(__file__).parents[2]
# By extra: the module to look for, and the packages to install.
RUNTIMES = {
    "onnx": ("onnxruntime", ["onnxruntime", "onnx"]),
    "litert": ("ai_edge_litert", ["ai-edge-litert"]),
    "openvino": ("openvino", ["openvino"]),
}
HAS_MODULE = "import importlib.util as u, sys; u.find_spec(sys.argv[1]).origin[0]"
FREEZE = """
from importlib.metadata import distributions, version
for name in filter(None, {each.metadata["Name"] for each in distributions()}):
    print(f"{name}=={version(name)}")
"""
FOR_THE_JOB_ONLY = [f"{tool}_{name}" for tool in ("PIP", "UV") for name in ("CONSTRAINT", "USER", "TARGET", "PREFIX")]
SCRIPTS = "Scripts" if sys.platform == "win32" else "bin"


class Installer:
    """Installs with uv, from where pip would. What it makes stays in the runner's tool cache for later jobs."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch

    def add_runtime(self, job: str, module: str, packages: list[str]) -> bool:
        """Has the job's Python get a runtime that it lacks, unless a package there would have to change."""
        if subprocess.run([job, "-c", HAS_MODULE, module], capture_output=True, check=False).returncode == 0:
            return True
        installed = self._scratch.new_path("installed")
        constraints = [str(installed), *pip_settings().get("constraint", "").split()]
        try:
            self._scratch.run("listing packages", [job, "-c", FREEZE], Path.cwd(), os.environ, 60, installed)
            self._install(job, [*(f"--constraint={each}" for each in constraints), *packages])
        except PerfgateError:
            return False
        return True

    def command(self, extras: list[str]) -> Path:
        """Gives the folder of a `perfgate` command that has an environment to itself."""
        wanted = f"{SOURCE}[{','.join(extras)}]" if extras else str(SOURCE)
        files = [SOURCE / "pyproject.toml", *sorted((SOURCE / "perfgate").rglob("*"))]
        contents = (file.read_bytes() for file in files if file.is_file() and "__pycache__" not in file.parts)

        def make(home: Path) -> None:
            venv.create(home / "environment", symlinks=sys.platform != "win32")
            (home / "environment/perfgate-only").touch()
            scripts = home / "environment" / SCRIPTS
            # uv would reuse a wheel that it has built from other sources at this path.
            self._install(str(scripts.parent), ["--reinstall-package=perfgate", wanted])
            (home / "command").mkdir()  # Only the command goes on the PATH, so that `python` stays the job's.
            for each in scripts.glob("perfgate*"):
                shutil.copy(each, home / "command")

        return _cached([*map(os.fsencode, (sys.executable, sys.version, *extras)), *contents], make) / "command"

    def _install(self, python: str, words: list[str]) -> None:
        options, env = as_pip_would([], self._scratch)
        env = {name: value for name, value in env.items() if name not in FOR_THE_JOB_ONLY}
        uv = _cached([b"uv"], lambda home: self._get_uv(home, env)) / "bin" / "uv"
        command = [str(uv), "pip", "install", "--quiet", f"--python={python}", *options, *words]
        self._scratch.run("installing perfgate", command, Path.cwd(), env, 3600)

    def _get_uv(self, home: Path, env: dict[str, str]) -> None:
        python = Path(sys.executable)
        if not find_spec("pip"):
            venv.create(home / "pip", with_pip=True)
            python = home / "pip" / SCRIPTS / "python"
        command = [str(python), "-I", "-m", "pip", "install", "--quiet", "--no-compile", f"--target={home}", "uv"]
        quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_REQUIRE_VIRTUALENV": "0"}
        self._scratch.run("installing uv", command, Path.cwd(), env | quiet, 3600)


def _cached(made_from: list[bytes], make: Callable[[Path], None]) -> Path:
    """Gives a folder that `make` has filled, now or in an earlier job. Two jobs never fill the same one."""
    cache = Path(os.environ.get("RUNNER_TOOL_CACHE") or os.environ["RUNNER_TEMP"], "perfgate")
    home = cache / hashlib.sha256(b"\0".join(made_from)).hexdigest()[:16]
    if (home / "ready").exists():
        return home
    try:
        home.mkdir(parents=True)
    except OSError:
        home = Path(tempfile.mkdtemp(prefix="perfgate-install.", dir=os.environ["RUNNER_TEMP"]))
    try:
        make(home)
    except BaseException:
        shutil.rmtree(home, ignore_errors=True)
        raise
    (home / "ready").touch()
    return home


def main(job: str, extras: str) -> None:
    """Prints the folder to put on the PATH. A runtime that the job's Python cannot take goes with perfgate."""
    try:
        with Scratch() as scratch:
            installer, wanted = Installer(scratch), [extra for extra in RUNTIMES if extra in extras]
            print(installer.command([e for e in wanted if not (job and installer.add_runtime(job, *RUNTIMES[e]))]))
    except PerfgateError as error:
        print(for_log(f"error: {error}"), file=sys.stderr)
        sys.exit(2)
