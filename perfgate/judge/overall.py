"""The verdict of a whole run, from one job or from all of its shards."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby

from more_itertools import flatten, interleave_longest, unique_everseen
from msgspec.structs import replace

from perfgate.normalize.findings import Unexercised, unexercised_warning
from perfgate.result import CaseResult, Check, Result, Suite, worst


def finish(result: Result) -> Result:
    """Sets the overall verdict, flagging unmatched budgets and unexercised work unless this is only one shard."""
    cases, errors = result.cases, result.errors
    if result.shard is None or result.shard.total == 1:
        cases = [_flag_unexercised(case, result) for case in _flag_unmatched_budgets(result)]
        cases = [replace(case, verdict=worst([case.verdict, *(c.verdict for c in case.checks)])) for case in cases]
        errors = errors or list(_suites_that_never_ran(result))
    if result.faster:
        errors = errors or [f"{name} was removed, so it is not faster" for s in result.suites for name in s.removed]
    verdict = "error" if errors else worst(case.verdict for case in cases)
    return replace(result, cases=cases, errors=errors, verdict=verdict)


def _suites_that_never_ran(result: Result) -> Iterator[str]:
    ran = {case.suite for case in result.cases}
    for suite in (each for each in result.suites if each.name not in ran and each.skipped):
        name, reason = next(iter(suite.skipped.items()))
        yield f"{suite.name}: every benchmark was skipped, so nothing was compared. For {name}: {reason}"


def _flag_unmatched_budgets(result: Result) -> list[CaseResult]:
    matched = {(check.line, check.name) for case in result.cases for check in case.checks if not check.unmatched}

    def flagged(check: Check) -> Check:
        if (check.line, check.name) in matched or check.line in result.open_budgets:
            return check
        problem = f"{result.config}:{check.line}: this budget matches no operator in any case"
        advice = "`perfgate show` lists those that run. Correct or remove the budget"
        return replace(check, verdict="error", message=f"{problem}. {advice}")

    return [replace(case, checks=list(map(flagged, case.checks))) for case in result.cases]


def _flag_unexercised(case: CaseResult, result: Result) -> CaseResult:
    """Warns of work that no case of a benchmark ran. If the change lies there, a passed latency is inconclusive."""
    if not case.unexercised:
        return case
    ran = (other for other in result.cases if other.samples.get("head"))
    # A case that was not compared says nothing about a change in the work that it reached.
    comparable = [other for other in ran if (other.benchmark, other.mode) == (case.benchmark, case.mode)]
    missed = [found for found in case.unexercised if all(_misses(other, found) for other in comparable)]
    warnings = [*case.warnings, *map(unexercised_warning, missed)]
    case = replace(case, warnings=list(dict.fromkeys(warnings)))
    changed = next((found for found in missed if found.differs), None)
    if changed is None or case.benchmark in result.open_benchmarks:  # A case that was not selected may run it.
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


def merge(results: Sequence[Result]) -> Result:
    if len(results) == 1 and results[0].shard is None:
        return results[0]
    ordered = sorted(results, key=lambda result: result.shard.number if result.shard else 0)
    # Cases were dealt out in turn, so this restores the config's order.
    dealt = flatten(interleave_longest(*map(_with_variants, ordered)))
    errors = [*_mismatches(ordered), *(error for result in ordered for error in result.errors)]
    merged = replace(
        ordered[0],
        cases=list(unique_everseen(dealt, lambda case: case.name)),
        suites=_merged_suites(ordered),
        loosened=list(dict.fromkeys(each for result in ordered for each in result.loosened)),
        errors=list(dict.fromkeys(errors)),
        warnings=list(dict.fromkeys(warning for result in ordered for warning in result.warnings)),
        machine="; ".join(dict.fromkeys(result.machine for result in ordered)),
        strict=any(result.strict for result in ordered),
        seconds=max(result.seconds for result in ordered),
    )
    return replace(finish(merged if errors else replace(merged, shard=None)), shard=None)


def _merged_suites(results: Sequence[Result]) -> list[Suite]:
    """Each shard lists the whole of a suite, but knows only of its own cases whether they are skipped."""
    merged: dict[str, Suite] = {}
    for suite in (each for result in results for each in result.suites):
        merged[suite.name] = replace(suite, skipped=merged.get(suite.name, suite).skipped | suite.skipped)
    return list(merged.values())


def _with_variants(result: Result) -> list[list[CaseResult]]:
    """Groups each declared case with its branch variants, as cases are assigned to shards."""
    return [list(turn) for _, turn in groupby(result.cases, lambda case: case.variant_of or case.name)]


def _mismatches(results: Sequence[Result]) -> Iterator[str]:
    totals = {result.shard.total if result.shard else None for result in results}
    if None in totals or len(totals) > 1:
        yield "these results are not shards of one run. Give one result, or all those of one `--shard I/N` matrix"
        return
    numbers = Counter(result.shard.number for result in results if result.shard)
    total = totals.pop() or 0
    for number in range(1, total + 1):
        if numbers[number] != 1:
            fault = f"given {numbers[number]} times. Give it once" if numbers[number] else "missing. Run its job again"
            yield f"shard {number}/{total} is {fault}"
    whole = [result for result in results if not result.errors]
    listings = Counter(name for name, _ in {(each.name, each.listing) for result in whole for each in result.suites})
    for name in (each for each, count in listings.items() if count > 1):
        yield f"the shards found different cases in {name}, so some may not have run. Give every job the same packages"
    for what, values in (
        ("head commits", {result.head_commit for result in whole}),
        ("base commits", {result.base_commit for result in whole}),
        ("configs or selections", {result.plan for result in whole}),
    ):
        if len(values) > 1:
            listed = ", ".join(sorted((value or "none")[:7] for value in values))
            yield f"the shards are from different {what} ({listed}). Run all of them again"
