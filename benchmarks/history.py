"""Steps in a history of 60 commits: python -m benchmarks.history FOLDER [RUNS [RUNS_OF_ASV]]

Every other run is loaded.
"""

import json
import shutil
import sys
from contextlib import nullcontext
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.contenders import set_up_asv
from benchmarks.models import layer_stack
from benchmarks.neighbours import neighbours
from benchmarks.workspace import BIN, git, timed

COMMITS, BROKEN, LAYERS, SIZE = 60, 26, 100, (48, 128)
# By commit: layers gained. With about a hundred equal layers, each is 1%.
STEPS, CREEP = {12: 8, 34: -9, 48: 3}, {6: 1, 20: 1, 40: 1, 54: 1}
CONFIG = "benchmarks:\n  net:\n    model: net.onnx\n"


def write_model(root: Path, layers: int, variant: int) -> None:
    model = layer_stack(layers, *SIZE, seed=variant, prefix="layer" + "x" * (variant % 17))
    (root / "net.onnx").write_bytes(model.SerializeToString())


def repository(root: Path) -> list[str]:
    """Odd commits rewrite the model without changing its work. The others change a step's layers, or only notes."""
    root.mkdir(parents=True)
    git(root, "init", "--initial-branch=main")
    git(root, "config", "core.compression", "0")
    (root / "perfgate.yaml").write_text(CONFIG)
    layers, commits = LAYERS, []
    for number in range(COMMITS):
        layers += (STEPS | CREEP).get(number, 0)
        if number == BROKEN:
            (root / "net.onnx").write_bytes(b"not a model")
        elif number % 2 or number in STEPS | CREEP or not number:
            write_model(root, layers, number)
        (root / "notes.txt").write_text(str(number))
        git(root, "add", "--all")
        git(root, "commit", f"--message=Commit {number}, with {layers} layers")
        commits.append(git(root, "rev-parse", "HEAD"))
    return commits


def one_check(root: Path, commits: list[str]) -> float:
    return timed(root, BIN / "perfgate", "check", "--baseline", commits[-3])[0]


def with_perfgate(root: Path, commits: list[str]) -> dict:
    checks = [one_check(root, commits) for _ in range(3)]
    seconds, done = timed(root, BIN / "perfgate", "history", "main", "--json", "-")
    (series,) = json.loads(done.stdout)["series"]
    steps = {commits.index(step["commit"]): step for step in series["steps"]}
    ops = [(steps[number]["culprit"] or {}).get("op") for number in STEPS if number in steps]
    facts = {"right op": ops.count("MatMul"), "creep": len(series["creep"]), "checks": seconds / median(checks)}
    return {**_scored(set(steps)), **facts, "seconds": seconds}


def one_new_commit(root: Path, commits: list[str]) -> float:
    """In checks."""
    kept, ratios = root.parent / "kept", []
    timed(root, BIN / "perfgate", "history", commits[-11], "--keep", kept)
    for commit in commits[-9::2]:
        seconds = timed(root, BIN / "perfgate", "history", commit, "--keep", kept)[0]
        ratios.append(seconds / one_check(root, commits))
    print("one new commit", ratios, file=sys.stderr)
    return median(ratios)


def with_asv(root: Path, commits: list[str]) -> dict:
    """Its step detection, as `asv publish` runs it, with its threshold for regressions at 2% and both directions."""
    from asv.step_detect import detect_steps

    set_up_asv(root)
    shutil.rmtree(root / "results", ignore_errors=True)
    seconds, _ = timed(root, BIN / "asv", "run", "ALL")
    values, weights = [], []
    for commit in commits:
        file = json.loads(next(root.glob(f"results/*/{commit[:8]}*.json")).read_text())
        row = dict(zip(file["result_columns"], next(iter(file["results"].values())), strict=False))
        works = bool(row["result"] and row["result"][0])
        values.append(row["result"][0] if works else None)
        weights.append(2 / max(row["stats_ci_99_b"][0] - row["stats_ci_99_a"][0], 1e-12) if works else None)
    levels = detect_steps(values, weights)
    found = {now[0] for was, now in pairwise(levels) if abs(now[2] / was[2] - 1) >= 0.02}
    return {**_scored(found), "seconds": seconds}


def _scored(found: set[int]) -> dict:
    return {"found": len(found & set(STEPS)), "false": len(found - set(STEPS))}


def main(folder: Path, runs: int, asv_runs: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    commits, rows = repository(root := folder / "history"), {}
    for tool, run, count in (("perfgate", with_perfgate, runs), ("asv", with_asv, asv_runs)):
        for number in range(count):
            machine = "loaded" if number % 2 else "quiet"
            with neighbours(2) if number % 2 else nullcontext():
                rows.setdefault((tool, machine), []).append(found := run(root, commits))
            print(tool, machine, found, file=sys.stderr, flush=True)
        if tool == "perfgate" and runs:
            print(f"With --keep, one new commit takes the time of {one_new_commit(root, commits):.1f} checks.\n")
    print("| Tool | Machine | Runs | Steps found | With the right op | False steps | Creep | Time | In checks |")
    print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for (tool, machine), found in rows.items():
        total = {key: sum(row[key] for row in found) for key in found[0]}
        checks = [row["checks"] for row in found if "checks" in row]
        counts = f"{total['found']} of {3 * len(found)} | {total.get('right op', '')} | {total['false']}"
        cost = f"{median(row['seconds'] for row in found):.0f} s | " + (
            f"{min(checks):.0f} to {max(checks):.0f}" if checks else ""
        )
        print(f"| {tool} | {machine} | {len(found)} | {counts} | {total.get('creep', '')} | {cost} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, [*sys.argv[2:], *(10, 2)[len(sys.argv) - 2 :]]))
