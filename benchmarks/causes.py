"""Whether --explain finds one guilty edit among 40 harmless ones: python -m benchmarks.causes FOLDER

It needs a C compiler. Each trial has its own seed, which places the harmless edits.
"""

import argparse
import json
import random
import zipfile
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.workspace import BIN, git, repository, timed

STEPS, PACKAGES, C_FUNCTIONS = 36, 15, 8
CONFIG = """
benchmarks:
  app:
    python: bench.py:setup
    requirements: requirements.txt
    build: cc -O1 -shared -fPIC kernel.c -o kernel.so
"""
BENCH = """
import ctypes, json, pathlib
import constants, steps, {packages}

def setup():
    here = pathlib.Path(__file__).parent
    settings, kernel = json.loads((here / "settings.json").read_text()), ctypes.CDLL(str(here / "kernel.so"))

    def run():
        sum(range(constants.WINDOW))
        sum(range(settings["beams"] * 10_000))
        sum(range(20_000 if settings["mode"] == "exact" and constants.CHECKED else 0))
        return steps.run() + kernel.work() + sum(each.work() for each in ({packages}))

    return run
"""
# The lines that each plant changes, by file. A package's plant is in its second version.
PLANTS = {
    "a constant": [("constants.py", "WINDOW = 10_000", "WINDOW = 30_000")],
    "a config file": [("settings.json", '"beams": 1', '"beams": 3')],
    "C code": [("kernel.c", "i < 100000", "i < 600000")],
    "a package": [],
    "two together": [("settings.json", '"fast"', '"exact"'), ("constants.py", "CHECKED = False", "CHECKED = True")],
}


def project(harmless: set[tuple[str, int]], bumped: set[int], index: Path) -> dict[str, str]:
    """Writes the files with some harmless edits. A renamed step takes two, and does not run with only one."""

    def pick(kind: str, number: int, old: str, new: str) -> str:
        return new if (kind, number) in harmless else old

    names = [pick("rename", n, f"step_{n}", f"stage_{n}") for n in range(STEPS)]
    bodies = [pick("rewrite", n, f"sum(range({n}, 300))", f"sum(range({n}, 300, 1))") for n in range(STEPS)]
    steps = [f'def {name}():\n    """Adds."""\n    return {body}\n' for name, body in zip(names, bodies, strict=True)]
    calls = "".join(f"    # Step {n}.\n    total += {name}()\n" for n, name in enumerate(names))
    constants = [f"LIMIT_{n} = {pick('constant', n, '1', '2')}\n" for n in range(12)]
    constants[3:3], constants[9:9] = ["WINDOW = 10_000\n"], ["CHECKED = False\n"]
    settings = [f'"key_{n}": {pick("setting", n, "1", "2")},\n"note_{n}": 0' for n in range(8)]
    settings[2:2], settings[6:6] = ['"beams": 1,\n"a": 0'], ['"mode": "fast",\n"b": 0']
    functions = [f"int f{n}(int x) {{ return {pick('C', n, 'x + 1', '1 + x')}; }}\n" for n in range(C_FUNCTIONS)]
    functions.insert(4, "int work(void) { for (volatile int i = 0; i < 100000; i++); return f0(f7(1)); }\n")
    pins = "".join(f"dep{n}=={2 if n in bumped else 1}\n" for n in range(PACKAGES))
    return {
        "perfgate.yaml": CONFIG,
        ".gitignore": "*.so\n",
        "bench.py": BENCH.format(packages=", ".join(f"dep{n}" for n in range(PACKAGES))),
        "steps.py": "\n\n".join([*steps, f"def run():\n    total = 0\n{calls}    return total\n"]),
        "constants.py": "\n".join(constants),
        "settings.json": "{\n" + ",\n".join(settings) + "\n}\n",
        "kernel.c": "\n".join(functions),
        "requirements.txt": f"--find-links {index.as_uri()}\n{pins}",
        "README.md": "\n".join(f"# Part {n}\n{pick('prose', n, 'Old', 'New')} text {n}." for n in range(6)),
    }


