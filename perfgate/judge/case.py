"""Judges one case: every rule against the evidence so far, and then the explanation."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from perfgate.config.case import Case
from perfgate.config.rules import MeasureRule, OpRule, OutputsRule, Rule
from perfgate.errors import first_line
from perfgate.judge.backstops import STATED_SHARE, is_raised, risk_of, with_backstops
from perfgate.judge.decision import Judged, not_compared, unmeasured
from perfgate.judge.evidence import Evidence, ratio, threads_of
from perfgate.judge.explain.account import Account
from perfgate.judge.explain.exact import exact_changes
from perfgate.judge.measure_checks import MeasureJudge, centred, reading_of
from perfgate.judge.op_checks import OpJudge
from perfgate.judge.outputs import judge_outputs
from perfgate.judge.remarks import notes_about, warnings_about
from perfgate.measures import LATENCY
from perfgate.normalize.recording import measures_of
from perfgate.result import CaseResult, Latency, Mode, Sweep, Verdict, worst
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
    is_a_screen = criteria.is_screened and 0 < len(evidence.head.samples) < MIN_PAIRS
    outcomes: list[Judged] = []
    for rule in criteria.case.rules:
        has_failed = any(outcome.check.verdict == "fail" for outcome in outcomes)
        if rule.is_backstop and (has_failed or not is_raised(rule, evidence)):
            outcomes.append(unmeasured(rule, "pass", "", "within_budget"))
        elif is_a_screen and isinstance(rule, MeasureRule):
            outcomes.append(MeasureJudge(rule, evidence, criteria.risk, None).screen())
        else:
            outcomes.append(_require_reason(rule, _judge_rule(rule, criteria, evidence), criteria))
    if not criteria.risk.is_last_look or any(outcome.check.verdict == "fail" for outcome in outcomes):
        return outcomes
    for number, outcome in enumerate(outcomes):
        if outcome.rule.limit != "max_drift" and leans_over(outcome, criteria, evidence, CLEAR):
            check = outcome.check
            message = f"it is very likely over its budget, but the time ran out before that was sure: {check.message}"
            outcomes[number] = Judged(outcome.rule, replace(check, verdict="error", message=message, reason=None))
    return outcomes


def leans_over(outcome: Judged, criteria: Criteria, evidence: Evidence, alpha: float) -> bool:
    """Whether a check is undecided, though an ordinary bound at that error rate puts it over its limit."""
    ordinary = replace_fields(criteria, risk=Risk(alpha, is_only_look=True))
    return outcome.wants_more and _judge_rule(outcome.rule, ordinary, evidence).check.verdict == "fail"


def _judge_rule(rule: Rule, criteria: Criteria, evidence: Evidence) -> Judged:
    allowed = criteria.allowed.get(rule.name) if rule.is_relative else None
    if isinstance(rule, OpRule):
        return OpJudge(rule, evidence, criteria.risk, allowed).judge()
    if isinstance(rule, OutputsRule):
        outcome = judge_outputs(rule, evidence, is_approved=criteria.covers_the_case)
        # A suite has its own assertions, and a command prints only its timings.
        is_excused = rule.is_implied and not (evidence.outputs or criteria.case.has_outputs)
        return unmeasured(rule, "pass", "Outputs were not compared.", "within_budget") if is_excused else outcome
    assert isinstance(rule, MeasureRule)
    return MeasureJudge(rule, evidence, risk_of(rule, criteria.case, criteria.risk), allowed).judge()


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


def conclude(criteria: Criteria, evidence: Evidence, outcomes: list[Judged]) -> CaseResult:
    """Builds a case's result from its checks, with an explanation if the head has samples."""
    head, base = evidence.head, evidence.compared_base
    checks = [judged.check for judged in outcomes if not (judged.rule.is_backstop and judged.check.verdict == "pass")]
    sides = {"head": head, "base": base, "anchor": evidence.anchor if base else None}
    sampled = {name: side for name, side in sides.items() if side and side.samples}
    notes = list(notes_about(criteria.case, evidence))
    if criteria.case.benchmark.row.is_suite and evidence.mode == "paired" and len(head.samples) >= MIN_PAIRS:
        why = "its screen showed a difference" if criteria.is_screened else "the change may affect it"
        notes.insert(0, f"Measured in full, as {why}.")
    result = replace(
        _blank_result(criteria.case, worst(check.verdict for check in checks), evidence.mode),
        checks=checks,
        approval_reason=criteria.reason,
        warnings=list(dict.fromkeys(warnings_about(criteria.case, evidence))),
        notes=notes,
        samples={name: [measures_of([sample]) for sample in side.samples] for name, side in sampled.items()},
        pairs=len(head.samples) if evidence.mode == "paired" else 0,
        waited_share=evidence.waited_share,
        threads={name: threads_of(side) for name, side in sampled.items() if side.ran_in_workers},
        outputs=evidence.outputs,
        items=criteria.case.items,
    )
    if not (head.samples and criteria.case.is_timed):
        return result
    account = account_of(criteria, evidence)
    blame = account.blame(outcomes)
    ops, profiled = account.ops()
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


def with_absolute_checks_of(alone: CaseResult, compared: CaseResult) -> CaseResult:
    own = {check.name: check for check in alone.checks}
    checks = [check if check.is_relative else own[check.name] for check in compared.checks]
    return replace(compared, checks=checks, verdict=worst(check.verdict for check in checks))


def failed(case: Case, message: str, mode: Mode = "paired") -> CaseResult:
    return replace(_blank_result(case, "error", mode), error=message)


def _blank_result(case: Case, verdict: Verdict, mode: Mode) -> CaseResult:
    """Makes a result that only names its case, and that case's place among the others."""
    result = CaseResult(name=case.name, benchmark=case.benchmark_name, verdict=verdict, mode=mode)
    if case.suite:
        return replace(result, suite=case.suite.name)
    sweep = Sweep(case.sweep_name, {dim: case.sizes[dim] for dim in case.swept}) if case.swept else None
    return replace(result, load=case.load, sweep=sweep, variant_of=case.plain.name if case.branch else None)


def _latency(criteria: Criteria, evidence: Evidence) -> Latency:
    head, base = evidence.head, evidence.timed_base
    read = reading_of(LATENCY)
    if base is None:
        return Latency(head_us=head.typical(read))
    change = ratio(head, base, read, read, evidence.noise, criteria.risk)
    base_us, head_us = centred(base.typical(read), head.typical(read), change.estimate)
    latency = Latency(base_us=base_us, head_us=head_us, change=change.estimate)
    if criteria.is_screened and len(head.samples) < MIN_PAIRS:  # A screen gives no interval.
        return latency
    latency = replace(latency, low=change.low, low_confidence=1 - criteria.risk.alpha)
    return replace(latency, high=change.high, high_confidence=1 - MISS_RATE)
