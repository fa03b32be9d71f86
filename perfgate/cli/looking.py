"""The commands for finding out why: show, compare and bisect."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from perfgate.cli import arguments as arg
from perfgate.cli.output import STDOUT, deliver, progress, say, tell, terminal, write_reports
from perfgate.options import Options

if TYPE_CHECKING:
    from perfgate.result import Result


def show(
    paths: Annotated[list[str], Argument(metavar="PATH...", help="Traces, folders or globs, or a model to profile.")],
    by: Annotated[arg.GroupingChoice, Option(help="What a row is.")] = arg.GroupingChoice.shape,
    warmup: arg.Warmup = None,
    part: arg.Part = None,
    top: Annotated[int, Option(min=0, metavar="N", help="Rows to print; 0 is all.")] = 40,
    dim: arg.Dims = None,
    threads: arg.Threads = 1,
    provider: arg.Providers = None,
    python: arg.Python = None,
    seed: arg.Seed = None,
    json: arg.Json = None,
    html: arg.Html = None,
    keep_traces: arg.KeepTraces = None,
) -> None:
    """Print the per-op table of traces, or of a model."""
    from perfgate.commands.show import summarize_paths
    from perfgate.reports import profile_table

    options = Options(python=python, seed=seed, keep_traces=keep_traces)
    summary = summarize_paths(paths, by.value, warmup, part, arg.model_settings(dim, threads, provider), options)
    for warning in summary.warnings:
        tell(f"warning: {warning}")
    write_reports(summary, {"json_file": json, "html": html})
    if STDOUT not in (json, html):
        print(profile_table.render(summary, terminal(), top), end="")


def compare(
    base: Annotated[str, Argument(metavar="BASE", help="A model, or a trace, folder or glob.")],
    head: Annotated[str, Argument(metavar="HEAD", help="Another of the same kind.")],
    budget: Annotated[str | None, Option(metavar="PERCENT", help="[default: 5% for models, 10% for traces]")] = None,
    noise: Annotated[
        str | None, Option(metavar="PERCENT", help="For traces: how much two jobs differ. [default: 15%]")
    ] = None,
    warmup: arg.Warmup = None,
    part: arg.Part = None,
    dim: arg.Dims = None,
    threads: arg.Threads = 1,
    provider: arg.Providers = None,
    baseline_python: arg.BaselinePython = None,
    python: arg.Python = None,
    time_limit: arg.TimeLimit = None,
    always_measure: arg.AlwaysMeasure = False,
    strict: arg.Strict = False,
    seed: arg.Seed = None,
    junit: arg.Junit = None,
    json: arg.Json = None,
    markdown: arg.Markdown = None,
    html: arg.Html = None,
    keep_traces: arg.KeepTraces = None,
) -> None:
    """Compare two models in pairs, or two sets of traces. Needs no git or config."""
    settings = arg.model_settings(dim, threads, provider)
    settings |= {"budgets": {"latency": {"max_regression": budget}}, "noise": noise, "part": part}

    def run() -> "Result":
        from perfgate.commands.compare import compare_files

        with progress() as doing:
            options = Options(
                python=python,
                baseline_python=baseline_python,
                time_limit_us=time_limit,
                always_measure=always_measure,
                strict=strict,
                seed=seed,
                keep_traces=keep_traces,
                progress=doing,
                thorough=True,
            )
            return compare_files(base, head, settings, options, warmup)

    reports = {"json_file": json, "junit": junit, "markdown": markdown, "html": html}
    raise Exit(deliver(run, reports, github=False, explain_all=True))


def bisect(
    good: Annotated[str, Argument(metavar="GOOD", help="A commit that was fast.")],
    bad: Annotated[str, Argument(metavar="BAD", help="A later one that is over budget.")],
    config: arg.ConfigFile = None,
    select: arg.Select = None,
    python: arg.Python = None,
    time_limit: arg.TimeLimit = None,
    seed: arg.Seed = None,
) -> None:
    """Find the first commit that is over budget. Exits with 0 only if it names one."""
    from perfgate.commands import bisect as search
    from perfgate.prepare.project import open_project
    from perfgate.reports.terminal import as_text, case_parts
    from perfgate.result import Result

    with progress() as doing:
        options = Options(
            config=config, select=select or (), python=python, time_limit_us=time_limit, seed=seed, progress=doing
        )
        with open_project(options) as project:
            found = search.bisect(project, good, bad, say)
    for case in found.results:
        parts = case_parts(Result(verdict=case.verdict, cases=[case]), case, bool(found.candidates), set())
        print(as_text(["", *parts], terminal()), end="")
    if len(found.candidates) == 1:
        say(f"{found.candidates[0]} is the first bad commit")
        return
    if found.candidates:
        say(
            "\n".join(["Some commits could not be judged.", "The first bad commit could be any of:", *found.candidates])
        )
    else:
        say(f"No budget fails between {good} and {bad}, so there is nothing to find.")
    raise Exit(1)
