"""What every report says, before any markup."""

import math
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import median
from typing import get_args

from perfgate.config.places import CONFIG_PATHS
from perfgate.judge import checks
from perfgate.measures import SIZE, THROUGHPUT, Measure
from perfgate.normalize.findings import FedInput, agreement, described
from perfgate.result import CaseResult, Check, Result, Verdict
from perfgate.text import and_more, one_line, shortened
from perfgate.units import change, interval, percent, plural, rate, size, time

TALLY_WORDS = {
    "error": "in error",
    "fail": "failed",
    "pass": "passed",
    "new": "new (not compared)",
    "waived": "waived (not compared)",
}
NOT_COMPARED = {"identical": "identical", "new": "new, not compared", "waived": "waived, not compared"}
PASSES = ("unaffected", "identical", "new", "waived")  # Those that are counted apart.
CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
MIN_SIZE_CHANGE = 0.01
LONGEST_SHAPE = 120
MAX_CASES_NAMED = MAX_FINDINGS = 3


def worst_first(result: Result) -> list[CaseResult]:
    def rank(case: CaseResult) -> tuple[int, float]:
        main = leading_check(case)
        size = checks.severity(main) if main else case.latency and case.latency.change
        return -get_args(Verdict).index(case.verdict), -(size or 0.0)

    return sorted(result.cases, key=rank)


def by_cause(result: Result) -> list[list[CaseResult]]:
    """Orders the cases worst first, in groups. The failures that are blamed on one line are one group."""
    groups: dict[object, list[CaseResult]] = {}
    for position, case in enumerate(worst_first(result)):
        edits = [(edit.file, edit.line) for edit in case.cause.edits] if case.cause else []
        lines = edits or ([(case.culprit.file, case.culprit.line)] if case.culprit and case.culprit.file else [])
        groups.setdefault(tuple(lines) if lines and case.verdict == "fail" else position, []).append(case)
    return list(groups.values())


def same_cause(others: Sequence[CaseResult]) -> str:
    return f"The same cause fails {plural(len(others), 'more case')}:"


def state_of(case: CaseResult) -> str:
    """Returns a case's mode, or "waived" or "unaffected" if that is why it passed."""
    check = _usual_check(case)
    return check.reason if check and check.reason in ("waived", "unaffected") else case.mode


def _usual_check(case: CaseResult) -> Check | None:
    """Gives the latency's check, or else the first one of a discovered case, which may have only a size or a rate."""
    first = case.checks[0] if case.suite and case.checks else None
    return next((check for check in case.checks if check.name == "latency"), first)


def leading_check(case: CaseResult) -> Check | None:
    """Gives the check that a case is ranked and headlined by, unless that is its latency's."""
    main = checks.deciding(case)
    return main if main and main.name != "latency" and (main.value is not None or main.verdict != "pass") else None


def headline(case: CaseResult) -> list[str]:
    """Returns what was measured, its change and its budget, for the check that decided the verdict."""
    latency, check = case.latency, _usual_check(case)
    if (main := leading_check(case)) and main is check and main.value is not None:
        return [f"{main.name} {main.message}"]
    if main:
        parts = [one_line(main.name)]
        if main.value is not None:
            parts += [checks.interval_text(main), checks.limits_text(main)]
        return parts + ([f"latency {change(latency.change)}"] if latency and latency.change is not None else [])
    if latency is None or latency.base_us is None or latency.change is None:
        state = NOT_COMPARED.get(state_of(case), "not compared")
        speed = [f"{rate(now)} items/s"] if (now := typical(case, "head", THROUGHPUT)) else []
        return [time(latency.head_us), state, *speed] if latency else [] if case.error else [state]
    is_screened = state_of(case) == "unaffected"
    bounds = "unaffected" if is_screened else interval(latency.low or 0, latency.high or 0)
    parts = [f"{time(latency.base_us)} → {time(latency.head_us)}", f"{change(latency.change)} ({bounds})"]
    if check:
        approved = f", approved +{percent(check.allowed)}" if check.verdict != "pass" and check.allowed else ""
        parts.append(checks.budget_text(check) + approved)
    was, now = (typical(case, side, THROUGHPUT) for side in ("base", "head"))
    if case.items:
        was, now = case.items / latency.base_us * 1e6, case.items / latency.head_us * 1e6
    drop = next((each.value for each in case.checks if each.name == THROUGHPUT.name), None)
    if case.load and was and now and drop is not None:  # Their ratio is then that of the pairs, as in the check.
        was, now = math.sqrt(was * now / (1 - drop)), math.sqrt(was * now * (1 - drop))
    if was and now:
        parts.append(f"{rate(was)} → {rate(now)} items/s")
    return [*parts, "against stored timings"] if case.mode == "stored" else parts