def publish(index: Path, slow: int | None) -> None:
    index.mkdir(parents=True, exist_ok=True)
    for number, version in ((number, version) for number in range(PACKAGES) for version in (1, 2)):
        name, size = f"dep{number}", 20_000 if (number, version) == (slow, 2) else 10
        info = f"{name}-{version}.dist-info"
        files = {
            f"{name}.py": f"def work():\n    sum(range({size}))\n    return 1\n",
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        with zipfile.ZipFile(index / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            for path, text in (files | {f"{info}/RECORD": "".join(f"{path},,\n" for path in files)}).items():
                wheel.writestr(path, text)


def planted(folder: Path, plant: str, seed: int) -> tuple[Path, set[object]]:
    """Makes a repository whose branch has the plant and 40 harmless edits. Gives the right answer too."""
    rng, index = random.Random(seed), folder / f"index-{seed}"
    bumped = rng.sample(range(PACKAGES), PACKAGES if plant == "a package" else 3)
    slow = bumped[0] if plant == "a package" else None
    sizes = {"rewrite": STEPS, "constant": 12, "setting": 8, "C": C_FUNCTIONS, "prose": 6}
    harmless = {("rename", n) for n in rng.sample(range(STEPS), 3)}
    singles = [(kind, n) for kind, size in sizes.items() for n in range(size)]
    harmless.update(rng.sample(singles, 40 - 2 * len(harmless) - len(set(bumped) - {slow})))
    publish(index, slow)
    root = repository(folder / str(seed), {name: text.encode() for name, text in project(set(), set(), index).items()})
    files, right = project(harmless, set(bumped), index), set[object]([] if slow is None else [f"dep{slow}"])
    for name, old, new in PLANTS[plant]:
        right.add((name, files[name][: files[name].index(old)].count("\n") + 1))
        files[name] = files[name].replace(old, new)
    for name, text in files.items():
        (root / name).write_text(text)
    git(root, "commit", "--all", "--allow-empty", "--message=change")
    return root, right


def check(root: Path, *options: str) -> tuple[float, Any]:
    seconds, done = timed(root, BIN / "perfgate", "check", "--baseline", "main", "--json", "-", *options)
    return seconds, json.loads(done.stdout)["cases"][0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=4, help="For each plant.")
    parser.add_argument("--first-seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Plant | Slowdown | Right | Wrong | None | Trials run | Time, in checks |\n|---|--:|--:|--:|--:|--:|--:|")
    for number, plant in enumerate(PLANTS):
        rows, first = [], arguments.first_seed + number * arguments.trials
        for seed in range(first, first + arguments.trials):
            root, right = planted(arguments.folder.resolve(), plant, seed)
            check(root, "--time-limit", "1ms")  # So that neither time below includes the first download.
            (plain_s, _), (explain_s, case) = check(root), check(root, "--explain")
            cause = case["cause"] or {"edits": [], "packages": [], "trials": 0}
            named = {
                *((each["file"], each["line"]) for each in cause["edits"]),
                *(p["name"] for p in cause["packages"]),
            }
            assert not named or cause["edits_in_change"] == 40 + len(right), "git has merged two edits"
            outcome = "right" if named == right else "wrong" if named else "none"
            rows.append((outcome, case["latency"]["change"], cause["trials"], explain_s / plain_s))
        outcomes, changes, trials, times = zip(*rows, strict=True)
        counts = " | ".join(str(outcomes.count(each)) for each in ("right", "wrong", "none"))
        ranges = f"{min(trials)} to {max(trials)} | {min(times):.1f} to {max(times):.1f}"
        print(f"| {plant} | {median(changes):+.0%} | {counts} | {ranges} |", flush=True)


if __name__ == "__main__":
    main()
