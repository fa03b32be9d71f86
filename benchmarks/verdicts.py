"""How often each tool is right, and how long it takes: python -m benchmarks.verdicts FOLDER

Trials of all conditions alternate, and each is saved as it ends, so a run can be stopped and taken up again.
"""

import argparse
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median, stdev
from typing import Any

from benchmarks.contenders import TOOLS
from benchmarks.neighbours import neighbours
from benchmarks.workspace import model_bytes, repository

PEERS = ("pytest-benchmark", "asv", "pyperf")
EACH_SHAPE = '[{op: "*", each: shape, max_regression: 10%}]'


@dataclass(frozen=True)
class Condition:
    tool: str
    head: str
    trials: int
    budget: float = 0.05
    threads: int = 1
    loaded: bool = False

    @property
    def name(self) -> str:
        model = "MiniLM, every shape" if self.head == "minilm" else f"40 → {self.head} layers"
        threads = f", {self.threads} threads" if self.threads > 1 else ""
        return f"{self.tool} | {model}{threads}, {self.budget:.0%} budget | {'loaded' if self.loaded else 'quiet'}"

    def trial(self, folder: Path, number: int) -> dict[str, Any]:
        base = "minilm" if self.head == "minilm" else "40"
        budgets = f"{{latency: {{max_regression: {self.budget:.0%}}}, ops: {EACH_SHAPE if base == 'minilm' else []}}}"
        config = f"benchmarks: {{net: {{model: net.onnx, threads: {self.threads}, budgets: {budgets}}}}}"
        files = {"net.onnx": model_bytes(base), "base.onnx": model_bytes(base), "perfgate.yaml": config.encode()}
        root = repository(folder / f"{self.tool}-{base}-{self.threads}-{self.budget}", files)
        (root / "net.onnx").write_bytes(model_bytes(self.head, variant=number + 1))
        with neighbours(2 if self.loaded else 0):
            return TOOLS[self.tool](root, self.budget)


CONDITIONS = [
    condition
    for loaded in (False, True)
    for condition in (
        Condition("perfgate", "40", 200, loaded=loaded),
        Condition("perfgate", "44", 100, loaded=loaded),
        Condition("perfgate", "42", 20, budget=0.02, loaded=loaded),
        Condition("perfgate", "41", 20, budget=0.01, loaded=loaded),
        Condition("perfgate", "40", 50, threads=2, loaded=loaded),
        Condition("perfgate", "minilm", 50, loaded=loaded),
        *(Condition(tool, head, 20, loaded=loaded) for tool in PEERS for head in ("40", "44")),
    )
]


def table(outcomes: dict[str, list[dict[str, Any]]]) -> str:
    lines = [
        "| Tool | Condition | Machine | Trials | Failed | Inconclusive | Change (sd) | Time | Covered | MatMul first |",
        "|---|---|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for condition in sorted(CONDITIONS, key=lambda each: (list(TOOLS).index(each.tool), each.threads, each.head)):
        if len(rows := outcomes[condition.name]) < 2:
            continue
        verdicts, changes = [row["verdict"] for row in rows], [row["change"] for row in rows]
        ours, slower = condition.tool == "perfgate", condition.head not in ("40", "minilm")
        truth = int(condition.head) / 40 - 1 if slower else 0.0
        cells = [
            len(rows),
            verdicts.count("fail"),
            verdicts.count("inconclusive") if ours else "",
            f"{median(changes):+.1%} ({stdev(changes):.1%})",
            f"{median(row['seconds'] for row in rows):.1f} s",
            sum(row["low"] <= truth <= row["high"] for row in rows) if ours else "",
            sum(row["first_op"] == "MatMul" for row in rows) if ours and slower else "",
        ]
        lines.append(f"| {condition.name} | {' | '.join(map(str, cells))} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="stop after this long; 0 only prints")
    parser.add_argument("--only", default="", help="a regular expression for the names of conditions")
    parser.add_argument("--share", type=float, default=1.0, help="of each condition's trials")
    arguments = parser.parse_args()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folder, end = arguments.folder.resolve(), time.monotonic() + arguments.minutes * 60
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "trials.jsonl").open("a+", buffering=1) as log:
        log.seek(0)
        saved = [json.loads(line) for line in log]
        outcomes = {each.name: [row for row in saved if row["condition"] == each.name] for each in CONDITIONS}
        chosen = [each for each in CONDITIONS if re.search(arguments.only, each.name)]
        while time.monotonic() < end:
            condition = min(chosen, key=lambda each: len(outcomes[each.name]) / each.trials)
            if (number := len(outcomes[condition.name])) >= condition.trials * arguments.share:
                break
            outcomes[condition.name].append(row := {"condition": condition.name, **condition.trial(folder, number)})
            log.write(json.dumps(row) + "\n")
    print(table(outcomes))


if __name__ == "__main__":
    main()
