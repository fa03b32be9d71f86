"""Finds a project's existing benchmarks and export scripts, by reading its files."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from perfgate.environments.own_packages import NOT_OWN
from perfgate.git.trees import WorkingTree

USES_THE_FIXTURE = rb"def (?:%s)\w*\((?:[^()]|\([^()]*\))*\b(?:codspeed_)?benchmark\b|pytest\.mark\.benchmark"
PYTEST_CONFIGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
COLLECTED_BY_DEFAULT = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")
BENCHMARKS_FOLDER = re.compile(r"(.*?/)??(bench|perf)[^/]*(?=/)")
OTHERS_CODE = re.compile(r"(^|/)(_?vendor\w*|third[-_]?party|3rdparty|extern\w*|site-packages|node_modules)/")
EXPORTS = re.compile(rb"onnx\.export|onnx\.save|to_onnx|convert_sklearn|tf2onnx|TFLiteConverter|ov\.save_model")
MODEL_PATH = re.compile(rb"""["']([\w./-]+\.(?:onnx|tflite))["']""")
TIMES_ITSELF = re.compile(rb"perf_counter|timeit|time\.time\(|utils\.benchmark|utils import benchmark")
MAX_OFFERED = 5
MAX_FILES_NAMED = 6


@dataclass(frozen=True)
class Found:
    """A benchmark for the config: its name, the key that says what to run, and that key's value."""

    name: str
    key: str
    value: str
    script: str = ""  # The one that exports a model, or that a command runs.


def suites_in(tree: WorkingTree) -> Iterator[Found]:
    paths = [path for path in tree.listed() if not OTHERS_CODE.search(path)]
    modules = (path for path in paths if path.endswith(".py") and re.search("test|bench|perf", path))
    configured = re.findall(rb"python_functions *=(.*)", b"\n".join(tree.read(each) or b"" for each in PYTEST_CONFIGS))
    uses_the_fixture = re.compile(USES_THE_FIXTURE % b"|".join(re.findall(rb"\w+", b" ".join([b"test", *configured]))))
    if tests := [path for path in modules if uses_the_fixture.search(tree.read(path) or b"")]:
        yield Found("pytest", "pytest", shlex.join(_pytest_arguments(tests)))
    configs = [path for path in paths if re.fullmatch(r"asv\.conf\.jsonc?", posixpath.basename(path))]
    for path in configs:
        name = "asv" if len(configs) == 1 else _name_of(f"asv/{posixpath.dirname(path)}")
        yield Found(name, "asv", path)


def _pytest_arguments(files: list[str]) -> list[str]:
    """Names folders of benchmarks, so that new files count too, and other files one by one."""

    def place(path: str) -> str:
        folder = BENCHMARKS_FOLDER.match(path) if COLLECTED_BY_DEFAULT.fullmatch(path) else None
        return folder[0] if folder else path

    places = sorted(set(map(place, files)))
    if len(places) > MAX_FILES_NAMED and all(map(COLLECTED_BY_DEFAULT.fullmatch, files)):
        return [posixpath.commonpath(places) or "."]
    return places


def google_benchmarks_in(tree: WorkingTree) -> list[str]:
    sources = (p for p in tree.listed() if p.endswith((".cc", ".cpp", ".cxx")) and not NOT_OWN.search(p))
    return [path for path in sources if b"benchmark/benchmark.h" in (tree.read(path) or b"")]


def exports_in(tree: WorkingTree) -> list[Found]:
    """Finds the scripts that export a model, each with the last path that it names."""
    found = []
    for path, text in _scripts_in(tree, "export|convert|onnx|tflite"):
        if EXPORTS.search(text) and (models := MODEL_PATH.findall(text)):
            found.append(Found(_name_of(path), "model", posixpath.normpath(models[-1].decode()), path))
    return found


def timing_scripts_in(tree: WorkingTree) -> list[Found]:
    scripts = _scripts_in(tree, "bench|perf|speed")
    timing = [path for path, text in scripts if TIMES_ITSELF.search(text) and b"print" in text]
    return [Found(_name_of(path), "command", shlex.join(["python", path]), path) for path in timing[:MAX_OFFERED]]


def _scripts_in(tree: WorkingTree, in_the_path: str) -> Iterator[tuple[str, bytes]]:
    """Yields the Python files that are neither tests nor part of a package, the shallowest first."""
    listed = set(tree.listed())
    for path in sorted(listed, key=lambda path: (path.count("/"), path)):
        is_a_module = posixpath.join(posixpath.dirname(path), "__init__.py") in listed
        is_for_others = is_a_module or OTHERS_CODE.search(path) or COLLECTED_BY_DEFAULT.fullmatch(path)
        if path.endswith(".py") and re.search(in_the_path, path) and not is_for_others:
            yield path, tree.read(path) or b""


def _name_of(script: str) -> str:
    return script.removesuffix(".py").replace("/", "-")[-60:]
