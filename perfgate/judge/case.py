"""Judges one case: every rule against the evidence so far, and then the explanation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfgate.config.load import Case
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Evidence, ratio
from perfgate.judge.explain.attribution import attribute
from perfgate.judge.explain.exact import exact_changes
from perfgate.judge.metric_checks import centred, judge_metric, reading_of
from perfgate.judge.op_checks import judge_ops
from perfgate.normalize.recording import Measures
from perfgate.result import CaseResult, Latency, Mode, worst
from perfgate.stats.intervals import MISS_RATE
from perfgate.units import percent, plural

# Once one check has failed, the verdict stands. The others get this many samples to settle.
PAIRS_AFTER_A_FAILURE = 10


@dataclass(frozen=True)
class Terms:
    """What a case is held to."""

    case: Case
    alpha: float  # The false-alarm rate of each check.
    allowed: Mapping[str, float] = field(default_factory=dict)  # Approved sizes, by check.
    reason: str | None = None


def alpha_of_each(cases: Sequence[Case], false_alarm_rate: float) -> float:
    """Split by what is declared, so that every shard arrives at the same. Counts cannot be wrong by chance."""
    return false_alarm_rate / sum(rule.limit != "max_count" for case in cases for rule in case.rules)


def judge(terms: Terms, evidence: Evidence) -> list[Judged]:
    outcomes = []
    for rule in terms.case.rules:
        allowed = terms.allowed.get(rule.name) if rule.is_relative else None
        if isinstance(rule.subject, str):
            outcomes.append(judge_metric(rule, rule.subject, evidence, terms.alpha, allowed))
        else:
            outcomes.append(judge_ops(rule, rule.subject, evidence, terms.alpha, allowed))
    return outcomes


def is_settled(outcomes: list[Judged], samples: int) -> bool:
    verdict = worst(outcome.check.verdict for outcome in outcomes)
    if verdict == "error" or (verdict == "fail" and samples >= PAIRS_AFTER_A_FAILURE):
        return True
    return not any(outcome.wants_more for outcome in outcomes)


def conclude(terms: Terms, evidence: Evidence, outcomes: list[Judged]) -> CaseResult:
    head, base = evidence.head, None if evidence.identical else evidence.base
    checks = [outcome.check for outcome in outcomes]
    ops, profiled = attribute(head, base)
    sides = {"head": head, "base": base, "anchor": evidence.anchor if base else None}
    mode: Mode = "identical" if evidence.identical else "new" if base is None else "paired" if base.live else "stored"
    profiles = head.profiles + (base.profiles if base else [])
    return CaseResult(
        name=terms.case.name,
        benchmark=terms.case.benchmark_name,
        verdict=worst(check.verdict for check in checks),
        mode=mode,
        latency=_latency(terms, evidence) if head.samples else None,
        checks=checks,
        ops=ops,
        profiled=profiled,
        exact_changes=exact_changes(ops, head, base) if base else [],
        approval_reason=terms.reason,
        warnings=list(dict.fromkeys(text for profile in profiles for text in profile.warnings)),
        notes=_notes(evidence, mode),
        samples={
            name: [Measures.of([s]) for s in side.samples] for name, side in sides.items() if side and side.samples
        },
        pairs=len(head.samples) if mode == "paired" else 0,
    )


def _latency(terms: Terms, evidence: Evidence) -> Latency:
    head, base, read = evidence.head, evidence.base, reading_of("latency")
    if evidence.identical or base is None or base.machine:
        return Latency(head_us=head.typical(read))
    change = ratio(head, base, read, read, evidence.noise, terms.alpha)
    base_us, head_us = centred(base.typical(read), head.typical(read), change)
    return Latency(
        base_us=base_us,
        head_us=head_us,
        change=change.estimate,
        low=change.low,
        high=change.high,
        low_confidence=1 - terms.alpha,
        high_confidence=1 - MISS_RATE,
    )


def _notes(evidence: Evidence, mode: Mode) -> list[str]:
    notes = [gap for profile in evidence.head.profiles[:1] for gap in profile.gaps()]
    if any(not sample.interleaved for sample in evidence.head.samples):
        notes.append("Latency includes the profiler, as every run was profiled.")
    if mode == "stored" and evidence.base and not evidence.base.machine and evidence.rests_on_noise:
        notes.append(
            f"With {plural(len(evidence.base.samples), 'recording')} of the base, the interval assumes that jobs "
            f"differ by {percent(evidence.noise)} (`noise`). Three or more recordings from separate jobs narrow it."
        )
    return notes
