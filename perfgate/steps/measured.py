"""Builds each case's series by running its versions now."""

from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path

from perfgate.config.case import Case
from perfgate.git.line import Commit
from perfgate.history_result import Remark, Series
from perfgate.prepare.checkouts import Checkouts
from perfgate.prepare.project import Project
from perfgate.stats.levels import Levels
from perfgate.steps.assemble import Assembler, as_creep
from perfgate.steps.survey import Survey
from perfgate.steps.versions import Stretch, Versions

# How much is on disk at a time. The more versions are at hand, the fewer samples each needs.
MOST_MODELS, MOST_MODEL_BYTES, MOST_CHECKOUTS = 64, 4 << 30, 16


def measure(
    project: Project, cases: Sequence[Case], line: Sequence[Commit], alpha: float, min_step: float, keep: Path | None
) -> list[Series]:
    checkouts = Checkouts(project)
    surveys = [Survey(Versions(checkouts, case, keep), alpha, min_step) for case in cases]
    most = MOST_MODELS if all(case.benchmark.model and not case.benchmark.build for case in cases) else MOST_CHECKOUTS
    kept_open = 0
    for commit in line:
        for survey in surveys:
            survey.versions.meet(commit)
        if commit is line[-1] or len(checkouts) - kept_open >= most or checkouts.model_bytes > MOST_MODEL_BYTES:
            project.options.progress.step(f"measuring up to commit {line.index(commit) + 1} of {len(line)}")
            for survey in surveys:
                survey.settle(is_last=commit is line[-1])
            checkouts.remove_all_but({each for survey in surveys for each in survey.in_use()})
            kept_open = len(checkouts)
    return [_series(survey, Assembler(project, survey.versions.case, line)) for survey in surveys]


def _series(survey: Survey, assembler: Assembler) -> Series:
    listed, stretches, fit = survey.versions.listed, survey.versions.stretches(), Levels(survey.versions.panels())
    broken = [Remark(each.commit, each.fault) for each in listed if each.fault]
    series = Series(name=survey.versions.case.name, broken=broken, approvals=assembler.approvals)
    if outage := survey.versions.outage():
        return Series(name=series.name, error=f"nothing runs in this job, not even what ran before: {outage}")
    if not stretches:
        return Series(
            name=series.name, broken=broken, error=f"no version in this range runs. The last: {broken[-1].text}"
        )
    series.gaps.extend(Remark(stretch[0].commit, stretch[0].gap or "") for stretch in stretches[1:])
    for stretch in stretches:
        _add_stretch(series, survey, assembler, stretch, fit)
    return series


def _add_stretch(series: Series, survey: Survey, assembler: Assembler, stretch: Stretch, fit: Levels) -> None:
    first, listed = stretch[0], survey.versions.listed
    for version in stretch:
        if level := fit.between(first.identity, version.identity):
            series.points.append(assembler.point(version.commit, first.commit, *level))
    for before, version, later in zip(stretch, stretch[1:], [*stretch[2:], None], strict=False):
        test = survey.test_of(before, version)
        if test is None or not (test.is_step(survey.min_step) or test.is_undecided(survey.min_step)):
            continue
        between = listed[listed.index(before) + 1 : listed.index(version) + 1]
        hidden = takewhile(lambda each: each.fault, reversed(between[:-1]))
        candidates = [*reversed([each.commit for each in hidden]), version.commit]
        step = assembler.step(before.commit, candidates, later.commit if later else None, test)
        (series.steps if test.is_step(survey.min_step) else series.undecided).append(step)
    if (creep := survey.creep_of(stretch, fit)) and creep.is_creep(survey.min_step):
        series.creep.append(as_creep(first.commit, stretch[-1].commit, creep))
