"""How often each tool is right, and how long it takes: python -m benchmarks.verdicts FOLDER

Trials of all conditions alternate, and each is saved as it ends, so a run can be stopped and taken up again.
"""

import argparse
import json
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median, stdev
from typing import Any

from benchmarks.contenders import TOOLS
from benchmarks.neighbours import neighbours, spinners
from benchmarks.workspace import model_bytes, repository

EACH_SHAPE = '[{op: "*", each: shape, max_regression: 10%}]'
# The model's rows and width, or None for MiniLM, and its further settings.
WORK = {
    "small": ((112, 128), ""),
    "10 ms": ((900, 128), ""),
    "10 ms, 2 threads": ((900, 128), "threads: 2"),
    "250 ms": ((1600, 512), ""),
    "MiniLM, every shape": (None, f"budgets: {{ops: {EACH_SHAPE}}}"),
    "MiniLM, 12 sizes": (None, "dims: {batch_size: [1, 2, 4], sequence_length: [16, 32, 64, 128]}"),
}
# To save time, checks crowd one another. Each has eight busy neighbours: these spinners, and the other checks.
SPINNERS, CHECKS_AT_ONCE = 4, 5


@dataclass(frozen=True)
class Condition:
    tool: str
    work: str
    slower: bool
    trials: int
    machine: str = "quiet"

    @property
    def name(self) -> str:
        return f"{self.work} | {'+10%' if self.slower else 'none'} | {self.machine} | {self.tool}"

    def trial(self, folder: Path, number: int) -> dict[str, Any]:
        size, settings = WORK[self.work]
        base, head = ("40", "44" if self.slower else "40") if size else ("minilm", "minilm")
        files = dict.fromkeys(("net.onnx", "base.onnx"), model_bytes(base, 0, size))
        files["perfgate.yaml"] = f"benchmarks: {{net: {{model: net.onnx, {settings}}}}}".encode()
        root = repository(folder / re.sub(r"\W+", "-", f"{self.tool} {self.work}"), files)
        (root / "net.onnx").write_bytes(model_bytes(head, number + 1, size))
        with neighbours(2 if self.machine == "loaded" else 0):
            return {"condition": self.name, **TOOLS[self.tool](root, 0.05)}


CONDITIONS = [
    *(
        Condition(
            tool, "small", slower, 250 if (tool, slower, machine) == ("perfgate", False, "quiet") else 10, machine
        )
        for machine in ("quiet", "loaded")
        for slower in (False, True)
        for tool in ("perfgate", "pytest-benchmark", "asv")
    ),
    Condition("perfgate without forks", "small", False, 40),
    Condition("pyperf", "small", True, 5),
    Condition("perfgate", "MiniLM, every shape", False, 50),
    Condition("perfgate", "MiniLM, 12 sizes", False, 3),
    Condition("perfgate", "250 ms", True, 3),
    Condition("perfgate", "10 ms", False, 10),
    *(Condition("perfgate", "10 ms", slower, 100, "crowded") for slower in (False, True)),
    *(Condition("perfgate", "10 ms, 2 threads", slower, 10 if slower else 30, "crowded") for slower in (False, True)),
]


def table(saved: list[dict[str, Any]]) -> str:
    lines = [
        "| Model | Change | Machine | Tool | Trials | Failed | Inconclusive | Mean (sd) | Time | Covered | Latency |",
        "|---|---|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for condition in CONDITIONS:
        if len(rows := [row for row in saved if row["condition"] == condition.name]) < 2:
            continue
        verdicts, changes = [row["verdict"] for row in rows], [row["change"] for row in rows]
        ours, truth = "low" in rows[0], 0.1 if condition.slower else 0.0
        cells = [
            len(rows),
            verdicts.count("fail"),
            verdicts.count("inconclusive") if ours else "",
            f"{fmean(changes):+.2%} ({stdev(changes):.1%})",
            f"{median(row['seconds'] for row in rows):.1f} s",
            sum(row["low"] <= truth <= row["high"] for row in rows) if ours else "",
            f"{median(row['base_us'] for row in rows) / 1000:.1f} ms" if ours else "",
        ]
        lines.append(f"| {condition.name} | {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long; 0 only prints")
    parser.add_argument("--only", default="", help="a regular expression for the names of conditions")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folder, end = arguments.folder.resolve(), time.monotonic() + arguments.minutes * 60
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "trials.jsonl").open("a+", buffering=1) as log:
        log.seek(0)
        saved = [json.loads(line) for line in log]
        chosen = [each for each in CONDITIONS if re.search(arguments.only, each.name)]
        left = [(c, n) for c in chosen for n in range([row["condition"] for row in saved].count(c.name), c.trials)]
        left.sort(key=lambda each: (each[1] + 0.5) / each[0].trials)

        def run(condition: Condition, number: int, place: Path) -> None:
            if time.monotonic() < end:
                saved.append(row := condition.trial(place, number))
                log.write(json.dumps(row) + "\n")

        crowded = [each for each in left if each[0].machine == "crowded"]
        for condition, number in (each for each in left if each not in crowded):
            run(condition, number, folder)
        with spinners(SPINNERS if crowded else 0), ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
            list(pool.map(lambda each: run(*each, folder / f"crowded-{threading.get_ident()}"), crowded))
    print(table(saved))


if __name__ == "__main__":
    main()
