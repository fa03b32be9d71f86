"""Makes a passed check of latency inconclusive if the change lies in a part of the model that no case ran."""

from collections.abc import Collection

from msgspec.structs import replace

from perfgate.normalize.findings import Unexercised, unexercised_warning
from perfgate.result import CaseResult, Check


def flag_unexercised(cases: list[CaseResult], open_benchmarks: Collection[str]) -> list[CaseResult]:
    """Flags work that no case of a benchmark ran. `open_benchmarks` have unselected cases, which may run it."""
    ran = [case for case in cases if case.samples.get("head")]
    return [_flagged(case, ran, case.benchmark in open_benchmarks) if case.unexercised else case for case in cases]


def _flagged(case: CaseResult, ran: list[CaseResult], is_open: bool) -> CaseResult:
    # A case that was not compared says nothing about a change in the work that it reached.
    comparable = [other for other in ran if (other.benchmark, other.mode) == (case.benchmark, case.mode)]
    missed = [found for found in case.unexercised if all(_misses(other, found) for other in comparable)]
    warnings = [*case.warnings, *map(unexercised_warning, missed)]
    case = replace(case, warnings=list(dict.fromkeys(warnings)))
    changed = next((found for found in missed if found.differs), None)
    if changed is None or is_open:
        return case
    return replace(case, checks=[_undecided(check, changed) for check in case.checks])


def _misses(case: CaseResult, found: Unexercised) -> bool:
    if found.nodes:
        ran = {node.name for op in case.ops for node in op.head_nodes}
        return not ran.difference(*(each.nodes for each in case.unexercised)).issuperset(found.nodes)
    return any(each.what in (found.what, *found.within) for each in case.unexercised)


def _undecided(check: Check, changed: Unexercised) -> Check:
    if (check.name, check.verdict) != ("latency", "pass"):
        return check
    doubt = f"But {changed.what}, which is where the two models differ, so the change was not measured"
    return replace(check, verdict="inconclusive", reason="undecided", message=f"{check.message}. {doubt}")
