"""Judges one case: every rule against the evidence so far, and then the explanation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields
from typing import Any

from msgspec.structs import replace

from perfgate.config.case import Case
from perfgate.config.rules import MeasureRule, OpRule, OutputsRule, Rule
from perfgate.errors import first_line
from perfgate.judge.backstops import STATED_SHARE, is_raised, risk_of, with_backstops
from perfgate.judge.decision import Judged, not_compared, unmeasured
from perfgate.judge.evidence import Evidence, Series, ratio, threads_of
from perfgate.judge.explain.account import Account
from perfgate.judge.explain.exact import exact_changes
from perfgate.judge.measure_checks import centred, judge_measure, judge_screen, reading_of
from perfgate.judge.op_checks import judge_ops
from perfgate.judge.outputs import judge_outputs
from perfgate.judge.remarks import notes_about, warnings_about
from perfgate.measures import LATENCY
from perfgate.normalize.recording import measures_of
from perfgate.result import CaseResult, Latency, Mode, Sweep, worst
from perfgate.stats.intervals import MIN_PAIRS, MISS_RATE, Risk

CLEAR = 0.05  # A check that a bound with this error rate puts over its budget is never left inconclusive.


@dataclass(frozen=True)
class Criteria:
    """The rules, error rate and approval that a case is judged by."""

    case: Case
    risk: Risk  # Of each check.
    allowed: Mapping[str, float] = field(default_factory=dict)  # Approved sizes, by check.
    reason: str | None = None  # The approval's.
    waived: frozenset[str] = frozenset()  # The checks that the approval lets go without a comparison.
    covers_the_case: bool = False  # Whether the approval was written for this case, and not only for others.
    is_screened: bool = False  # Whether a short screen may pass it, as the case ran no changed code.

    def with_backstops(self) -> "Criteria":
        risk = Risk(self.risk.alpha * STATED_SHARE)
        return replace_fields(self, case=with_backstops(self.case), risk=risk)


def chances_to_err(rules: Iterable[Rule]) -> int:
    """Counts the rules that can fail by chance, which exact ones cannot."""
    return len([rule for rule in rules if not rule.is_exact])


def alpha_of_each(cases: Sequence[Case], false_alarm_rate: float) -> float:
    return false_alarm_rate / chances_to_err(rule for case in cases for rule in case.rules)


def judge(criteria: Criteria, evidence: Evidence) -> list[Judged]:
    rules = criteria.case.rules
    is_a_screen = criteria.is_screened and 0 < len(evidence.head.samples) < MIN_PAIRS
    outcomes: list[Judged] = []
    for rule in rules:
        has_failed = any(outcome.check.verdict == "fail" for outcome in outcomes)
        if rule.is_backstop and (has_failed or not is_raised(rule, evidence)):
            outcomes.append(unmeasured(rule, "pass", "", "within_budget"))
        elif is_a_screen:
            outcomes.append(judge_screen(rule, evidence))
        else:
            outcomes.append(_require_reason(rule, _judge_rule(rule, criteria, evidence), criteria))
    if not criteria.risk.is_last_look or any(outcome.check.verdict == "fail" for outcome in outcomes):
        return outcomes
    are_clear = leans_over(criteria, evidence, outcomes, CLEAR)
    return [
        _out_of_time(outcome) if is_clear and rule.limit != "max_drift" else outcome
        for rule, outcome, is_clear in zip(rules, outcomes, are_clear, strict=True)
    ]


def leans_over(criteria: Criteria, evidence: Evidence, outcomes: list[Judged], alpha: float) -> Iterator[bool]:
    """Says of each check whether it is undecided, though an ordinary bound at that error rate is over its limit."""
    ordinary = replace_fields(criteria, risk=Risk(alpha, is_only_look=True))
    for rule, outcome in zip(criteria.case.rules, outcomes, strict=True):
        yield outcome.wants_more and _judge_rule(rule, ordinary, evidence).check.verdict == "fail"


def _out_of_time(outcome: Judged) -> Judged:
    message = f"it is very likely over its budget, but the time ran out before that was sure: {outcome.check.message}"
    return Judged(replace(outcome.check, verdict="error", message=message, reason=None))


def _judge_rule(rule: Rule, criteria: Criteria, evidence: Evidence) -> Judged:
    allowed = criteria.allowed.get(rule.name) if rule.is_relative else None
    if isinstance(rule, OpRule):
        return judge_ops(rule, evidence, criteria.risk, allowed)
    if isinstance(rule, OutputsRule):
        outcome = judge_outputs(rule, evidence, is_approved=criteria.covers_the_case)
        # A suite has its own assertions, and a command prints only its timings.
        is_excused = rule.is_implied and not (evidence.outputs or criteria.case.has_outputs)
        return unmeasured(rule, "pass", "Outputs were not compared.", "within_budget") if is_excused else outcome
    assert isinstance(rule, MeasureRule)
    return judge_measure(rule, evidence, risk_of(rule, criteria.case, criteria.risk), allowed)


def _require_reason(rule: Rule, outcome: Judged, criteria: Criteria) -> Judged:
    """Applies a waiver, and turns a relative check that passes with no stated reason into an error."""
    check = outcome.check
    if rule.value < 0 and check.reason in ("new", "same", "other_machine"):
        return not_compared(rule, check.message)
    if outcome.lacks_comparison and rule.name in criteria.waived:
        return unmeasured(rule, "pass", f"waived by an approval: {first_line(check.message)}", "waived")
    if rule.is_relative and check.verdict not in ("fail", "error") and check.reason is None:
        return not_compared(rule, check.message)
    return outcome


def account_of(criteria: Criteria, evidence: Evidence) -> Account:
    return Account(evidence.head, evidence.compared_base, _latency(criteria, evidence))


def _why_measured(criteria: Criteria, evidence: Evidence) -> Iterator[str]:
    if criteria.case.benchmark.row.is_suite and _mode(evidence) == "paired" and len(evidence.head.samples) >= MIN_PAIRS:
        why = "its screen showed a difference" if criteria.is_screened else "the change may affect it"
        yield f"Measured in full, as {why}."


def conclude(criteria: Criteria, evidence: Evidence, outcomes: list[Judged]) -> CaseResult:
    """Builds a case's result from its checks, with an explanation if the head has samples."""
    head, base = evidence.head, evidence.compared_base
    ruled = zip(criteria.case.rules, outcomes, strict=False)  # A history has no outcomes.
    checks = [outcome.check for rule, outcome in ruled if not (rule.is_backstop and outcome.check.verdict == "pass")]
    sides = {"head": head, "base": base, "anchor": evidence.anchor if base else None}
    mode = _mode(evidence)
    result = CaseResult(
        name=criteria.case.name,
        benchmark=criteria.case.benchmark_name,
        verdict=worst(check.verdict for check in checks),
        mode=mode,
        checks=checks,
        approval_reason=criteria.reason,
        warnings=list(dict.fromkeys(warnings_about(criteria.case, evidence))),
        notes=[*_why_measured(criteria, evidence), *notes_about(criteria.case, evidence)],
        samples={
            name: [measures_of([s]) for s in side.samples] for name, side in sides.items() if side and side.samples
        },
        pairs=len(head.samples) if mode == "paired" else 0,
        waited_share=evidence.waited_share,
        threads={name: threads_of(side) for name, side in sides.items() if side and _ran_in_workers(side)},
        outputs=evidence.outputs,
        items=criteria.case.items,
        **_place_of(criteria.case),
    )
    if not (head.samples and criteria.case.is_timed):
        return result
    account = account_of(criteria, evidence)
    blame, (ops, profiled) = account.blame(criteria.case.rules, outcomes), account.ops()
    return replace(
        result,
        latency=account.latency,
        ops=ops,
        profiled=profiled,
        culprit=blame.culprit,
        no_culprit=blame.why_none,
        where=account.where(),
        exact_changes=exact_changes(ops, head, base) if base else [],
    )


