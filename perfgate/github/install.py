"""Installs perfgate for the action. It runs before any dependency is there, so it needs only the standard library."""

import hashlib
import os
import shutil
import sys
import tempfile
import venv
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from perfgate.environments.pip_settings import as_pip_would, pip_settings
from perfgate.errors import PerfgateError
from perfgate.system.job_python import SCRIPTS, probed
from perfgate.system.scratch import Scratch
from perfgate.text import for_log

SOURCE = Path(__file__).parents[2]
# By extra: the module to look for, and the packages to install.
RUNTIMES = {
    "onnx": ("onnxruntime", ["onnxruntime", "onnx"]),
    "litert": ("ai_edge_litert", ["ai-edge-litert"]),
    "openvino": ("openvino", ["openvino"]),
}
FREEZE = """
from importlib.metadata import distributions, version
for name in filter(None, {each.metadata["Name"] for each in distributions()}):
    print(f"{name}=={version(name)}")
"""
FOR_THE_JOB_ONLY = [f"{tool}_{name}" for tool in ("PIP", "UV") for name in ("CONSTRAINT", "USER", "TARGET", "PREFIX")]


def _add_runtime(job: str, module: str, packages: list[str], scratch: Scratch) -> bool:
    """Has the job's Python get a runtime that it lacks, unless a package there would have to change."""
    if (python := probed(job)) and python.has(module):
        return True
    installed = scratch.new_path("installed")
    constraints = [str(installed), *pip_settings().get("constraint", "").split()]
    try:
        scratch.run("listing packages", [job, "-c", FREEZE], Path.cwd(), os.environ, 60, installed)
        _install(job, [*(f"--constraint={each}" for each in constraints), *packages], scratch)
    except PerfgateError:
        return False
    return True


def _command(extras: list[str], scratch: Scratch) -> Path:
    """Gives the folder of a `perfgate` command that has an environment to itself."""
    wanted = f"{SOURCE}[{','.join(extras)}]" if extras else str(SOURCE)
    files = [SOURCE / "pyproject.toml", *sorted((SOURCE / "perfgate").rglob("*"))]
    contents = (file.read_bytes() for file in files if file.is_file() and "__pycache__" not in file.parts)

    def make(home: Path) -> None:
        environment = home / "environment"
        venv.create(environment, symlinks=sys.platform != "win32")
        (environment / "perfgate-only").touch()
        # uv would reuse a wheel that it has built from other sources at this path.
        _install(str(environment), ["--reinstall-package=perfgate", wanted], scratch)
        (home / "command").mkdir()  # Only the command goes on the PATH, so that `python` stays the job's.
        for script in (environment / SCRIPTS).glob("perfgate*"):
            shutil.copy(script, home / "command")

    return _cached([*map(os.fsencode, (sys.executable, sys.version, *extras)), *contents], make) / "command"


def _install(python: str, words: list[str], scratch: Scratch) -> None:
    """Installs with uv, from where pip would."""
    options, env = as_pip_would([], scratch)
    env = {name: value for name, value in env.items() if name not in FOR_THE_JOB_ONLY}
    uv = _cached([b"uv"], lambda home: _get_uv(home, env, scratch)) / "bin" / "uv"
    command = [str(uv), "pip", "install", "--quiet", f"--python={python}", *options, *words]
    scratch.run("installing perfgate", command, Path.cwd(), env, 3600)


def _get_uv(home: Path, env: dict[str, str], scratch: Scratch) -> None:
    python = Path(sys.executable)
    if not find_spec("pip"):
        venv.create(home / "pip", with_pip=True)
        python = home / "pip" / SCRIPTS / "python"
    command = [str(python), "-I", "-m", "pip", "install", "--quiet", "--no-compile", f"--target={home}", "uv"]
    quiet = {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_REQUIRE_VIRTUALENV": "0"}
    scratch.run("installing uv", command, Path.cwd(), env | quiet, 3600)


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
            wanted = [extra for extra in RUNTIMES if extra in extras]
            own = [extra for extra in wanted if not (job and _add_runtime(job, *RUNTIMES[extra], scratch))]
            print(_command(own, scratch))
    except PerfgateError as error:
        print(for_log(f"error: {error}"), file=sys.stderr)
        sys.exit(2)
