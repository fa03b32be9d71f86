"""How a check's time and memory grow with the size of a suite: python -m benchmarks.scale FOLDER"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.workspace import repository

TESTS = """
import pytest

@pytest.mark.parametrize("n", range({cases}))
def test_add(benchmark, n):
    benchmark(sum, (n, 1))
"""


def check(root: Path, *options: str) -> tuple[float, float, int]:
    """Gives the seconds, the megabytes of the largest process, and the pairs of all cases together."""
    command = [sys.executable, "-m", "perfgate", "check", "--baseline", "main", "--json", "../result.json", *options]
    started = time.monotonic()
    process = subprocess.Popen(command, cwd=root, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak_kb = os.wait4(process.pid, 0)[2].ru_maxrss
    cases = json.loads((root.parent / "result.json").read_bytes())["cases"]
    assert not any(case["error"] for case in cases)
    return time.monotonic() - started, peak_kb / 1000, sum(case["pairs"] for case in cases)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=int, nargs="+", default=[100, 300, 1000])
    arguments = parser.parse_args()
    print("| Cases | Nothing changed | `--always-measure` | Pairs |\n|--:|--:|--:|--:|")
    for cases in arguments.cases:
        files = {"test_add.py": TESTS.format(cases=cases), "perfgate.yaml": "benchmarks: {add: {pytest: test_add.py}}"}
        root = repository(
            arguments.folder.resolve() / str(cases), {name: each.encode() for name, each in files.items()}
        )
        runs = check(root), check(root, "--always-measure")
        print(f"| {cases} | {' | '.join(f'{s:.1f} s, {mb:.0f} MB' for s, mb, _ in runs)} | {runs[1][2]} |", flush=True)


if __name__ == "__main__":
    main()
