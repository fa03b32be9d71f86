"""The functions of the Python API."""

import dataclasses
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal, get_args

from msgspec.structs import replace

from perfgate.commands.compare import compare_files
from perfgate.commands.history import history as find_history
from perfgate.errors import PerfgateError
from perfgate.gate import run_gate
from perfgate.history_result import History
from perfgate.normalize.profile import Grouping
from perfgate.normalize.reading import for_reading
from perfgate.normalize.source import Source
from perfgate.normalize.summary import TraceSummary, summarize
from perfgate.options import RunOptions, StrPath
from perfgate.project import open_project
from perfgate.reports import terminal
from perfgate.reports.wording import all_warnings
from perfgate.result import Result
from perfgate.run.recorded import read_profiles
from perfgate.units import parse_percent, parse_time


def check(
    baseline: str | None = None,
    *,
    config: StrPath | None = None,
    select: str | Sequence[str] = (),
    mode: Literal["auto", "paired", "stored"] = "auto",
    time_limit: str | None = None,
    always_measure: bool = False,
    strict: bool = False,
    seed: int | None = None,
    cwd: StrPath | None = None,
    explain: bool = False,
    jobs: int | None = None,
    target: StrPath | None = None,
    faster: str | None = None,
) -> Result:
    """As `perfgate check`, in the repository around `cwd`.

    A case that cannot be run has the verdict "error". PerfgateError means that there is no repository or
    valid config to start from.
    """
    if mode not in ("auto", "paired", "stored"):
        raise PerfgateError(f"mode is auto, paired or stored, not '{mode}'")
    where = _in_a_repository(config, select, time_limit, seed, cwd)
    options = dataclasses.replace(where, baseline=baseline, mode=mode, always_measure=always_measure, strict=strict)
    gain = None if faster is None else _parsed("faster", parse_percent, faster)
    options = dataclasses.replace(options, target=os.fspath(target) if target else None, faster=gain)
    with open_project(dataclasses.replace(options, explain=explain, jobs=jobs)) as project:
        return run_gate(project)


def compare(
    base: StrPath,
    head: StrPath,
    *,
    budget: str | None = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    sample: StrPath | None = None,
    threads: int = 1,
    noise: str | None = None,
    separate_jobs: bool = False,
    time_limit: str | None = None,
    always_measure: bool = False,
    strict: bool = False,
    seed: int | None = None,
) -> Result:
    """As `perfgate compare`: two models, or two traces, folders or globs. Raises PerfgateError if one is unusable."""
    sizes = {
        name: list(map(int, size)) if isinstance(size, Sequence) and not isinstance(size, str) else int(size)
        for name, size in (dims or {}).items()
    }
    settings = {
        "budgets": {"latency": {"max_regression": budget}},
        "dims": sizes,
        "sample": sample and os.fspath(sample),
        "threads": threads,
        "noise": noise,
        "separate_jobs": separate_jobs,
    }
    options = RunOptions(
        time_limit_us=_microseconds(time_limit), always_measure=always_measure, strict=strict, seed=seed, thorough=True
    )
    return compare_files(os.fspath(base), os.fspath(head), settings, options)


def history(
    commits: str,
    *,
    min_step: str = "2%",
    keep: StrPath | None = None,
    results: StrPath | None = None,
    config: StrPath | None = None,
    select: str | Sequence[str] = (),
    time_limit: str | None = None,
    seed: int | None = None,
    cwd: StrPath | None = None,
) -> History:
    """As `perfgate history`, where `results` is `--from`. Raises PerfgateError if the range or config is unusable."""
    smallest = _parsed("min_step", parse_percent, min_step)
    with open_project(_in_a_repository(config, select, time_limit, seed, cwd)) as project:
        return find_history(project, commits, smallest, keep, results)


def read_trace(
    path: StrPath, *, by: Grouping = "shape", warmup: int | None = None, part: int | None = None
) -> TraceSummary:
    """As `perfgate show`, for one trace in any supported format. Raises PerfgateError if it is unusable."""
    if by not in get_args(Grouping):
        raise PerfgateError(f"by is op, shape, node, provider, module or line, not '{by}'")
    ((_, whole),) = read_profiles([Path(path)], part, warmup)
    profile = for_reading(whole, by, Source.around(Path(path)))
    return replace(summarize([profile]), files=[os.fspath(path)])


def assert_ok(result: Result) -> None:
    """Fails a test with the terminal's report, unless `perfgate check` would have exited with 0."""
    __tracebackhide__ = True  # Tells pytest to point at the caller.
    if not result.ok:
        warnings = "".join(f"warning: {warning}\n" for warning in all_warnings(result))
        raise AssertionError(f"perfgate: {result.verdict}\n{terminal.render(result)}{warnings}")


def _in_a_repository(
    config: StrPath | None, select: str | Sequence[str], time_limit: str | None, seed: int | None, cwd: StrPath | None
) -> RunOptions:
    return RunOptions(
        config=Path(config) if config else None,
        select=[select] if isinstance(select, str) else select,
        time_limit_us=_microseconds(time_limit),
        seed=seed,
        cwd=Path(cwd or Path.cwd()),
    )


def _microseconds(text: str | None) -> float | None:
    return None if text is None else _parsed("time_limit", parse_time, text)


def _parsed(name: str, parse: Callable[[object], float], text: str) -> float:
    try:
        return parse(text)
    except ValueError as error:
        raise PerfgateError(f"{name}: {error}") from error
