"""The commands that a pipeline runs: check, update, report and comment."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Exit, Option

from perfgate.cli import arguments as arg
from perfgate.cli.output import deliver, progress, say, tell
from perfgate.errors import PerfgateError, explain
from perfgate.options import Options

if TYPE_CHECKING:
    from perfgate.result import Result

ResultFiles = Annotated[
    list[Path], Argument(metavar="RESULT.json...", help="One result, or all of its shards, or a folder of them.")
]


def check(
    baseline: arg.Baseline = None,
    config: arg.ConfigFile = None,
    select: arg.Select = None,
    mode: arg.Mode = arg.ModeChoice.auto,
    baseline_python: arg.BaselinePython = None,
    python: arg.Python = None,
    time_limit: arg.TimeLimit = None,
    always_measure: arg.AlwaysMeasure = False,
    strict: arg.Strict = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run every Nth case, from the Ith.")] = None,
    seed: arg.Seed = None,
    junit: arg.Junit = None,
    json: arg.Json = None,
    markdown: arg.Markdown = None,
    html: arg.Html = None,
    keep_traces: arg.KeepTraces = None,
    github: arg.Github = False,
) -> None:
    """Gate the working tree against the commit that it started from."""
    own_shard = arg.shard_of(shard)

    def run() -> "Result":
        from perfgate.gate import run_gate
        from perfgate.prepare.project import open_project

        with progress() as doing:
            options = Options(
                baseline=baseline,
                config=config,
                select=select or (),
                mode=mode.value,
                python=python,
                baseline_python=baseline_python,
                time_limit_us=time_limit,
                always_measure=always_measure,
                strict=strict,
                shard=own_shard,
                seed=seed,
                keep_traces=keep_traces,
                progress=doing,
            )
            with open_project(options) as project:
                return run_gate(project)

    raise Exit(deliver(run, {"json_file": json, "junit": junit, "markdown": markdown, "html": html}, github))


def update(
    reason: Annotated[str | None, Option(metavar="TEXT", help="Approve the change, and say why.")] = None,
    allow: Annotated[
        float | None, arg.percent_option("The size to approve. [default: as measured against the base]")
    ] = None,
    source: Annotated[
        list[Path] | None,
        Option("--from", metavar="RESULT.json", help="Take the timings from a result. Repeat it for shards."),
    ] = None,
    baseline: arg.Baseline = None,
    config: arg.ConfigFile = None,
    select: arg.Select = None,
    mode: arg.Mode = arg.ModeChoice.auto,
    baseline_python: arg.BaselinePython = None,
    python: arg.Python = None,
    time_limit: arg.TimeLimit = None,
    seed: arg.Seed = None,
    keep_traces: arg.KeepTraces = None,
) -> None:
    """Record into baselines/, and with --reason approve a slowdown."""
    from perfgate.commands import update as recorder
    from perfgate.prepare.project import open_project

    if not (reason or "").strip() and (allow is not None or reason is not None):
        raise BadParameter("an approval needs a reason, in words", param_hint="--reason")
    result = _merged(source) if source else None
    with progress() as doing:
        options = Options(
            baseline,
            config,
            select or (),
            mode.value,
            python,
            baseline_python,
            time_limit,
            seed=seed,
            keep_traces=keep_traces,
            progress=doing,
        )
        with open_project(options) as project:
            for line in recorder.update(project, result, reason, allow):
                say(line)


def report(
    results: ResultFiles,
    strict: arg.Strict = False,
    junit: arg.Junit = None,
    json: arg.Json = None,
    markdown: arg.Markdown = None,
    html: arg.Html = None,
    github: arg.Github = False,
) -> None:
    """Merge shards, render any report, and exit with the verdict."""
    from msgspec.structs import replace

    def run() -> "Result":
        merged = _merged(results)
        return replace(merged, strict=merged.strict or strict)

    raise Exit(deliver(run, {"json_file": json, "junit": junit, "markdown": markdown, "html": html}, github))


def comment(
    results: ResultFiles,
    key: Annotated[str, Option(help="Tells this job's comment from those of other jobs.")] = "perfgate",
) -> None:
    """Keep one pull-request comment up to date. Never fails."""
    from perfgate.github.comment import post_comment

    try:
        say(post_comment(_merged(results), key))
    except (PerfgateError, OSError) as error:
        tell(f"warning: the comment was not posted: {explain(error)}. The verdict is unchanged")


def _merged(paths: list[Path]) -> "Result":
    from perfgate.judge.overall import merge
    from perfgate.reports.json_file import read_result

    files = [file for path in paths for file in sorted(path.rglob("*.json")) or [path]]
    return merge([read_result(file) for file in files])
