"""Time and memory to reduce large profiles: python -m benchmarks.traces FOLDER [ANOTHER_PERFGATE]"""

import os
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.workspace import BIN

ROUNDS = 3


class Recipe(NamedTuple):
    threads: int
    growth: int  # Tokens that each run adds to the input, as a decoding loop does.
    size: int


ONE_THREAD, TENFOLD = "1 thread", "1 thread, ten times over"
PROFILES = {
    ONE_THREAD: Recipe(1, 0, 200_000_000),
    "2 threads": Recipe(2, 0, 200_000_000),
    "growing shapes": Recipe(1, 1, 60_000_000),
}
RECORD = """
import sys, numpy, onnxruntime, pathlib
from benchmarks.workspace import model_bytes
path, (threads, growth, size) = sys.argv[1], map(int, sys.argv[2:])
def record(runs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = threads, True, path
    session = onnxruntime.InferenceSession(model_bytes("minilm"), options)
    for run in range(runs):
        tokens = numpy.ones((1, 8 + growth * run), numpy.int64)
        session.run(None, {each.name: tokens for each in session.get_inputs()})
    return pathlib.Path(session.end_profiling())
trial = record(10)
runs = size * 10 // trial.stat().st_size
trial.unlink()
# The model takes at most 512 tokens.
record(min(runs, (512 - 8) // growth) if growth else runs).replace(path)
"""


# Run as a script, ONNX Runtime's processor imports torch and transformers, only to set up its logger.
WITHOUT_IMPORTS = """
import runpy, sys
script = runpy.run_path(sys.argv[1])
script["process_results"](sys.argv[2], script["parse_arguments"]([]))
"""


def repeat(profile: Path, times: int, target: Path) -> None:
    """The runtime stops at a million events, so a longer profile is the real one again at later times."""
    events = profile.read_bytes().strip()[1:-1].strip()
    with target.open("wb") as file:
        for number in range(times):
            later = re.sub(rb'(?<="ts" :)\d+', lambda ts, by=number * 10**9: b"%d" % (int(ts[0]) + by), events)
            file.write((b",\n" if number else b"[\n") + later)
        file.write(b"\n]\n")


def record(folder: Path) -> dict[str, Path]:
    """Profiles that are already in the folder are kept."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{re.sub('[ ,]+', '_', name)}.json" for name in (*PROFILES, TENFOLD)}
    for name, recipe in PROFILES.items():
        if not paths[name].exists():
            subprocess.run([sys.executable, "-c", RECORD, paths[name], *map(str, recipe)], check=True)
    if not paths[TENFOLD].exists():
        repeat(paths[ONE_THREAD], 10, paths[TENFOLD])
    return paths


def measure(*command: str | Path) -> tuple[float, float]:
    """Seconds and peak megabytes. A small launcher stands between, as a child starts with its parent's peak."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    peak_kb = subprocess.run([sys.executable, "-Sc", launcher, *command], check=True, capture_output=True).stdout
    return time.perf_counter() - started, int(peak_kb) * 1024 / 1e6


def main(folder: Path, other: str | None) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    paths = record(folder)
    script = Path(find_spec("onnxruntime").origin).parent / "transformers/profile_result_processor.py"
    commands = {}
    for name, path in paths.items():
        commands[name, "perfgate show"] = [BIN / "perfgate", "show", path]
        if other and name != TENFOLD:
            commands[name, "the other perfgate"] = [other, "show", path]
        if name != TENFOLD and not PROFILES[name].growth:
            commands[name, "profile_result_processor"] = [sys.executable, script, "--input", path]
        if name == ONE_THREAD:
            commands[name, "the same without its imports"] = [sys.executable, "-c", WITHOUT_IMPORTS, script, path]
    rounds = [{key: measure(*command) for key, command in commands.items()} for _ in range(ROUNDS)]
    print("| Profile | Size | Tool | Time | Rate | Peak memory |\n|---|--:|---|--:|--:|--:|")
    for name, tool in commands:
        seconds, peak = map(median, zip(*(each[name, tool] for each in rounds), strict=True))
        size = paths[name].stat().st_size / 1e6
        print(f"| {name} | {size:,.0f} MB | {tool} | {seconds:.2f} s | {size / seconds:,.0f} MB/s | {peak:,.0f} MB |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2] if len(sys.argv) > 2 else None)