def _ran_in_workers(series: Series) -> bool:
    return any(sample.interleaved for sample in series.samples)


def with_absolute_checks_of(alone: CaseResult, compared: CaseResult) -> CaseResult:
    own = {check.name: check for check in alone.checks}
    checks = [check if check.is_relative else own[check.name] for check in compared.checks]
    return replace(compared, checks=checks, verdict=worst(check.verdict for check in checks))


def _mode(evidence: Evidence) -> Mode:
    if evidence.identical:
        return "identical"
    return "new" if evidence.base is None else "paired" if evidence.base.live else "stored"


def failed(case: Case, message: str, mode: Mode = "paired") -> CaseResult:
    return CaseResult(
        name=case.name, benchmark=case.benchmark_name, verdict="error", mode=mode, error=message, **_place_of(case)
    )


def _place_of(case: Case) -> dict[str, Any]:
    sweep = Sweep(case.sweep_name, {dim: case.sizes[dim] for dim in case.swept}) if case.swept else None
    if case.suite:
        return {"suite": case.suite.name}
    return {"load": case.load, "sweep": sweep, "variant_of": case.plain.name if case.branch else None}


def _latency(criteria: Criteria, evidence: Evidence) -> Latency:
    head, base, read = evidence.head, evidence.timed_base, reading_of(LATENCY)
    if base is None:
        return Latency(head_us=head.typical(read))
    change = ratio(head, base, read, read, evidence.noise, criteria.risk)
    base_us, head_us = centred(base.typical(read), head.typical(read), change)
    if criteria.is_screened and len(head.samples) < MIN_PAIRS:  # A screen gives no interval.
        return Latency(base_us=base_us, head_us=head_us, change=change.estimate)
    return Latency(
        base_us=base_us,
        head_us=head_us,
        change=change.estimate,
        low=change.low,
        high=change.high,
        low_confidence=1 - criteria.risk.alpha,
        high_confidence=1 - MISS_RATE,
    )
