"""The commands that a pipeline runs: check, update, report and comment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from perfgate.cli import arguments as arg
from perfgate.cli.output import deliver, print_err, print_out, print_verdict, reporting_failure
from perfgate.cli.progress import opened
from perfgate.errors import PerfgateError, explain
from perfgate.options import RunOptions

if TYPE_CHECKING:
    from perfgate.result import Result

ResultFiles = Annotated[
    list[Path], Argument(metavar="RESULT.json...", help="One result, or all of its shards, or a folder of them.")
]


def check(
    options: Annotated[RunOptions, arg.run_options(*arg.RUN_OPTIONS)],
    reports: arg.ResultReports,
    github: arg.Github = False,
) -> None:
    """Gate the working tree against the commit that it started from."""
    from perfgate.gate import run_gate

    # The result carries the config's warnings.
    with reporting_failure(reports, github) as partial, opened(options, warns=False) as project:
        result = run_gate(project, (lambda _: None) if options.faster else print_verdict, partial.append)
    raise Exit(deliver(result, reports, github))


def update(
    *,
    reason: Annotated[str | None, Option(metavar="TEXT", help="Approve the change, and say why.")] = None,
    allow: Annotated[
        float | None, arg.percent_option("The size to approve. [default: as measured against the base]")
    ] = None,
    source: Annotated[
        list[Path] | None,
        Option("--from", metavar="RESULT.json", help="Take the timings from a result. Repeat it for shards."),
    ] = None,
    options: Annotated[
        RunOptions,
        arg.run_options("baseline", "config", "select", "mode", "baseline_python", "keep_traces", *arg.MEASURING),
    ],
) -> None:
    """Record into baselines/, and with --reason approve a slowdown."""
    from perfgate.commands import update as recorder

    if not (reason or "").strip() and (allow is not None or reason is not None):
        raise BadParameter("an approval needs a reason, in words", param_hint="--reason")
    result = _merged(source) if source else None
    with opened(options) as project:
        for line in recorder.update(project, result, reason, allow):
            print_out(line)


def report(
    results: ResultFiles,
    options: Annotated[RunOptions, arg.run_options("strict")],
    reports: arg.ResultReports,
    github: arg.Github = False,
) -> None:
    """Merge shards, render any report, and exit with the verdict."""
    from msgspec.structs import replace

    with reporting_failure(reports, github):
        merged = _merged(results)
    raise Exit(deliver(replace(merged, strict=merged.strict or options.strict), reports, github))


def comment(
    results: ResultFiles,
    key: Annotated[str, Option(help="Tells this job's comment from those of other jobs.")] = "perfgate",
) -> None:
    """Keep one pull-request comment up to date. Never fails."""
    from perfgate.github.comment import post_comment

    try:
        print_out(post_comment(_merged(results), key))
    except (PerfgateError, OSError) as error:
        print_err(f"warning: the comment was not posted: {explain(error)}. The verdict is unchanged")


def _merged(paths: list[Path]) -> "Result":
    from perfgate.judge.overall import merge
    from perfgate.reports.json_file import read_result

    files = [file for path in paths for file in sorted(path.rglob("*.json")) or [path]]
    return merge([read_result(file) for file in files])
