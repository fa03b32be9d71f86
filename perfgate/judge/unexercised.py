"""Makes a pass inconclusive if the change lies in a part of the model that no case ran."""

from collections.abc import Collection

from msgspec.structs import replace

from perfgate.normalize.findings import Unexercised, unexercised_warning
from perfgate.result import CaseResult, Check, worst


def flag_unexercised(cases: list[CaseResult], open_benchmarks: Collection[str]) -> list[CaseResult]:
    """Flags work that no case of a benchmark ran. `open_benchmarks` have unselected cases, which may run it."""
    ran: dict[str, list[CaseResult]] = {}
    for case in cases:
        if case.samples.get("head"):
            ran.setdefault(case.benchmark, []).append(case)
    return [
        _flagged(case, ran[case.benchmark], case.benchmark in open_benchmarks) if case.unexercised else case
        for case in cases
    ]


def _flagged(case: CaseResult, siblings: list[CaseResult], is_open: bool) -> CaseResult:
    # A case that was not compared says nothing about a change in the work that it reached.
    comparable = [each for each in siblings if each.mode == case.mode]
    missed = [found for found in case.unexercised if all(_misses(each, found) for each in comparable)]
    warnings = [*case.warnings, *(unexercised_warning(each) for each in missed)]
    case = replace(case, warnings=list(dict.fromkeys(warnings)))
    changed = next((found for found in missed if found.differs), None)
    if changed is None or is_open:
        return case
    checks = [
        _undecided(check, changed) if (check.name, check.verdict) == ("latency", "pass") else check
        for check in case.checks
    ]
    return replace(case, checks=checks, verdict=worst([case.verdict, *(check.verdict for check in checks)]))


def _misses(case: CaseResult, found: Unexercised) -> bool:
    if found.nodes:
        ran = {node.name for op in case.ops for node in op.head_nodes}
        return not ran.difference(*(each.nodes for each in case.unexercised)).issuperset(found.nodes)
    return any(each.what in (found.what, *found.within) for each in case.unexercised)


def _undecided(check: Check, changed: Unexercised) -> Check:
    message = (
        f"{check.message}. But {changed.what}, which is where the two models differ, so the change was not measured"
    )
    return replace(check, verdict="inconclusive", reason="undecided", message=message)
