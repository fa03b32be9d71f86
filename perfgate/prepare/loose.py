"""Cases and sides for files that are named on the command line, with no git and no config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfgate.config.case import Case
from perfgate.config.document import DocumentError
from perfgate.config.load import build_config
from perfgate.errors import PerfgateError
from perfgate.git.trees import is_pointer
from perfgate.normalize.sample import Role
from perfgate.options import RunOptions
from perfgate.prepare.input_files import sample_paths
from perfgate.prepare.interpreters import Interpreters
from perfgate.prepare.recipe import fingerprint
from perfgate.prepare.sides import spec_for
from perfgate.run.side import Side
from perfgate.system.scratch import Scratch, child_environment


def loose_cases(subject: Mapping[str, Any], settings: Mapping[str, Any]) -> list[Case]:
    """`subject` holds `model` or `traces`, and `settings` other keys of a benchmark."""
    stem = Path(subject.get("model") or subject["traces"][0]).name
    name = "".join(filter(str.isprintable, stem)).strip().encode()[:60].decode(errors="ignore") or "traces"
    try:
        return build_config({"benchmarks": {name: {**settings, **subject}}}, "").cases
    except DocumentError as error:
        raise PerfgateError(error.within(["benchmarks", name])) from error


def loose_side(role: Role, case: Case, options: RunOptions, scratch: Scratch) -> Side:
    benchmark = case.benchmark
    model = Path(benchmark.model or "").absolute()
    if not model.is_file():
        raise PerfgateError(f"there is no file {benchmark.model}. Check the path")
    if is_pointer(model):
        raise PerfgateError(f"{benchmark.model} is a Git LFS pointer, not a model. Run `git lfs pull`")
    spec = spec_for(benchmark, model, lambda path: Path(path).absolute())
    files = [model, *filter(Path.is_file, (model.parent / name for name in benchmark.model_runtime.companions(model)))]
    python = Interpreters(options, scratch).choose(role).runs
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
    )