def typical(case: CaseResult, side: str, measure: Measure) -> float | None:
    values = [value for each in case.samples.get(side, []) if (value := each.get(measure))]
    return median(values) if values else None


def beside_speed(case: CaseResult) -> list[str]:
    """Returns a line each for a changed size and for how far the outputs agree."""
    said = []
    was, now = (typical(case, side, SIZE) for side in ("base", "head"))
    if was and now and abs(now / was - 1) >= MIN_SIZE_CHANGE:
        said.append(f"Size: {size(was)} → {size(now)}, {change(now / was - 1)}.")
    if outputs := agreement(case.outputs):
        said.append(outputs)
    return said


def changes_outputs(case: CaseResult) -> bool:
    return any(each.problem or each.differs for each in case.outputs)


def notable_checks(case: CaseResult) -> list[Check]:
    """Returns the checks worth listing that the headline does not say in full, worst first."""
    in_the_headline = _usual_check(case)
    if (leading_check(case) or in_the_headline) is not in_the_headline:
        in_the_headline = None
    return [
        check
        for check in checks.worst_first(case.checks)
        if check.verdict in ("inconclusive", "error")
        or (check.verdict != "pass" and check is not in_the_headline)
        or (check.value is not None and check.value > check.budget and check.name.endswith("max_drift"))
    ]


def findings(case: CaseResult) -> tuple[list[Check], str]:
    """Returns the few notable checks that a summary has room for, and a line that names the others."""
    found = notable_checks(case)
    rest = [f"{check.name} ({check.verdict})" for check in found[MAX_FINDINGS:]]
    return found[:MAX_FINDINGS], f"And {plural(len(rest), 'more check')}: {and_more(rest)}." if rest else ""


def op_name(op: str) -> str:
    return shortened(one_line(op), 60)


def shape_text(shape: str) -> str:
    inputs, arrow, outputs = one_line(shape).rpartition("-> ")
    if not arrow:
        return shortened(outputs, LONGEST_SHAPE)
    return f"{shortened(inputs.strip(), LONGEST_SHAPE * 2 // 3)} → {shortened(outputs, LONGEST_SHAPE // 3)}".strip()


def provider_name(provider: str) -> str:
    return one_line(provider).removesuffix("ExecutionProvider")


def module_name(module: str) -> str:
    return shortened(one_line(module), 100) or "the top module"


def line_name(file: str | None, line: int | None) -> str:
    return one_line(f"{file}:{line}" if line else file or "")


def inputs_note(inputs: list[FedInput]) -> list[str]:
    """Returns a note that lists the inputs, if there are any."""
    return ["Inputs: " + "\n        ".join(map(one_line, described(inputs)))] if inputs else []


def diagnoses(case: CaseResult) -> list[str]:
    return [f"{op_name(op.op)} {shape_text(op.shape)} {op.diagnosis}" for op in case.ops if op.diagnosis][:3]


def exact_changes(case: CaseResult) -> list[str]:
    """Lists packages and settings first, since one of those may be behind many changed counts."""
    return [one_line(each.message) for each in sorted(case.exact_changes, key=lambda each: each.kind != "setting")]


def exact_summary(case: CaseResult) -> str:
    return and_more(exact_changes(case), 12, "; ")


