"""The commands for finding out why: show, compare, bisect and history."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from perfgate.cli import arguments as arg
from perfgate.cli import output
from perfgate.cli.output import STDOUT, print_err, print_out, terminal, write_reports, write_to
from perfgate.cli.progress import opened, showing_progress
from perfgate.errors import explain
from perfgate.options import RunOptions

RowKind = Literal["op", "shape", "node", "provider", "module", "line"]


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
    if STDOUT not in reports.values():
        write_to(sys.stdout, profile_table.render(summary, terminal(), top))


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
    with output.reporting_failure(reports), showing_progress(replace(options, thorough=True)) as shown:
        from perfgate.commands.compare import compare_files

        result = compare_files(base, head, settings, shown, warmup)
    raise Exit(output.deliver(result, reports))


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
        write_to(sys.stdout, as_text(["", *parts], terminal()))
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
    if STDOUT not in reports.values():
        write_to(sys.stdout, for_a_terminal(found, terminal()))
    write_reports(found, reports)
    raise Exit(found.exit_status)
