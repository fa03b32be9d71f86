"""Records the head into `baselines/`, and approves a change."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from more_itertools import map_reduce
from msgspec import structs

from perfgate.baselines.revise import describe_changes, with_approval, with_recordings
from perfgate.baselines.store import Baseline, path_of, write_baseline
from perfgate.config.case import Case
from perfgate.config.selection import found_as, is_selected
from perfgate.errors import PerfgateError
from perfgate.gate import run_gate
from perfgate.kinds.recipe import recipe
from perfgate.project import Project
from perfgate.result import CaseResult, Result


def update(project: Project, source: Result | None, reason: str | None, allow: float | None) -> Iterator[str]:
    """Yields what changed. A benchmark that fails is left as it was, and the error is raised last."""
    config = project.config
    select = project.options.select
    selected = map_reduce(config.select(select), lambda case: case.benchmark_name)
    # Read first: a broken file should not cost a whole measurement.
    olds = {name: _own_baseline(project, name) for name in selected}
    in_git = {name: _recipe_in_git(project, name) for name in selected}
    compares = reason is not None and allow is None
    options = replace(project.options, compares=compares, thorough=True, always_measure=True, records=True)
    result = source or run_gate(replace(project, options=options))
    if result.errors:
        raise PerfgateError("\n".join(result.errors))
    faults = []
    for name, cases in selected.items():
        try:
            measured = _measured(project, cases, result)
            new = with_recordings(olds[name], name, project.recipe_of(name), measured)
            # Approving the whole config must not move the anchor of a benchmark that the change left alone.
            is_changed = any(case.verdict != "pass" or case.mode == "new" for case in measured)
            if reason is not None and measured and (is_changed or select or allow is not None):
                whole = all(is_selected(case, select) for case in config.cases_of(name))
                new = with_approval(new, reason, allow, measured, whole=whole)
            new = structs.replace(new, recipe_in_git=in_git[name], config=config.path)
            if new != olds[name] and (new.machines or new.approval):
                write_baseline(project.tree.root, path_of(config, name), new, project.scratch)
                yield path_of(config, name)
                yield from (f"  {line}" for line in describe_changes(olds[name], new))
                is_newly_approved = reason and new.approval and new.approval.reason == reason
                if is_newly_approved and any(case.benchmark.budgets.outputs for case in cases):
                    yield "  accepts any change in its outputs, new NaNs included"
            else:
                yield f"{path_of(config, name)}: nothing new to record"
        except PerfgateError as error:
            faults.append(f"{name} was not recorded: {error}")
    known = {path_of(config, name) for name in config.benchmarks}
    for path in sorted((project.tree.root / config.baselines).glob("*.json")):
        if (relative := f"{config.baselines}/{path.name}") not in known:
            yield f"{relative} belongs to no benchmark in {config.path}, and was left alone"
    if faults:
        raise PerfgateError("\n".join(faults))


def _own_baseline(project: Project, name: str) -> Baseline | None:
    config = project.config
    baseline = project.baseline_of(name)
    if baseline and (owner := project.other_owner(name, baseline)):
        problem = f"{path_of(config, name)} belongs to the benchmark '{name}' of {owner}, so nothing was recorded"
        fix = f"Give {config.path} a folder of its own, as in `baselines: baselines/other`"
        raise PerfgateError(f"{problem}. {fix}")
    return baseline


def _recipe_in_git(project: Project, name: str) -> str | None:
    """Hashes the part of a recipe that git holds, if that is not all of it. Errors are left for the measurement."""
    with suppress(PerfgateError, OSError):
        in_git = recipe(project.config.benchmarks[name], project.tree, project.baseline_folders, in_git_only=True)
        return None if in_git == project.recipe_of(name) else in_git
    return None


def _measured(project: Project, cases: Sequence[Case], result: Result) -> list[CaseResult]:
    """Picks the results of one benchmark's selected cases, and raises unless all of them can be recorded."""
    select = project.options.select
    by_name = {case.name: case for case in result.cases}
    suites = {suite.name for suite in result.suites}
    plain = [case for case in cases if case.name not in suites and (case.name in by_name or is_selected(case, select))]
    if missing := [case.name for case in plain if case.name not in by_name]:
        raise PerfgateError(f"the result has no case {missing[0]}. Use -k to select only the cases that it has")
    declared = {case.name: case for case in cases}
    measured = [by_name[case.name] for case in plain]
    for case in result.cases:  # A saved result may hold discovered cases that `-k` does not select.
        if case.suite in declared and is_selected(found_as(declared[case.suite], case.name), select):
            measured.append(case)
    measured += [case for case in result.cases if case.variant_of in declared]
    own_recipe = project.recipe_of(cases[0].benchmark_name)
    for case in measured:
        if case.error:
            raise PerfgateError(case.error)
        if case.recipe != own_recipe:
            problem = "the result was measured on a different model, sources or settings than this checkout has"
            raise PerfgateError(f"{problem}. Check out what was measured; without `sources`, any changed file counts")
    return measured
