"""Whether the right line is named: python -m benchmarks.blame FOLDER [PYTHON] [PLANT_PATTERN]

PYTHON is an interpreter with torch, onnxscript and onnxruntime, by default this one.
"""

import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

from benchmarks.neighbours import spinners
from benchmarks.workspace import BIN, git, repository, timed

NETWORKS = Path(__file__).parent / "networks"
CONFIG = b"""
benchmarks:
  default exporter: {model: default.onnx}
  older exporter: {model: older.onnx}
  eager: {python: "bench.py:setup"}
"""
EXPORT = """
import torch, net
torch.manual_seed(0)
network = net.Network().eval()
for name in ("default", "older"):
    torch.onnx.export(network, (net.example(),), f"{name}.onnx", dynamo=name == "default", external_data=False)
"""
BENCH = b"""
import torch, net

def setup():
    network, x = net.Network().eval(), net.example()

    def run():
        with torch.inference_mode():
            return network(x)

    return run
"""


class Plant(NamedTuple):
    network: str
    name: str
    old: str
    new: str
    module: str  # A pattern for the module that runs the slower ops.
    runs_at: str = ""  # The line that runs them, if it is not the edited one.


ATTENTION, BLOCK = r"blocks\.[*\d]\.attn", r"layer[*\d]\.[*\d]"
PLANTS = [
    Plant("transformer", "softmax in float64", "scores.softmax(-1)", "scores.double().softmax(-1).float()", ATTENTION),
    Plant("transformer", "product in float64", "p @ v", "(p.double() @ v.double()).float()", ATTENTION),
    Plant(
        "transformer",
        "permute",
        "scores.softmax(-1)",
        "scores.permute(0, 3, 2, 1).contiguous().flip(2).softmax(1).flip(2).permute(0, 3, 2, 1)",
        ATTENTION,
    ),
    Plant("transformer", "activation", "functional.relu(logits)", "functional.mish(logits.sin().cos().exp())", ""),
    Plant(
        "transformer",
        "wider layer",
        "nn.Linear(WIDTH, 2 * WIDTH)",
        "nn.Linear(WIDTH, 16 * WIDTH)",
        "head",
        "self.head(x)",
    ),
    Plant(
        "transformer",
        "wider feed-forward",
        "nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)",
        "nn.Linear(WIDTH, 6 * WIDTH), nn.GELU(), nn.Linear(6 * WIDTH, WIDTH)",
        r"blocks\.[*\d]\.ff\.wide.*",
        "self.wide(x)",
    ),
    Plant(
        "transformer",
        "lost fusion",
        "self.norm2(x)",
        "(x - x.mean(-1, True)) / ((x - x.mean(-1, True)).abs().pow(2.5).mean(-1, True) + 1e-5).pow(0.4)",
        r"blocks\.[*\d]",
    ),
    Plant("resnet", "GELU for ReLU", "h = functional.relu(h)", "h = functional.gelu(h, approximate='tanh')", BLOCK),
    Plant("resnet", "Mish for ReLU", "h = functional.relu(h)", "h = functional.mish(h)", BLOCK),
    Plant("resnet", "activation", "x = functional.relu(x)", "x = functional.mish(x)", ""),
    Plant(
        "resnet", "sum in float64", "h + self.downsample(x)", "(h.double().sin() + self.downsample(x)).float()", BLOCK
    ),
    Plant(
        "resnet",
        "permute",
        "x = functional.relu(x)",
        "x = x.permute(0, 3, 2, 1).contiguous().softmax(1).permute(0, 3, 2, 1).contiguous()",
        "",
    ),
    Plant("resnet", "wider layer", "nn.Linear(512, 1000)", "nn.Linear(512, 12000)", "fc", "self.fc(x.mean((2, 3)))"),
    Plant(
        "resnet",
        "larger kernel",
        "nn.Conv2d(3, 64, 7, 2, 3",
        "nn.Conv2d(3, 64, 15, 2, 7",
        "conv1",
        "x = self.bn1(self.conv1(x))",
    ),
    Plant("resnet", "lost fusion", "return functional.relu(h)", "return (h * (h > 0)).pow(1.01)", BLOCK),
]


def planted(folder: Path, plant: Plant, python: str) -> tuple[Path, int]:
    """A repository with the plant on a branch, and the line that should be named."""
    source = (NETWORKS / f"{plant.network}.py").read_text()
    root, branch = folder / plant.network, re.sub(r"\W", "-", plant.name)

    def commit(text: str) -> None:
        (root / "net.py").write_text(text)
        subprocess.run([python, "-Bc", EXPORT], cwd=root, check=True, capture_output=True)
        git(root, "add", "--all")
        git(root, "commit", "--message=export")

    if not root.exists():
        repository(root, {"perfgate.yaml": CONFIG, "bench.py": BENCH, ".gitattributes": b"*.onnx -delta"})
        git(root, "config", "core.compression", "0")
        git(root, "checkout", "main")
        commit(source)
    assert source.count(plant.old) == 1, plant
    edited = "# Every line has moved down.\n\n" + source.replace(plant.old, plant.new)
    if git(root, "branch", "--list", branch):
        git(root, "checkout", branch)
    else:
        git(root, "checkout", "-b", branch, "main")
        commit(edited)
    return root, next(n for n, line in enumerate(edited.splitlines(), 1) if (plant.runs_at or plant.new) in line)


def outcome_of(case: dict, plant: Plant, line: int) -> str:
    culprit = case["culprit"]
    if culprit is None:
        return "cannot tell" if case["no_culprit"] else "not seen to be slower"
    if case["name"] == "older exporter" and culprit["module"] is not None:
        return "right" if re.fullmatch(plant.module, culprit["module"]) else "wrong"
    if culprit["line"] is None:
        return "an op alone"
    return "right" if (culprit["file"], culprit["line"]) == ("net.py", line) else "wrong"


def main(folder: Path, python: str, pattern: str) -> None:
    counts: dict[tuple[str, str], Counter[str]] = {}
    for plant in (each for each in PLANTS if re.search(pattern, f"{each.network} {each.name}")):
        root, line = planted(folder, plant, python)
        for machine, crowd in (("quiet", nullcontext()), ("crowded", spinners(4))):
            options = ["--python", python, "--baseline-python", python, "--time-limit", "15s"]
            with crowd:
                _, done = timed(root, BIN / "perfgate", "check", "--baseline", "main", "--json", "-", *options)
            for case in json.loads(done.stdout)["cases"]:
                outcome = outcome_of(case, plant, line)
                counts.setdefault((case["name"], machine), Counter())[outcome] += 1
                facts = f"{case['verdict']} {case['latency']['change']:+.0%} in {case['seconds']:.0f} s"
                detail = "" if outcome == "right" else case["culprit"] or case["no_culprit"]
                print(
                    plant.network, plant.name, case["name"], machine, facts, outcome, detail, sep=" | ", file=sys.stderr
                )
    outcomes = ("right", "wrong", "an op alone", "cannot tell", "not seen to be slower")
    print(f"| Run as | Machine | {' | '.join(map(str.capitalize, outcomes))} |\n|---|---|{'--:|' * len(outcomes)}")
    for (name, machine), found in sorted(counts.items()):
        print(f"| {name} | {machine} | {' | '.join(str(found[each]) for each in outcomes)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), sys.argv[2] if len(sys.argv) > 2 else sys.executable, "".join(sys.argv[3:4]))
