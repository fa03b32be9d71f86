"""Finds what a repository has to be gated: its suites and scripts by reading them, and its models by trying them."""

import posixpath
import re
import shlex
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from perfgate.environments.own_packages import NOT_OWN
from perfgate.errors import PerfgateError
from perfgate.git.trees import WorkingTree
from perfgate.kinds import runnable_kind
from perfgate.kinds.model.trying import Tried, try_model
from perfgate.runtimes import is_model

STUB_PATH = "benchmarks/speed.py"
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


@dataclass
class Survey:
    """What a repository has to be gated."""

    models: list[Tried]
    suites: list[Found]
    exports: list[Found]  # Of models that git does not have.
    scripts: list[Found]  # Those that time themselves. They are only offered, as their output is not known.
    programs: list[str]  # The sources of Google Benchmark's.
    needs_a_stub: bool = False

    @property
    def to_run(self) -> list[Found]:
        """Lists the entries that run the project's code. An export is one if its model is here, or if nothing is."""
        here = {model.path for model in self.models}
        only = self.exports[:1] if not (self.models or self.suites) else []
        return [*self.suites, *(export for export in self.exports if export.value in here), *only]


def survey_of(tree: WorkingTree, given: list[str]) -> Generator[str, None, Survey]:
    functions = [each for each in given if runnable_kind(each) == "python"]
    suites = [_function(tree, *named) for named in _named(functions).items()] if given else [*_suites_in(tree)]
    paths = [each for each in given if each not in functions] if given else _models_among(tree.listed())
    if not (given or paths or suites):
        paths = _models_among(tree.repository.paths("ls-files", "--others", "-z"))  # Those that git ignores.
    models = []
    for name, path in _named(paths).items():
        tried = try_model(tree, name, path)
        models.append(tried)
        yield f"{path} does not run: {tried.failure}" if tried.failure else f"{path} runs"
        yield from (f"Its {case.name} case does not run: {case.failure}" for case in tried.cases if case.failure)
    if models and not suites and all(each.failure for each in models):
        raise PerfgateError("no model runs, so nothing was written. Write the config by hand, with `dims` or `inputs`")
    taken = {each.name.casefold() for each in models}
    suites = [replace(s, name=f"{s.name}-{s.key}") if s.name.casefold() in taken else s for s in suites]
    # A script may name its model in parts, so one that is here is known by its file's name.
    by_name = {posixpath.basename(each.path): each.path for each in models if each.is_ignored}
    exports = [replace(e, value=by_name.get(posixpath.basename(e.value), e.value)) for e in _exports_in(tree)]
    exports = [each for each in exports if each.value not in tree.listed() and (not given or each.value in given)]
    scripts = [] if given else _timing_scripts_in(tree)
    sources = (path for path in tree.listed() if path.endswith((".cc", ".cpp", ".cxx")) and not NOT_OWN.search(path))
    programs = [] if given else [path for path in sources if b"benchmark/benchmark.h" in (tree.read(path) or b"")]
    survey = Survey(models, suites, exports[:MAX_OFFERED], scripts, programs)
    yield from (f"found {each.key}: {each.value}" for each in suites)
    yield from (f"found a script that exports {each.value}: {each.script}" for each in survey.exports)
    yield from (f"found a script that times itself: {each.script}" for each in survey.scripts)
    yield from (f"found Google Benchmark: {path}" for path in survey.programs)
    if models or survey.to_run or survey.programs:
        return survey
    return replace(survey, suites=[Found("speed", "python", f"{STUB_PATH}:setup")], needs_a_stub=True)


def _suites_in(tree: WorkingTree) -> Iterator[Found]:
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


def _exports_in(tree: WorkingTree) -> Iterator[Found]:
    """Finds the scripts that export a model, each with the last path that it names."""
    for path, text in _scripts_in(tree, "export|convert|onnx|tflite"):
        if EXPORTS.search(text) and (models := MODEL_PATH.findall(text)):
            yield Found(_name_of(path), "model", posixpath.normpath(models[-1].decode()), path)


def _timing_scripts_in(tree: WorkingTree) -> list[Found]:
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


def _function(tree: WorkingTree, name: str, function: str) -> Found:
    tree.file(function.rpartition(":")[0])
    return Found(name, "python", function)


def _models_among(paths: list[str]) -> list[str]:
    # Most .xml files are no models, and OpenVINO's have their weights beside them.
    paths = [path for path in paths if not path.lower().endswith(".xml") or f"{path[:-4]}.bin" in paths]
    return [path for path in paths if is_model(path) and not {"site-packages", "node_modules"} & set(path.split("/"))]


def _named(paths: list[str]) -> dict[str, str]:
    stems = [Path(path).stem.casefold() for path in paths]
    return {
        (Path(path).stem if stems.count(stem) == 1 else re.sub(r"[/.:]", "-", path))[-60:]: path
        for path, stem in zip(paths, stems, strict=True)
    }
