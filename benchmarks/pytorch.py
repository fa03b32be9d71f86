"""Verdicts on a PyTorch model: python -m benchmarks.pytorch FOLDER [PYTHON [TRIALS]]

PYTHON is an interpreter with torch and pytest-benchmark, by default this one. perfgate gets TRIALS trials,
50 by default and a multiple of 5. Trials of all tools alternate.
"""

import json
import shutil
import sys
from pathlib import Path
from statistics import fmean, median, stdev

from benchmarks.contenders import Outcome, perfgate
from benchmarks.workspace import BIN, repository, timed

BUDGET = 0.05
MODEL = """# Variant {variant}
import torch

def setup():
    layers = [part for _ in range({layers}) for part in (torch.nn.Linear(256, 256), torch.nn.Tanh())]
    model, x = torch.nn.Sequential(*layers).eval(), torch.rand(64, 256)

    def run():
        with torch.inference_mode():
            return model(x)

    return run
"""
PYTEST = """
import importlib, os, torch
def test_run(benchmark):
    torch.set_num_threads(1)
    benchmark(importlib.import_module(os.environ["MODEL"]).setup())
"""
TIMER = """
import importlib, sys, torch.utils.benchmark
run = importlib.import_module(sys.argv[1]).setup()
print(torch.utils.benchmark.Timer("run()", globals={"run": run}).blocked_autorange().median)
"""


def with_perfgate(root: Path, python: str) -> Outcome:
    return perfgate(root, BUDGET, [BIN / "perfgate"], "--python", python, "--baseline-python", python)


def with_pytest_benchmark(root: Path, python: str) -> Outcome:
    shutil.rmtree(root / ".benchmarks", ignore_errors=True)
    pytest = [python, "-B", "-m", "pytest", "-q", "test_net.py"]
    first, _ = timed(root, "env", "MODEL=base", *pytest, "--benchmark-save=base")
    compare = ["--benchmark-compare", f"--benchmark-compare-fail=median:{BUDGET:.0%}", "--benchmark-save=head"]
    second, done = timed(root, "env", "MODEL=net", *pytest, *compare)
    saved = sorted(root.glob(".benchmarks/*/*.json"))
    base, head = (json.loads(path.read_text())["benchmarks"][0]["stats"]["median"] for path in saved)
    return {"verdict": "fail" if done.returncode else "pass", "seconds": first + second, "change": head / base - 1}


def with_torch_timer(root: Path, python: str) -> Outcome:
    """It has no gate, so the two medians are held against the budget here."""
    (first, base), (second, head) = (timed(root, python, "-Bc", TIMER, module) for module in ("base", "net"))
    change = float(head.stdout) / float(base.stdout) - 1
    return {"verdict": "fail" if change > BUDGET else "pass", "seconds": first + second, "change": change}


PEER_TRIALS = 5
TOOLS = {
    "perfgate": with_perfgate,
    "pytest-benchmark": with_pytest_benchmark,
    "torch.utils.benchmark": with_torch_timer,
}


def main(folder: Path, python: str, trials: int) -> None:
    files = dict.fromkeys(("net.py", "base.py"), MODEL.format(variant=0, layers=40).encode())
    files |= {"perfgate.yaml": b"benchmarks: {net: {python: 'net.py:setup'}}", "test_net.py": PYTEST.encode()}
    root, imports = repository(folder / "pytorch", files), []
    rows: dict[tuple[str, int], list[Outcome]] = {(tool, layers): [] for tool in TOOLS for layers in (40, 44)}
    for number in range(trials):
        for (tool, layers), found in rows.items():
            if tool == "perfgate" or number % (trials // PEER_TRIALS) == 0:
                (root / "net.py").write_text(MODEL.format(variant=number + 1, layers=layers))
                found.append(TOOLS[tool](root, python))
                print(tool, layers, found[-1], file=sys.stderr, flush=True)
        if number % 10 == 0:
            imports.append(timed(root, python, "-c", "import torch")[0])
    print("| Tool | Change | Trials | Failed | Inconclusive | Mean (sd) | Time |\n|---|---|--:|--:|--:|--:|--:|")
    for (tool, layers), found in rows.items():
        verdicts, changes = [row["verdict"] for row in found], [row["change"] for row in found]
        counts = f"{len(found)} | {verdicts.count('fail')} | {verdicts.count('inconclusive')}"
        measured = f"{fmean(changes):+.1%} ({stdev(changes):.1%}) | {median(row['seconds'] for row in found):.1f} s"
        print(f"| {tool} | {'+10%' if layers == 44 else 'none'} | {counts} | {measured} |")
    latency_ms = median(row["base_us"] for row in rows["perfgate", 40]) / 1000
    print(f"\nThe model takes {latency_ms:.1f} ms, and importing torch {median(imports):.1f} s.")


if __name__ == "__main__":
    python, trials = *sys.argv[2:], *(sys.executable, "50")[len(sys.argv) - 2 :]
    main(Path(sys.argv[1]).resolve(), python, int(trials))
