"""The options that commands share, and the groups in which a command takes several as one value."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from perfgate.options import RunMode, RunOptions
from perfgate.reports.formats import HISTORY_FORMATS, REPORT_FORMATS, TRACE_FORMATS, ReportFormat
from perfgate.units import parse_percent, parse_time


@dataclass(frozen=True, eq=False)
class Group:
    """Several options that a command takes as one value: `options: Annotated[RunOptions, Group(...)]`."""

    build: Callable[..., object]  # Takes the options' values by name.
    options: Mapping[str, tuple[Any, object]]  # Each one's annotation for Typer, and its default.


def with_groups_spread(command: Callable[..., None]) -> Callable[..., None]:
    """Wraps a command so that Typer sees one parameter for each option of its groups."""
    groups: dict[str, Group] = {}
    parameters = []
    for name, parameter in signature(command).parameters.items():
        group = next(iter(getattr(parameter.annotation, "__metadata__", ())), None)
        if isinstance(group, Group):
            groups[name] = group
            for option, (annotation, default) in group.options.items():
                parameters.append(Parameter(option, Parameter.KEYWORD_ONLY, annotation=annotation, default=default))
        else:
            parameters.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command)
    def spread(**values: object) -> None:
        built = {name: group.build(**{key: values.pop(key) for key in group.options}) for name, group in groups.items()}
        command(**values, **built)

    vars(spread)["__signature__"] = Signature(parameters)
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread


def _checked(parse: Callable[[object], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            return parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from error

    return convert


def percent_option(help: str) -> Any:
    return Option(parser=_checked(parse_percent), metavar="PERCENT", help=help)


def _flag(flag: str, help: str) -> tuple[Any, object]:
    return Annotated[bool, Option(flag, help=help)], False


def _value(kind: Any, metavar: str, help: str, *flags: str, **settings: Any) -> tuple[Any, object]:
    return Annotated[kind | None, Option(*flags, metavar=metavar, help=help, **settings)], None


def _time(flag: str, help: str) -> tuple[Any, object]:
    return _value(float, "TIME", help, flag, parser=_checked(parse_time))


Target = Annotated[str | None, Argument(metavar="[MODEL | FILE.py:setup | TESTS]", help="To check with no config.")]
Mode = Annotated[RunMode, Option(help="Run the base now, use its stored timings, or run it if possible.")]
# By the field of RunOptions that each one sets, which is also its flag unless it names another.
RUN_OPTIONS = {
    "target": (Target, None),
    "faster": (Annotated[float | None, percent_option("Exit with 0 only if all is surely this much faster.")], None),
    "baseline": _value(str, "REF", "The branch that this change started from. [default: the default branch]"),
    "config": _value(Path, "FILE", "[default: the nearest configs/perfgate.yaml or perfgate.yaml, from here up]"),
    "select": _value(list[str], "NAME", "Only this benchmark or case. Takes wildcards, and can be repeated.", "-k"),
    "mode": (Mode, "auto"),
    "baseline_python": _value(str, "PATH", "The interpreter for the base."),
    "python": _value(str, "PATH", "The interpreter for the head. It needs only numpy and the runtime."),
    "time_limit_us": _time("--time-limit", "For each case, as in 60s."),
    "always_measure": _flag("--always-measure", "Give the full test even to what is identical or unaffected."),
    "strict": _flag("--strict", "Exit with 1 if a check is inconclusive."),
    "explain": _flag("--explain", "Find the edits that cause each failure, by running subsets of the change."),
    "explain_limit_us": _time("--explain-time-limit", "For all of --explain. [default: 10m]"),
    "shard": _value(str, "I/N", "Run every Nth case, from the Ith."),
    "jobs": _value(int, "N", "How many pairs may run at once. [default: one for each core]", min=1),
    "seed": _value(int, "N", "Seeds the inputs and the order of turns.", min=0),
    "keep_traces": _value(Path, "DIR", "Keep the profiles, which open in Perfetto."),
}
DIM_HELP = "For models: the size of an open dimension. `compare` takes a list, as in batch_size=1,8."
MODEL_OPTIONS = {
    "dim": _value(list[str], "NAME=SIZE", DIM_HELP),
    "sample": _value(str, "PATH", "For models: real inputs, as an .npz file or ONNX test data."),
    "threads": (Annotated[int, Option(min=0, metavar="N", help="For models.")], 1),
    "provider": _value(list[str], "NAME", "For ONNX models: an execution provider."),
}


def run_options(*names: str) -> Group:
    return Group(_as_run_options, {name: RUN_OPTIONS[name] for name in RUN_OPTIONS if name in names})


def _as_run_options(select: list[str] | None = None, shard: str | None = None, **given: Any) -> RunOptions:
    return RunOptions(select=select or (), shard=None if shard is None else _as_shard(shard), **given)


def _as_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadParameter(f"'{text}' is not a shard. Write I/N with I from 1 to N, as in 2/4", param_hint="--shard")
    return int(match[1]), int(match[2])


def _as_benchmark_keys(
    dim: list[str] | None, sample: str | None, threads: int, provider: list[str] | None
) -> dict[str, Any]:
    dims: dict[str, object] = {}
    for each in dim or []:
        if not (match := re.fullmatch(r"(.+)=\[?([0-9]+(?:, *[0-9]+)*)\]?", each)):
            raise BadParameter(f"'{each}' is not NAME=SIZE, as in batch_size=8 or batch_size=1,8", param_hint="--dim")
        sizes = [int(size) for size in match[2].split(",")]
        dims[match[1]] = sizes if len(sizes) > 1 else sizes[0]
    return {"dims": dims, "sample": sample, "threads": threads, "providers": provider or None}


def _report_files(formats: Sequence[ReportFormat]) -> Group:
    options = {kind.name: _value(Path, "FILE", f"Write {kind.description} here; - is stdout.") for kind in formats}
    return Group(lambda **paths: {kind: paths[kind.name] for kind in formats if paths[kind.name]}, options)


ModelSettings = Annotated[dict[str, Any], Group(_as_benchmark_keys, MODEL_OPTIONS)]
ResultReports = Annotated[dict[ReportFormat, Path], _report_files(REPORT_FORMATS)]
HistoryReports = Annotated[dict[ReportFormat, Path], _report_files(HISTORY_FORMATS)]
TraceReports = Annotated[dict[ReportFormat, Path], _report_files(TRACE_FORMATS)]
ResultFiles = Annotated[
    list[Path], Argument(metavar="RESULT.json...", help="One result, or all of its shards, or a folder of them.")
]
Warmup = Annotated[
    int | None,
    Option(min=0, metavar="N", help="For traces: runs to drop. [default: the first, unless it is the only one]"),
]
Part = Annotated[int | None, Option(min=1, metavar="N", help="For traces: which report of a file that holds several.")]
Github = Annotated[
    bool,
    Option(
        "--github/--no-github",
        envvar="GITHUB_ACTIONS",
        help="Write the step summary, annotations and outputs. [default: on in GitHub Actions]",
        show_default=False,
        show_envvar=False,
    ),
]
# What every command that measures takes.
MEASURING = ("python", "time_limit_us", "jobs", "seed")
