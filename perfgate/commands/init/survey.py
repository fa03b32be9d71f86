"""Gathers what a repository has to be gated, and tries its models."""

import posixpath
import re
from collections.abc import Generator
from dataclasses import dataclass, replace
from pathlib import Path

from perfgate.commands.init import find
from perfgate.commands.init.find import Found
from perfgate.errors import PerfgateError
from perfgate.git.trees import WorkingTree
from perfgate.kinds import runnable_kind
from perfgate.kinds.model.trying import Tried, try_model
from perfgate.runtimes import is_model

STUB_PATH = "benchmarks/speed.py"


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
    suites = [_function(tree, *named) for named in _named(functions).items()] if given else [*find.suites_in(tree)]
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
    exports = [replace(e, value=by_name.get(posixpath.basename(e.value), e.value)) for e in find.exports_in(tree)]
    exports = [each for each in exports if each.value not in tree.listed() and (not given or each.value in given)]
    others = ([], []) if given else (find.timing_scripts_in(tree), find.google_benchmarks_in(tree))
    survey = Survey(models, suites, exports[: find.MAX_OFFERED], *others)
    yield from (f"found {each.key}: {each.value}" for each in suites)
    yield from (f"found a script that exports {each.value}: {each.script}" for each in survey.exports)
    yield from (f"found a script that times itself: {each.script}" for each in survey.scripts)
    yield from (f"found Google Benchmark: {path}" for path in survey.programs)
    if models or survey.to_run or survey.programs:
        return survey
    return replace(survey, suites=[Found("speed", "python", f"{STUB_PATH}:setup")], needs_a_stub=True)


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
