"""Verdicts on work that moves between threads, on a crowded machine: python -m benchmarks.threads FOLDER

Each trial moves the same work from one way of running it to another, with or without 25% more of it.
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import permutations
from pathlib import Path
from statistics import fmean, median, stdev

from benchmarks.contenders import Outcome, perfgate
from benchmarks.neighbours import spinners
from benchmarks.workspace import BIN, repository

TRIALS, BUDGET, SPINNERS, CHECKS_AT_ONCE = 30, 0.05, 8, 4
WORK = """
import asyncio, hashlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
DATA = bytes(1 << 16)
def work(rounds):
    for _ in range(rounds):
        hashlib.md5(DATA)
def setup():
"""
WAYS = {
    "inline": "    return lambda: work({rounds})",
    "thread": "    pool = ThreadPoolExecutor(1)\n    return lambda: pool.submit(work, {rounds}).result()",
    "pool": "    pool = ThreadPoolExecutor(2)\n    return lambda: list(pool.map(work, [{rounds} // 2] * 2))",
    "asyncio": "    return lambda: asyncio.to_thread(work, {rounds})",
    "child": "    pool = ProcessPoolExecutor(1)\n    return lambda: pool.submit(work, {rounds}).result()",
}
ROUNDS = 160


def trial(folder: Path, base: str, head: str, growth: float) -> Outcome:
    files = {
        "net.py": WORK + WAYS[base].format(rounds=ROUNDS),
        "perfgate.yaml": "benchmarks: {net: {python: 'net.py:setup'}}",
    }
    root = repository(folder, {name: text.encode() for name, text in files.items()})
    (root / "net.py").write_text(WORK + WAYS[head].format(rounds=round(ROUNDS * (1 + growth))))
    outcome = perfgate(root, BUDGET, [BIN / "perfgate"])
    print(base, head, growth, outcome, file=sys.stderr, flush=True)
    return outcome


def main(folder: Path, trials: int) -> None:
    moves = list(permutations(WAYS, 2))
    random.shuffle(moves)
    planned = [(*moves[number % len(moves)], growth) for number in range(trials) for growth in (0, 0.25)]
    with spinners(SPINNERS), ThreadPoolExecutor(CHECKS_AT_ONCE) as pool:
        found = list(pool.map(lambda n: trial(folder / f"threads-{n}", *planned[n]), range(len(planned))))
    print("| Change | Trials | Failed | Inconclusive | Mean (sd) | Time |\n|---|--:|--:|--:|--:|--:|")
    for name, rows in (("none", found[::2]), ("+25%", found[1::2])):
        verdicts, changes = [row["verdict"] for row in rows], [row["change"] for row in rows]
        counts = f"{len(rows)} | {verdicts.count('fail')} | {verdicts.count('inconclusive')}"
        seconds = median(row["seconds"] for row in rows)
        print(f"| {name} | {counts} | {fmean(changes):+.1%} ({stdev(changes):.1%}) | {seconds:.0f} s |")
    print(f"\nThe work takes {median(row['base_us'] for row in found) / 1000:.0f} ms.")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), int(sys.argv[2]) if len(sys.argv) > 2 else TRIALS)
