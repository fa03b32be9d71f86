"""The gate: the working tree against the commit that it started from."""

import hashlib
import os
import time

from msgspec.structs import replace

from perfgate.config.load import Case
from perfgate.config.loosened import loosened
from perfgate.errors import PerfgateError, explain
from perfgate.git.base import default_ref, find_base
from perfgate.judge.case import alpha_of_each
from perfgate.judge.overall import finish
from perfgate.pipeline.case import Gatekeeper, failed
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.result import Result, Shard
from perfgate.system.machine import this_host
from perfgate.version import __version__


def run_gate(project: Project) -> Result:
    started, config, options = time.monotonic(), project.config, project.options
    selected = config.select(options.select)
    number, total = options.shard or (1, 1)
    cases = selected[number - 1 :: total]
    result = _heading(project, selected)
    try:
        ref = options.baseline or default_ref(project.repository)
        commit = find_base(project.repository, ref) if options.compares else None
        base = Reference(project, commit) if commit else None
    except (PerfgateError, OSError) as error:
        not_run = [failed(case, "not run, as the base was not found") for case in cases]
        return replace(result, baseline=options.baseline, errors=[explain(error)], cases=not_run)

    keeper = Gatekeeper(project, base, alpha_of_each(selected, config.false_alarm_rate))
    return finish(
        replace(
            result,
            cases=[keeper.check(case) for case in cases],
            baseline=ref,
            base_commit=commit,
            loosened=list(loosened(config, base.config)) if base and base.config else [],
            warnings=_about_the_base(base, result.head_commit) if options.compares else [],
            seconds=time.monotonic() - started,
        )
    )


def _heading(project: Project, selected: list[Case]) -> Result:
    config, options, names = project.config, project.options, {case.name for case in selected}
    plan = [(case.name, [(rule.name, rule.value) for rule in case.rules]) for case in selected]
    return Result(
        verdict="error",
        head_commit=project.repository.commit("HEAD"),
        machine=this_host(),
        config=config.path,
        false_alarm_rate=config.false_alarm_rate,
        strict=options.strict,
        shard=Shard(*options.shard) if options.shard else None,
        plan=hashlib.sha256(repr(plan).encode()).hexdigest()[:16],
        open_budgets=sorted({rule.line for case in config.cases if case.name not in names for rule in case.rules}),
        version=__version__,
    )


def _about_the_base(base: Reference | None, head: str | None) -> list[str]:
    if base is None:
        return ["There is no earlier commit, so nothing was compared."]
    if base.commit == head and os.environ.get("CI"):
        return ["The base is this very commit, so only uncommitted changes were compared. Try --baseline HEAD^."]
    if base.config_fault:
        return [f"The base's config does not parse, so the head's was used for both: {base.config_fault}"]
    return [] if base.config else ["The base has no config, so the head's was used for both."]
