"""What the action adds to a check: python -m benchmarks.action FOLDER

Each job starts with a Python that lacks the runtime. It runs the install step, and checks an unchanged model twice.
The second check is what the gate itself costs. The rest is the action's, including the first compiling of bytecode.
"""

import os
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from statistics import median

import yaml

from benchmarks.workspace import model_bytes, repository

PROJECT = Path(__file__).parents[1]
TRIALS = 3
# What a job finds from an earlier one.
KEPT = {"Nothing": (), "pip's and uv's downloads": ("downloads",), "The tool cache too": ("downloads", "tools")}


def seconds_of(script: str, root: Path, env: dict[str, str]) -> float:
    started = time.perf_counter()
    subprocess.run(["bash", "-ec", script], cwd=root, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def job(root: Path, folder: Path, kept: tuple[str, ...]) -> tuple[float, float]:
    """Gives the seconds of the install step, and all that the action adds."""
    with tempfile.TemporaryDirectory(dir=folder) as name:
        own = Path(name)
        downloads, tools = ((folder if each in kept else own) / each for each in ("downloads", "tools"))
        venv.create(own / "python", with_pip=True, symlinks=True)
        (python := folder / "python").unlink(missing_ok=True)
        python.symlink_to(own / "python")  # A runner's Python is always at the same path.
        env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | {
            "PATH": f"{python / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "XDG_CACHE_HOME": str(downloads),
            "RUNNER_TOOL_CACHE": str(tools),
            "RUNNER_TEMP": name,
            "GITHUB_ACTION_PATH": str(PROJECT),
            "GITHUB_WORKSPACE": str(root),
            "GITHUB_PATH": str(own / "path"),
            "EXTRAS": "onnx",
            "ORT_DISABLE_TELEMETRY": "1",
        }
        install = seconds_of(
            yaml.safe_load((PROJECT / "action.yml").read_bytes())["runs"]["steps"][0]["run"], root, env
        )
        env["PATH"] = f"{(own / 'path').read_text().strip()}{os.pathsep}{env['PATH']}"
        check = "perfgate check --baseline main --always-measure --time-limit 1s --html report.html 2>&1"
        first, second = (seconds_of(check, root, env) for _ in range(2))
        return install, install + first - second


def main(folder: Path) -> None:
    files = {"net.onnx": model_bytes("40"), "perfgate.yaml": b"benchmarks: {net: {model: net.onnx}}"}
    root = repository(folder / "action", files)
    job(root, folder, ("downloads", "tools"))
    trials = [{name: job(root, folder, kept) for name, kept in KEPT.items()} for _ in range(TRIALS)]
    print("| Kept from an earlier job | Install | All that the action adds |\n|---|--:|--:|")
    for name in KEPT:
        install, added = map(median, zip(*(each[name] for each in trials), strict=True))
        print(f"| {name} | {install:.1f} s | {added:.1f} s |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
