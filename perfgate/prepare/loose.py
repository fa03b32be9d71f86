"""Cases and sides for files that are named on the command line, with no git and no config."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfgate.config.case import Case
from perfgate.config.document import DocumentError
from perfgate.config.load import build_config
from perfgate.errors import PerfgateError
from perfgate.git.lfs import is_pointer
from perfgate.normalize.sample import Role
from perfgate.normalize.source import Source
from perfgate.options import RunOptions
from perfgate.prepare.input_files import sample_paths
from perfgate.prepare.interpreters import Interpreters
from perfgate.prepare.python_sides import python_spec, python_variables
from perfgate.prepare.recipe import fingerprint
from perfgate.prepare.sides import spec_for
from perfgate.run.side import Side
from perfgate.runtimes.python import is_python_benchmark
from perfgate.system.scratch import Scratch, child_environment


def loose_cases(subject: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Case]:
    """`subject` holds `model`, `python` or `traces`, and `settings` other keys of a benchmark."""
    stem = Path(subject.get("model") or subject.get("python") or subject["traces"][0]).name
    name = "".join(filter(str.isprintable, stem)).strip().encode()[:60].decode(errors="ignore") or "traces"
    try:
        cases = build_config({"benchmarks": {name: {**settings, **subject}}}, "").cases
    except DocumentError as error:
        raise PerfgateError(error.within(["benchmarks", name])) from error
    return [replace(case, rules=tuple(replace(rule, has_config=False) for rule in case.rules)) for case in cases]


def loose_side(role: Role, case: Case, options: RunOptions, scratch: Scratch) -> Side:
    benchmark = case.benchmark
    if benchmark.python:
        return _python_side(role, case, options, scratch)
    model = Path(benchmark.model or "").absolute()
    if not model.is_file():
        raise PerfgateError(f"there is no file {benchmark.model}. Check the path")
    if is_pointer(model):
        raise PerfgateError(f"{benchmark.model} is a Git LFS pointer, not a model. Run `git lfs pull`")
    spec = spec_for(benchmark, model, lambda path: Path(path).absolute())
    files = [model, *filter(Path.is_file, (model.parent / name for name in benchmark.model_runtime.companions(model)))]
    python = Interpreters(options, scratch).choose(role, case.benchmark.model_runtime).runs
    sample = tuple(Path(path).absolute() for path in sample_paths(benchmark.sample, os.path.isfile))
    if not all(map(Path.is_file, sample)):
        raise PerfgateError(f"there is no sample {benchmark.sample}. Give an .npz file, or a folder with input_0.pb")
    return Side(
        role,
        case,
        Path.cwd(),
        python,
        child_environment(),
        spec,
        {},
        fingerprint(benchmark, files),
        sample_files=sample,
        size_bytes=sum(file.stat().st_size for file in files),
        source=Source.around(model),
    )


def to_run(named: str) -> dict[str, str]:
    return {"python" if is_python_benchmark(named) else "model": named}


def _python_side(role: Role, case: Case, options: RunOptions, scratch: Scratch) -> Side:
    place, seed = (case.benchmark.python or "").rpartition(":")[0], options.seed or 0
    if not (file := Path(place).resolve()).is_file():
        raise PerfgateError(f"there is no file {place}. Check the path")
    # A file from another checkout imports that checkout's code.
    checkout = next((folder for folder in file.parents if (folder / ".git").exists()), None)
    here = Path.cwd().resolve()
    root = checkout or (here if here in file.parents else file.parent)
    spec = spec_for(case.benchmark, file, Path, python_spec(case, root, file, seed))
    env = child_environment() | python_variables(case.benchmark.threads, seed, root / role, scratch)
    return Side(
        role,
        case,
        here,
        Interpreters(options, scratch).choose(role, case.benchmark.model_runtime).runs,
        env,
        spec,
        source=Source.in_folder(root),
    )