def approval_command(result: Result, case: CaseResult) -> str | None:
    """Returns the `update` command that approves this case, if it is the only one that needs an approval."""
    failed = _approvable(result) if _failed_relative(case) else []
    return _approving(result, failed) if len(failed) == 1 else None


def approval_of_all(result: Result) -> str | None:
    """Returns one `update` command for all the cases that need an approval, if there are several."""
    failed = _approvable(result)
    return _approving(result, failed) if len(failed) > 1 else None


def _failed_relative(case: CaseResult) -> list[Check]:
    return [check for check in case.checks if check.verdict == "fail" and check.is_relative]


def _approvable(result: Result) -> list[CaseResult]:
    cases = result.cases if result.config else []
    return [case for case in cases if case.verdict in ("fail", "error") and _failed_relative(case)]


def _approving(result: Result, failed: list[CaseResult]) -> str:
    words = ["perfgate", "update", *(() if result.config in CONFIG_PATHS else ("--config", result.config or ""))]
    names = [case.name for case in failed]
    if len(failed) > MAX_CASES_NAMED:
        failed_names = set(names)
        names = [_pattern(result, case, failed_names) for case in failed]
    words += [word for name in dict.fromkeys(names) for word in ("-k", name)]
    over = [check for case in failed for check in _failed_relative(case)]
    if [check.name for check in over] == ["latency"]:
        # Never 0%, which would waive the comparison.
        words += ["--allow", f"{max(1, math.ceil(round((over[0].size_to_approve or 0) * 100, 6)))}%"]
    return one_line(shlex.join(words)) + ' --reason "..."'


def _pattern(result: Result, case: CaseResult, failed: set[str]) -> str:
    """Gives a `-k` pattern for a case and as many other failures as possible, which selects nothing else."""
    if case.benchmark in result.open_benchmarks:
        return case.name
    names = [other.name for other in result.cases if other.benchmark == case.benchmark and other.name not in failed]
    if not names:
        return case.benchmark
    starts = (case.name[: mark.end()] for mark in re.finditer(r"[\W_]", case.name))
    start = next((start for start in starts if not any(name.startswith(start) for name in names)), case.name)
    return f"{start}*" if sum(name.startswith(start) for name in failed) > 1 else case.name


def absolute_advice(result: Result, case: CaseResult) -> str | None:
    broken = [check for check in case.checks if check.verdict == "fail" and not check.is_relative]
    if not broken:
        return None
    loosen = "lower" if checks.higher_is_better(broken[0]) else "raise"
    return f"An approval never waives an absolute limit. To {loosen} it, edit {result.config}:{broken[0].line}"


def tally(cases: Iterable[CaseResult]) -> str:
    states = Counter[str](
        state_of(case) if case.verdict == "pass" and state_of(case) in PASSES else case.verdict for case in cases
    )
    order = ("error", "fail", "inconclusive", "accepted", "pass", *PASSES)
    return ", ".join(f"{states[s]} {TALLY_WORDS.get(s, s)}" for s in order if states[s]) or "no cases"


def footer(result: Result) -> str:
    parts = [tally(result.cases)]
    if result.base_commit:
        parts.append(f"against {one_line(result.baseline or '')} ({result.base_commit[:7]})")
    if result.base_commit and result.has_uncommitted_changes:
        parts.append("with uncommitted edits")
    if result.config and result.config not in CONFIG_PATHS:
        parts.append(one_line(result.config))
    if result.shard:
        parts.append(f"shard {result.shard.number}/{result.shard.total}")
    if pairs := sum(case.pairs for case in result.cases):
        parts.append(plural(pairs, "pair"))
    return " · ".join([*parts, f"{result.seconds:.1f} s" if result.seconds < 10 else f"{result.seconds:.0f} s"])


def all_warnings(result: Result) -> list[str]:
    """Lists the run's and the cases' warnings, giving one that many cases share only once."""
    names: dict[str, list[str]] = {}
    for case in result.cases:
        for warning in case.warnings:
            names.setdefault(warning, []).append(case.name)
    return result.warnings + [f"{and_more(cases)}: {warning}" for warning, cases in names.items()]
