"""Builds each case's series by running its versions now."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from pathlib import Path

from msgspec.structs import replace

from perfgate.config.case import Case
from perfgate.git.line import Commit
from perfgate.histories.assemble import Assembler, Link, Span
from perfgate.histories.kept import Measurement
from perfgate.histories.runner import VersionRunner
from perfgate.histories.survey import Survey
from perfgate.histories.versions import Chain, Versions
from perfgate.history_result import Remark, Series
from perfgate.kinds import kind_of
from perfgate.lineup.checkouts import Checkouts
from perfgate.stats.levels import Levels

# How much is on disk at a time. The more versions are at hand, the fewer samples each needs.
MAX_MODELS, MAX_MODEL_BYTES, MAX_CHECKOUTS = 64, 4 << 30, 16


def measure(
    checkouts: Checkouts,
    cases: Sequence[Case],
    line: Sequence[Commit],
    alpha: float,
    min_step: float,
    keep: Path | None,
) -> list[Series]:
    project = checkouts.project
    runners: list[VersionRunner] = []
    for case in reversed(cases):
        runners.insert(0, VersionRunner(checkouts, case, runners))
    surveys = [Survey(Versions(checkouts, runner.case, keep), runner, alpha, min_step) for runner in runners]
    are_files = all(kind_of(case.benchmark).inputs(case.benchmark).committed_artifact for case in cases)
    most = MAX_MODELS if are_files else MAX_CHECKOUTS
    kept_open = 0
    for commit in line:
        for survey in surveys:
            survey.versions.meet(commit)
        if commit is line[-1] or len(checkouts) - kept_open >= most or checkouts.model_bytes > MAX_MODEL_BYTES:
            project.options.progress.step(f"measuring up to commit {line.index(commit) + 1} of {len(line)}")
            for survey in surveys:
                survey.settle()
            checkouts.remove_all_but({each for survey in surveys for each in survey.in_use()})
            kept_open = len(checkouts)
    return [_series(survey, Assembler(project, survey.versions.case, line, min_step)) for survey in surveys]


def _series(survey: Survey, assembler: Assembler) -> Series:
    versions, name = survey.versions, assembler.case.name
    broken = [Remark(each.commit, each.fault) for each in versions.listed if each.fault and not each.is_absent]
    if outage := versions.outage():
        return Series(name=name, error=f"nothing runs in this job, not even what ran before: {outage}")
    if not (chains := versions.chains()):
        last = broken[-1].text if broken else versions.listed[-1].fault
        return Series(name=name, broken=broken, error=f"no version in this range runs. The last: {last}")
    fit = Levels(versions.panels())
    identity = {version.commit: version.identity for version in versions.listed}

    def total(spans: Sequence[Span], tail: float) -> tuple[float, float] | None:
        return fit.total([(identity[older], identity[newer]) for older, newer in spans], tail)

    for chain in chains:
        if chain is not chains[0] and chain[0].gap:
            assembler.gaps.append(Remark(chain[0].commit, chain[0].gap))
        commits = [version.commit for version in chain]
        assembler.add_chain(commits, list(_links(survey, chain)), total, survey.alpha / len(chains))
    return replace(assembler.series(), broken=broken, notes=[*_absences(versions.listed), *_borrowing(versions)])


def _borrowing(versions: Versions) -> Iterator[str]:
    if lent_to := [number for number, each in enumerate(versions.listed) if versions.ran_todays_file(each)]:
        later = versions.listed[lent_to[-1] + 1 :]
        when = f"Before {later[0].commit[:7]}" if later else "In these commits"
        yield (
            f"{when}, the benchmark's file did not exist, so today's was run against the old code. "
            "A change inside an earlier benchmark does not show."
        )


def _absences(listed: Sequence[Measurement]) -> Iterator[str]:
    for before, version in pairwise(listed):
        if before.is_absent != version.is_absent:
            yield f"The case {'is gone' if version.is_absent else 'appears'} at {version.commit[:7]}."


def _links(survey: Survey, chain: Chain) -> Iterator[Link]:
    listed = survey.versions.listed
    for before, version in pairwise(chain):
        # A step may lie in any of the broken commits right before the version.
        hidden = takewhile(lambda each: each.fault, reversed(listed[: listed.index(version)]))
        candidates = [each.commit for each in (version, *hidden)][::-1]
        yield Link(before.commit, version.commit, survey.test_of(before, version), candidates)
