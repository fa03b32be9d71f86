"""The short report of `--faster`: whether each case gained enough, and where the time was saved."""

from collections.abc import Iterator

from more_itertools import map_reduce

from perfgate import units
from perfgate.reports.wording import footer, worst_first
from perfgate.result import CaseResult, Result
from perfgate.text import for_log, lines

LABELS = {"pass": "FASTER", "inconclusive": "NOT SURELY FASTER", "error": "NOT COMPARED"}
MAX_PLACES = 3
MIN_SHARE = 0.1  # Of all the time that places saved.


def render(result: Result) -> str:
    of_cases = (line for case in worst_first(result) for line in _lines(case))
    return for_log(lines("\n".join([*of_cases, *result.errors, footer(result)]))) + "\n"


def _lines(case: CaseResult) -> Iterator[str]:
    if case.error:
        yield f"{LABELS['error']}  {case.name}  {case.error}"
        return
    gain, *others = case.checks
    label = LABELS.get(case.verdict) or ("REFUSED" if gain.verdict == "pass" else "NOT FASTER")
    yield f"{label}  {case.name}  {gain.message}"
    for check in others:
        if check.verdict != "pass":
            yield f"  {check.name}: {check.message}"
        elif check.name == "outputs":
            yield f"  {check.message}"
    if case.verdict == "pass" and (saved := _savings(case)):
        yield f"  Saved in the profile: {', '.join(saved)}"


def _savings(case: CaseResult) -> list[str]:
    by_op: dict[str, float] = map_reduce(case.ops, lambda row: row.op, lambda row: -row.added_us, sum)
    total = sum(max(saved, 0) for saved in by_op.values())
    most = sorted((op for op in by_op if by_op[op] > MIN_SHARE * total), key=lambda op: -by_op[op])
    return [f"{units.time(by_op[op])} in {op}" for op in most[:MAX_PLACES]]
