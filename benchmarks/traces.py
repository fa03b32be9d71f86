"""Time and memory to reduce a large profile: python -m benchmarks.traces FOLDER"""

import os
import re
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import median

from benchmarks.workspace import BIN

SIZE = 200_000_000
RECORD = """
import sys, numpy, onnxruntime, pathlib
from benchmarks.workspace import model_bytes
def record(runs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = 1, True, sys.argv[1]
    session = onnxruntime.InferenceSession(model_bytes("minilm"), options)
    for _ in range(runs):
        session.run(None, {each.name: numpy.ones((1, 8), numpy.int64) for each in session.get_inputs()})
    return pathlib.Path(session.end_profiling()).replace(sys.argv[1])
record(int(sys.argv[2]) * 10 // record(10).stat().st_size)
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


def measure(*command: str | Path) -> tuple[float, float]:
    """Seconds and peak megabytes. A small launcher stands between, as a child starts with its parent's peak."""
    launcher = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    started = time.perf_counter()
    peak_kb = subprocess.run([sys.executable, "-Sc", launcher, *command], check=True, capture_output=True).stdout
    return time.perf_counter() - started, int(peak_kb) * 1024 / 1e6


def main(folder: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    folder.mkdir(parents=True, exist_ok=True)
    real, tenfold = folder / "real.json", folder / "tenfold.json"
    if not tenfold.exists():
        subprocess.run([sys.executable, "-c", RECORD, real, str(SIZE)], check=True)
        repeat(real, 10, tenfold)
    script = Path(find_spec("onnxruntime").origin).parent / "transformers/profile_result_processor.py"
    commands = {
        ("perfgate show", real): [BIN / "perfgate", "show", real],
        ("profile_result_processor", real): [sys.executable, script, "--input", real],
        ("the same without its imports", real): [sys.executable, "-c", WITHOUT_IMPORTS, script, real],
        ("json.load alone", real): [sys.executable, "-c", "import json, sys; json.load(open(sys.argv[1]))", real],
        ("perfgate show", tenfold): [BIN / "perfgate", "show", tenfold],
    }
    rounds = [{key: measure(*command) for key, command in commands.items()} for _ in range(3)]
    print("| Tool | Profile | Time | Peak memory |\n|---|--:|--:|--:|")
    for tool, path in commands:
        seconds, megabytes = map(median, zip(*(each[tool, path] for each in rounds), strict=True))
        print(f"| {tool} | {path.stat().st_size / 1e6:,.0f} MB | {seconds:.2f} s | {megabytes:,.0f} MB |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
