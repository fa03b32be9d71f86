"""The commands for getting started: demo, init and calibrate."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from perfgate.cli import arguments as arg
from perfgate.cli.output import deliver, print_out, reporting_failure
from perfgate.cli.progress import opened
from perfgate.options import RunOptions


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
