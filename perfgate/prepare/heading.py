"""What a result says about the run as a whole."""

import hashlib
import os

from perfgate.config.load import Case
from perfgate.prepare.project import Project
from perfgate.prepare.reference import Reference
from perfgate.result import Result, Shard
from perfgate.system.machine import this_host
from perfgate.version import __version__


def heading(project: Project, selected: list[Case]) -> Result:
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


def about_the_base(base: Reference | None, head: str | None) -> list[str]:
    if base is None:
        return ["There is no earlier commit, so nothing was compared."]
    if base.commit == head and os.environ.get("CI"):
        return ["The base is this very commit, so only uncommitted changes were compared. Try --baseline HEAD^."]
    if base.config_fault:
        return [f"The base's config does not parse, so the head's was used for both: {base.config_fault}"]
    return [] if base.config else ["The base has no config, so the head's was used for both."]
