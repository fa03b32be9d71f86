"""The options that commands share."""

import re
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from perfgate.units import parse_percent, parse_time


class ModeChoice(StrEnum):
    auto = "auto"
    paired = "paired"
    stored = "stored"


class GroupingChoice(StrEnum):
    op = "op"
    shape = "shape"
    node = "node"
    provider = "provider"


def _checked(parse: Callable[[object], float]) -> Callable[[str], float]:
    def convert(text: str) -> float:
        try:
            return parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from error

    return convert


def percent_option(help: str) -> Any:
    return Option(parser=_checked(parse_percent), metavar="PERCENT", help=help)


def shard_of(text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadParameter(f"'{text}' is not a shard. Write I/N with I from 1 to N, as in 2/4", param_hint="--shard")
    return int(match[1]), int(match[2])


def model_settings(dims: list[str] | None, threads: int, providers: list[str] | None) -> dict[str, Any]:
    """As the keys of a benchmark."""
    for dim in dims or []:
        if not re.fullmatch(r".+=[0-9]+", dim):
            raise BadParameter(f"'{dim}' is not NAME=SIZE, as in batch_size=8", param_hint="--dim")
    return {"dims": dict(dim.rsplit("=", 1) for dim in dims or []), "threads": threads, "providers": providers or None}


def _report(flag: str, what: str) -> Any:
    return Option(flag, metavar="FILE", help=f"Write {what} here; - is stdout.")


Baseline = Annotated[
    str | None, Option(metavar="REF", help="The branch that this change started from. [default: the default branch]")
]
ConfigFile = Annotated[
    Path | None, Option("--config", metavar="FILE", help="[default: configs/perfgate.yaml, else perfgate.yaml]")
]
Select = Annotated[
    list[str] | None,
    Option("-k", metavar="NAME", help="Only this benchmark or case. Takes wildcards, and can be repeated."),
]
Mode = Annotated[ModeChoice, Option(help="Run the base now, use its stored timings, or run it if possible.")]
Python = Annotated[
    str | None, Option(metavar="PATH", help="The interpreter for the head. It needs only numpy and the runtime.")
]
BaselinePython = Annotated[str | None, Option(metavar="PATH", help="The interpreter for the base.")]
TimeLimit = Annotated[
    float | None, Option(parser=_checked(parse_time), metavar="TIME", help="For each case, as in 60s.")
]
AlwaysMeasure = Annotated[bool, Option("--always-measure", help="Measure even what is identical on both sides.")]
Strict = Annotated[bool, Option("--strict", help="Exit with 1 if a check is inconclusive.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="Seeds the inputs and the order of turns.")]
KeepTraces = Annotated[Path | None, Option(metavar="DIR", help="Keep the profiles, which open in Perfetto.")]
Dims = Annotated[
    list[str] | None, Option("--dim", metavar="NAME=SIZE", help="For models: the size of an open dimension.")
]
Threads = Annotated[int, Option(min=0, metavar="N", help="For models.")]
Providers = Annotated[
    list[str] | None, Option("--provider", metavar="NAME", help="For ONNX models: an execution provider.")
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
Junit = Annotated[Path | None, _report("--junit", "JUnit XML")]
Json = Annotated[Path | None, _report("--json", "JSON")]
Markdown = Annotated[Path | None, _report("--markdown", "Markdown")]
Html = Annotated[Path | None, _report("--html", "a self-contained page")]
