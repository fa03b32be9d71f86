"""The table that says whether an earlier version lacks a case, or has it and is broken."""

from enum import Enum, auto

from perfgate.config.case import Case
from perfgate.errors import PerfgateError
from perfgate.kinds import kind_of
from perfgate.lineup.version import Version
from perfgate.run.side import AbsentError, OtherInputsError, RefusedError, RejectedInputsError


class Claim(Enum):
    """How much of a case an earlier version has, going by its config and its files."""

    CASE = auto()  # It declares the case, or its config does not parse.
    BENCHMARK = auto()  # It declares the benchmark, at other sizes.
    OTHER_BRANCH = auto()  # It declares the model, and the case sets a flag that selects a branch.
    FILES = auto()  # It does not declare the benchmark, but has the files that the head's settings name.
    BORROWED = auto()  # It was lent the head's benchmark, to run against its own code.
    NOTHING = auto()


class NotRunError(PerfgateError):
    """A side was not tried, as only stored timings are to be used, or it has nothing that can be run."""


# The faults which mean that a version lacks a case. Any other means that it is broken or unequal.
LACKS_THE_CASE: dict[Claim, tuple[type[PerfgateError], ...]] = {
    Claim.CASE: (AbsentError,),
    Claim.BENCHMARK: (AbsentError, NotRunError, OtherInputsError, RefusedError),
    Claim.OTHER_BRANCH: (AbsentError, NotRunError, OtherInputsError, RejectedInputsError),
    Claim.FILES: (AbsentError,),
    Claim.BORROWED: (AbsentError, RefusedError),
    Claim.NOTHING: (PerfgateError,),
}


def claim_of(version: Version, case: Case) -> Claim:
    if not (version.config_fault or version.name_of(case.benchmark_name)):
        return _claim_by_files(version, case)
    if case.branch:
        return Claim.OTHER_BRANCH
    return Claim.CASE if version.must_compare(case) or not kind_of(case.benchmark).can_run else Claim.BENCHMARK


def _claim_by_files(version: Version, case: Case) -> Claim:
    benchmark = version.own_case(case).benchmark
    inputs = kind_of(benchmark).inputs(benchmark)
    if inputs.committed_artifact:
        return Claim.FILES if version.tree.find(inputs.committed_artifact) else Claim.NOTHING
    named = [*benchmark.sources, *inputs.arguments, *(benchmark.build or "").split()]
    if not all(version.tree.has(path) for path in named if version.project.tree.has(path)):
        return Claim.NOTHING
    return Claim.BORROWED if version.tree.borrowed else Claim.FILES


def never_had(version: Version, case: Case, fault: PerfgateError) -> bool:
    """Whether a side's fault means that its version is from before the case existed."""
    return isinstance(fault, LACKS_THE_CASE[claim_of(version, case)])
