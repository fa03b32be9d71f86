"""Start-up time, the truth of reported latency, and bisect: python -m benchmarks.commands [PART...]"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.contenders import SESSION
from benchmarks.models import layer_stack
from benchmarks.workspace import BIN, git, model_bytes, repository, timed

PERFGATE = BIN / "perfgate"
CONFIG = b"benchmarks: {net: {model: net.onnx}}"
ALONE = """
import statistics, time
run, times = load("net.onnx"), []
end = time.perf_counter() + 1
while time.perf_counter() < end or len(times) < 3:
    started = time.perf_counter()
    run()
    times.append(time.perf_counter() - started)
print(statistics.median(times[1:]) * 1e6)
"""


def start_up(folder: Path) -> None:
    models = {f"{number}.onnx": model_bytes("40", number) for number in range(20)}
    config = "benchmarks:\n" + "".join(f"  m{name}: {{model: {name}}}\n" for name in models)
    root = repository(folder / "twenty", models | {"perfgate.yaml": config.encode()})
    for words, expected in ((["--help"], "Usage"), (["check", "--baseline", "main"], "20 identical")):
        runs = [timed(root, PERFGATE, *words) for _ in range(9)]
        assert all(expected in done.stdout for _, done in runs)
        print(f"perfgate {' '.join(words)}: {median(seconds for seconds, _ in runs):.2f} s")


def latency(folder: Path) -> None:
    """The gate's figure over that of a plain loop in a process of its own, the two taking turns."""
    sizes = {"tiny": (layer_stack(2, 8), 9), "small": (layer_stack(), 9), "slow": (layer_stack(12, 4096, 1280), 1)}
    for name, threads in (("tiny", 1), ("small", 1), ("small", 2), ("slow", 1)):
        model, trials = sizes[name]
        (folder / "net.onnx").write_bytes(model.SerializeToString())
        (folder / "perfgate.yaml").write_text(f"benchmarks: {{net: {{model: net.onnx, threads: {threads}}}}}")
        root = repository(
            folder / f"{name}-{threads}", {f: (folder / f).read_bytes() for f in ("net.onnx", "perfgate.yaml")}
        )
        alone, ratios, seconds = [], [], []
        for _ in range(trials):
            alone.append(
                float(timed(root, sys.executable, "-c", SESSION.replace("= 1", f"= {threads}") + ALONE)[1].stdout)
            )
            took, done = timed(root, PERFGATE, "check", "--always-measure", "--time-limit", "10s", "--json", "-")
            ratios.append(json.loads(done.stdout)["cases"][0]["latency"]["head_us"] / alone[-1])
            seconds.append(took)
        reported = f"reported {median(ratios):.2f} times that, in {median(seconds):.1f} s"
        print(f"{name}, {threads} threads: {median(alone):,.0f} µs alone, {reported}")


def bisect(folder: Path) -> None:
    """30 commits. Every fourth exports the model again, one breaks it, and the 19th adds a tenth."""
    root = repository(folder / "history", {"net.onnx": model_bytes("40"), "perfgate.yaml": CONFIG})
    commits = [git(root, "rev-parse", "HEAD")]
    for number in range(1, 30):
        if number % 4 == 0 or number in (15, 18):
            model = b"broken" if number == 15 else model_bytes("44" if number >= 18 else "40", number)
            (root / "net.onnx").write_bytes(model)
        git(root, "commit", "--all", "--allow-empty", f"--message=Commit {number}")
        commits.append(git(root, "rev-parse", "HEAD"))
    runs = [timed(root, PERFGATE, "bisect", commits[0], commits[-1]) for _ in range(10)]
    outputs = [done.stdout for _, done in runs]
    right = sum(
        out.endswith(f"{commits[18]} is the first bad commit\n") and "profiled\n  MatMul" in out for out in outputs
    )
    print(
        f"{outputs[0]}bisect: right commit and op in {right} of 10, in {median(seconds for seconds, _ in runs):.0f} s"
    )


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parts = {part.__name__: part for part in (start_up, latency, bisect)}
    with tempfile.TemporaryDirectory() as scratch:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](Path(scratch))
