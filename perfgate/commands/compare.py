"""`compare` and `show`: models and traces named on the command line, with no git and no config."""

import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from perfgate.baselines.model_files import external_data
from perfgate.config.document import DocumentError
from perfgate.config.load import Case, build_config
from perfgate.errors import PerfgateError
from perfgate.git.trees import is_pointer
from perfgate.judge.case import Terms, alpha_of_each
from perfgate.judge.evidence import Evidence, Series
from perfgate.judge.overall import finish
from perfgate.normalize.profile import Grouping, Profile
from perfgate.options import Options
from perfgate.pipeline.measure import measure
from perfgate.prepare.environments import interpreter
from perfgate.prepare.recipe import fingerprint
from perfgate.prepare.sides import spec_for
from perfgate.result import Result
from perfgate.run.models import ModelSampler
from perfgate.run.recorded import find_traces, is_model, read_sample
from perfgate.run.sampler import Bench
from perfgate.run.side import Side
from perfgate.system.machine import this_host
from perfgate.system.scratch import Scratch, child_environment
from perfgate.version import __version__

FALSE_ALARM_RATE = 0.01


def compare_files(
    base: str, head: str, settings: Mapping[str, Any], options: Options, warmup: int | None = None
) -> Result:
    """`settings` are benchmark keys, as in a config."""
    started = time.monotonic()
    if is_model(base) != is_model(head):
        raise PerfgateError("give two models or two sets of traces, not one of each")
    case = loose_case({"model": head} if is_model(head) else {"traces": [head]}, settings)
    evidence = Evidence(Series(), Series(), noise=case.benchmark.noise)
    assert evidence.base
    live = []
    if is_model(head):
        now = model_side("head", case, options.python)
        was = model_side("base", loose_case({"model": base}, settings), options.baseline_python)
        evidence.identical = now.cannot_differ_from(was) and not options.always_measure
        live = [(now, evidence.head)] if evidence.identical else [(now, evidence.head), (was, evidence.base)]
    else:
        for series, pattern in ((evidence.head, head), (evidence.base, base)):
            series.live = False
            series.samples = [read_sample(path, case.benchmark.part, warmup) for path in find_traces([pattern], Path())]
    with Scratch() as scratch:
        bench = Bench(scratch, options.seed, options.keep_traces)
        outcome = measure(Terms(case, alpha_of_each([case], FALSE_ALARM_RATE)), evidence, live, bench, options)
    seconds, machine = time.monotonic() - started, this_host() if live else ""
    cases = [replace(outcome, seconds=seconds, machine=machine)]
    return finish(
        Result(
            verdict="error", cases=cases, machine=machine, strict=options.strict, seconds=seconds, version=__version__
        )
    )


def profile_model(path: str, settings: Mapping[str, Any], options: Options, by: Grouping) -> Profile:
    with Scratch() as scratch:
        side = model_side("head", loose_case({"model": path}, settings), options.python)
        sampler = ModelSampler([side], Bench(scratch, options.seed, options.keep_traces), by=by)
        profile = sampler.sample(profile=True)[0].profile
    if profile is None:
        raise PerfgateError(sampler.warnings[-1])
    profile.warnings += sampler.notes + sampler.warnings
    return profile


def loose_case(subject: Mapping[str, Any], settings: Mapping[str, Any]) -> Case:
    stem = Path(subject.get("model") or subject["traces"][0]).name
    name = "".join(filter(str.isprintable, stem)).strip().encode()[:60].decode(errors="ignore") or "traces"
    try:
        return build_config({"benchmarks": {name: {**settings, **subject}}}, "").cases[0]
    except DocumentError as error:
        raise PerfgateError(str(error).removeprefix(f"benchmarks.{name}.")) from error


def model_side(label: str, case: Case, python: str | None) -> Side:
    model = Path(case.benchmark.model or "").absolute()
    if not model.is_file():
        raise PerfgateError(f"there is no file {case.benchmark.model}. Check the path")
    if is_pointer(model):
        raise PerfgateError(f"{case.benchmark.model} is a Git LFS pointer, not a model. Run `git lfs pull`")
    spec = spec_for(case.benchmark, model, lambda path: Path(path).absolute())
    files = [model, *filter(Path.is_file, (model.parent / name for name in external_data(model)))]
    chosen = interpreter(python) if python else sys.executable
    return Side(label, case, Path.cwd(), chosen, child_environment(), spec, {}, fingerprint(case.benchmark, files))
