"""One verdict from each tool, with its defaults, on a repository whose working tree holds the head's model."""

import json
import shutil
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from benchmarks.workspace import BIN, git, timed

Outcome = dict[str, Any]

SESSION = """
import functools, numpy, onnxruntime
def load(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    feed = {"x": numpy.random.default_rng(0).random(session.get_inputs()[0].shape, numpy.float32)}
    return functools.partial(session.run, [each.name for each in session.get_outputs()], feed)
"""


ASV_SUITE = """
import os
class Suite:
    def setup(self):
        self.run = load(os.environ["ASV_ENV_DIR"] + "/net.onnx")
    def time_run(self):
        self.run()
"""


def perfgate(folder: Path, budget: float, command: Sequence[str | Path] = (BIN / "perfgate",), *more: str) -> Outcome:
    """Of a sweep, the change is that of its first case."""
    seconds, done = timed(folder, *command, "check", "--baseline", "main", "--json", "-", *more)
    result = json.loads(done.stdout)
    case = result["cases"][0]
    if case["mode"] != "paired" or result["verdict"] == "error":
        raise RuntimeError(done.stderr)
    latency = {key: case["latency"][key] for key in ("change", "low", "high", "base_us")}
    facts = {
        "pairs": case["pairs"],
        "first_op": next((op["op"] for op in case["ops"]), None),
        "waited_share": case.get("waited_share"),
    }
    return {"verdict": result["verdict"], "seconds": seconds, **facts, **latency}


def pytest_benchmark(folder: Path, budget: float) -> Outcome:
    _set_out(folder, "test_model.py", "import os\ndef test_run(benchmark):\n    benchmark(load(os.environ['MODEL']))")
    shutil.rmtree(folder / ".benchmarks", ignore_errors=True)
    pytest = [sys.executable, "-m", "pytest", "-q", "test_model.py"]
    first, _ = timed(folder, "env", "MODEL=base.onnx", *pytest, "--benchmark-save=base")
    compare = ["--benchmark-compare", f"--benchmark-compare-fail=median:{budget * 100:.0f}%", "--benchmark-save=head"]
    second, done = timed(folder, "env", "MODEL=net.onnx", *pytest, *compare)
    base, head = (
        json.loads(path.read_text())["benchmarks"][0]["stats"]["median"]
        for path in sorted(folder.glob(".benchmarks/*/*.json"))
    )
    return _outcome(done.returncode != 0, first + second, head / base - 1)


def pyperf(folder: Path, budget: float) -> Outcome:
    import pyperf as library

    script = "import os, pyperf\npyperf.Runner().bench_func('run', load(os.environ['MODEL']))"
    _set_out(folder, "bench.py", script)
    seconds = 0.0
    for model in ("base", "net"):
        (folder / f"{model}.json").unlink(missing_ok=True)
        run = [sys.executable, "bench.py", "--inherit-environ=MODEL,ORT_DISABLE_TELEMETRY", "-o", f"{model}.json"]
        seconds += timed(folder, "env", f"MODEL={model}.onnx", *run)[0]
    more, done = timed(
        folder, sys.executable, "-m", "pyperf", "compare_to", f"--min-speed={budget * 100}", "base.json", "net.json"
    )
    base, head = (library.Benchmark.load(str(folder / f"{model}.json")).mean() for model in ("base", "net"))
    return _outcome("slower" in done.stdout, seconds + more, head / base - 1)


def set_up_asv(folder: Path) -> None:
    """asv checks out each commit and installs it. Here installing is copying the model."""
    (folder / "suite").mkdir(exist_ok=True)
    _set_out(folder, "suite/__init__.py", ASV_SUITE)
    settings = {
        "version": 1,
        "project": "net",
        "repo": ".",
        "branches": ["main"],
        "benchmark_dir": "suite",
        "environment_type": "virtualenv",
        "matrix": {"req": {"onnxruntime": [version("onnxruntime")]}},
        "build_command": [],
        "install_command": [
            "python -Sc 'import shutil, sys; shutil.copy(*sys.argv[1:])' {build_dir}/net.onnx {env_dir}"
        ],
        "uninstall_command": [],
    }
    (folder / "asv.conf.json").write_text(json.dumps(settings))
    if not (folder / "env").exists():
        timed(folder, BIN / "asv", "machine", "--yes")
        timed(folder, BIN / "asv", "setup")


def asv(folder: Path, budget: float) -> Outcome:
    set_up_asv(folder)
    git(folder, "commit", "--allow-empty", "--message=head", "net.onnx")
    shutil.rmtree(folder / "results", ignore_errors=True)
    seconds, done = timed(folder, BIN / "asv", "continuous", f"--factor={1 + budget}", "main", "HEAD")
    commits = [git(folder, "rev-parse", name)[:8] for name in ("main", "HEAD")]
    files = [next(folder.glob(f"results/*/{commit}*.json")) for commit in commits]
    base, head = (next(iter(json.loads(file.read_text())["results"].values()))[0][0] for file in files)
    return _outcome("PERFORMANCE DECREASED" in done.stdout, seconds, head / base - 1)


def _set_out(folder: Path, name: str, script: str) -> None:
    (folder / name).write_text(SESSION + script + "\n")


def _outcome(failed: bool, seconds: float, change: float) -> Outcome:
    return {"verdict": "fail" if failed else "pass", "seconds": seconds, "change": change}


TOOLS = {
    "perfgate": perfgate,
    "perfgate without forks": lambda *given: perfgate(*given, ["env", "PERFGATE_FORK=0", BIN / "perfgate"]),
    "pytest-benchmark": pytest_benchmark,
    "asv": asv,
    "pyperf": pyperf,
}
