"""What a result says about the run as a whole."""

import hashlib
from collections.abc import Iterator

from perfgate.baselines.store import path_of
from perfgate.config.case import Case
from perfgate.config.loosened import loosened
from perfgate.config.selection import is_selected
from perfgate.git.ci import is_in_ci
from perfgate.lineup.version import Version
from perfgate.project import Project
from perfgate.result import Result, Shard
from perfgate.system.machine import now, this_host
from perfgate.version import __version__


def heading(project: Project, selected: list[Case]) -> Result:
    config, options = project.config, project.options
    names = {case.name for case in selected if is_selected(case, options.select)}
    plan = [(case.name, [(rule.name, rule.value) for rule in case.rules]) for case in selected]
    partly = list(options.select) if len(names) < len(selected) else []
    return Result(
        verdict="error",
        head_commit=project.repository.head,
        machine=this_host(),
        config=config.path or None,
        false_alarm_rate=config.false_alarm_rate,
        strict=options.strict,
        faster=options.faster,
        shard=Shard(*options.shard) if options.shard else None,
        plan=hashlib.sha256(repr([*plan, *partly]).encode()).hexdigest()[:16],
        open_budgets=sorted({rule.line for case in config.cases if case.name not in names for rule in case.rules}),
        open_benchmarks=sorted({case.benchmark_name for case in config.cases if case.name not in names}),
        warnings=config.warnings,
        version=__version__,
        date=now(),
        has_uncommitted_changes=not project.is_clean,
        baselines=config.baselines,
    )


def about_the_base(base: Version | None, head: str | None) -> Iterator[str]:
    if base is None:
        yield "There is no earlier commit, so nothing was compared."
        return
    if base.config_fault:
        yield f"The base's config does not parse, so the head's was used for both: {base.config_fault}"
    elif base.config is None and base.project.config.path:
        yield "The base has no config, so the head's was used for both."
    if base.commit == head and (is_in_ci() or base.project.is_clean):
        yield "The base is the head's own commit, so only uncommitted changes were compared. Try --baseline HEAD^."


def loosened_since(base: Version) -> Iterator[str]:
    project = base.project
    yield from loosened(project.config, base.config) if base.config and not project.options.faster else ()
    for name in project.config.benchmarks:
        drifts = any(rule.limit == "max_drift" for case in project.config.cases_of(name) for rule in case.rules)
        if drifts and not project.tree.find(path_of(project.config, name)) and base.baseline(name):
            yield f"{name}: baseline removed, so max_drift loses its anchor"
