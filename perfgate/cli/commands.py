"""The commands. Each declares its arguments, calls what does the work, and prints the outcome."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Exit, Option

from perfgate.cli import arguments as arg
from perfgate.cli import output
from perfgate.cli.output import deliver, print_err, print_out, reporting_failure, terminal, write_reports
from perfgate.cli.progress import opened, showing_progress
from perfgate.errors import PerfgateError, explain
from perfgate.options import RunOptions

if TYPE_CHECKING:
    from perfgate.result import Result

RowKind = Literal["op", "shape", "node", "provider", "module", "line"]


def check(
    options: Annotated[RunOptions, arg.run_options(*arg.RUN_OPTIONS)],
    reports: arg.ResultReports,
    github: arg.Github = False,
) -> None:
    """Gate the working tree against the commit that it started from."""
    from perfgate.gate import run_gate

    # The result carries the config's warnings.
    with reporting_failure(reports, github) as partial, opened(options, warns=False) as project:
        result = run_gate(project, (lambda _: None) if options.faster else output.print_verdict, partial.append)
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
    results: arg.ResultFiles,
    options: Annotated[RunOptions, arg.run_options("strict")],
    reports: arg.ResultReports,
    github: arg.Github = False,
) -> None:
    """Merge shards, render any report, and exit with the verdict."""
    from msgspec import structs

    with reporting_failure(reports, github):
        merged = _merged(results)
    raise Exit(deliver(structs.replace(merged, strict=merged.strict or options.strict), reports, github))


def comment(
    results: arg.ResultFiles,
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


def show(
    paths: Annotated[
        list[str],
        Argument(metavar="PATH...", help="Traces, folders or globs, or a model or FILE.py:FUNCTION to profile."),
    ],
    *,
    by: Annotated[RowKind, Option(help="What a row is.")] = "shape",
    warmup: arg.Warmup = None,
    part: arg.Part = None,
    top: Annotated[int, Option(min=0, metavar="N", help="Rows to print; 0 is all.")] = 40,
    settings: arg.ModelSettings,
    options: Annotated[RunOptions, arg.run_options("python", "seed", "keep_traces")],
    reports: arg.TraceReports,
) -> None:
    """Print the per-op table of traces, or of a model."""
    from perfgate.commands.show import summarize_paths
    from perfgate.reports import profile_table

    summary = summarize_paths(paths, by, warmup, part, settings, options)
    for warning in summary.warnings:
        print_err(f"warning: {warning}")
    write_reports(summary, reports)
    if output.STDOUT not in reports.values():
        output.write_to(sys.stdout, profile_table.render(summary, terminal(), top))


def compare(
    base: Annotated[str, Argument(metavar="BASE", help="A model, FILE.py:FUNCTION, or a trace, folder or glob.")],
    head: Annotated[str, Argument(metavar="HEAD", help="Another of the same kind.")],
    *,
    budget: Annotated[str | None, Option(metavar="PERCENT", help="[default: 5% for models, 10% for traces]")] = None,
    noise: Annotated[
        str | None, Option(metavar="PERCENT", help="For traces: how much two jobs differ. [default: 15%]")
    ] = None,
    separate_jobs: Annotated[
        bool, Option("--separate-jobs", help="For traces: each file is from a job of its own.")
    ] = False,
    warmup: arg.Warmup = None,
    part: arg.Part = None,
    settings: arg.ModelSettings,
    options: Annotated[
        RunOptions, arg.run_options("baseline_python", "always_measure", "strict", "keep_traces", *arg.MEASURING)
    ],
    reports: arg.ResultReports,
) -> None:
    """Compare two models in pairs, or two sets of traces. Needs no git or config."""
    budgets = {"latency": {"max_regression": budget}}
    settings |= {"budgets": budgets, "noise": noise, "part": part, "separate_jobs": separate_jobs}
    with reporting_failure(reports), showing_progress(replace(options, thorough=True)) as shown:
        from perfgate.commands.compare import compare_files

        result = compare_files(base, head, settings, shown, warmup)
    raise Exit(deliver(result, reports))


def bisect(
    good: Annotated[str, Argument(metavar="GOOD", help="A commit that was fast.")],
    bad: Annotated[str, Argument(metavar="BAD", help="A later one that is over budget.")],
    options: Annotated[RunOptions, arg.run_options("config", "select", *arg.MEASURING)],
) -> None:
    """Find the first commit that is over budget. Exits with 0 only if it names one."""
    from perfgate.commands import bisect as search
    from perfgate.reports.terminal import as_text, case_parts
    from perfgate.result import Result

    with opened(options) as project:
        found = search.bisect(project, good, bad, print_out)
    for case in found.results:
        parts = case_parts(Result(verdict=case.verdict, cases=[case]), case, bool(found.candidates), set())
        output.write_to(sys.stdout, as_text(["", *parts], terminal()))
    if len(found.candidates) == 1:
        print_out(f"{found.candidates[0]} is the first bad commit")
        return
    if found.candidates:
        print_out("Some commits could not be judged.\nThe first bad commit could be any of:")
        print_out("\n".join(found.candidates))
    else:
        print_out(f"No budget fails between {good} and {bad}, so there is nothing to find.")
    raise Exit(1)


def history(
    commits: Annotated[str, Argument(metavar="RANGE", help="As in v1.0..main or main~50..main.")],
    *,
    min_step: Annotated[float | None, arg.percent_option("The smallest step to report. [default: 2%]")] = None,
    keep: Annotated[
        Path | None,
        Option(metavar="DIR", help="Keep the measurements here, so that the next run adds only new commits."),
    ] = None,
    saved_in: Annotated[
        Path | None,
        Option("--from", metavar="DIR", help="Measure nothing, and use the results of `check` in this folder."),
    ] = None,
    options: Annotated[RunOptions, arg.run_options("config", "select", *arg.MEASURING)],
    reports: arg.HistoryReports,
) -> None:
    """Find every slowdown and speed-up on the first-parent line of a range. Exits with 0 whatever it finds."""
    from perfgate.commands import history as finder
    from perfgate.history_result import USUAL_MIN_STEP, History
    from perfgate.reports.history_text import for_a_terminal

    try:
        with opened(options) as project:
            found = finder.history(project, commits, USUAL_MIN_STEP if min_step is None else min_step, keep, saved_in)
    except BaseException as error:
        write_reports(History(range=commits, errors=[explain(error)]), reports)
        raise
    if output.STDOUT not in reports.values():
        output.write_to(sys.stdout, for_a_terminal(found, terminal()))
    write_reports(found, reports)
    raise Exit(found.exit_status)


def demo(reports: arg.ResultReports) -> None:
    """Run the gate on a scratch repository with a real regression. Exits with 0 if it is caught."""
    from perfgate.demo import scenario
    from perfgate.gate import run_gate
    from perfgate.system.scratch import Scratch

    with reporting_failure(reports), Scratch() as scratch:
        scenario.set_up(scratch.directory)
        os.environ.pop("GITHUB_EVENT_NAME", None)  # Any pull request is of another repository.
        print_out(scenario.STORY)
        with opened(RunOptions(baseline="main", cwd=scratch.directory)) as project:
            result = run_gate(project)
    status = deliver(result, reports)
    if status != 2:
        print_out("\nThe gate caught it, and would have failed the build." if status else "\nThe gate missed it.")
    raise Exit({1: 0, 0: 1}.get(status, status))


def init(
    models: Annotated[
        list[Path] | None,
        Argument(metavar="[MODEL | FILE.py:setup]...", help="[default: all models and suites in the repository]"),
    ] = None,
    action: Annotated[
        str | None,
        Option(
            metavar="OWNER/REPO@REF",
            help="perfgate's repository, for the workflow. [default: where it was installed from]",
        ),
    ] = None,
    force: Annotated[bool, Option("--force", help="Overwrite an existing config and workflow.")] = False,
    verify: Annotated[bool, Option(help="Try the workflow's install step in a new environment.")] = True,
) -> None:
    """Write a config for the repository's models and benchmarks, and a workflow."""
    from perfgate.commands.init.write import write_starting_files

    for line in write_starting_files(models or [], action, force, verify):
        print_out(line)


def calibrate(
    *,
    trials: Annotated[int, Option(min=2, metavar="N", help="Of each kind, for each case.")] = 10,
    slowdown: Annotated[float | None, arg.percent_option("The slowdown to plant. [default: twice the budget]")] = None,
    options: Annotated[RunOptions, arg.run_options("config", "select", *arg.MEASURING)],
) -> None:
    """Measure this machine's false alarms and the smallest slowdown that it can see."""
    from perfgate.commands import calibrate as trier

    with opened(options) as project:
        found = trier.calibrate(project, trials, slowdown)
    print_out("\n\n".join(found))
