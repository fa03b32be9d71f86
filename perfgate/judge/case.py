"""Judges one case: every rule against the evidence so far, and then the explanation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from perfgate.config.load import Case
from perfgate.config.rules import MeasureRule, OpRule
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Evidence, ratio
from perfgate.judge.explain.attribution import attribute
from perfgate.judge.explain.exact import exact_changes
from perfgate.judge.measure_checks import centred, judge_measure, reading_of
from perfgate.judge.op_checks import judge_ops
from perfgate.measures import LATENCY
from perfgate.normalize.profile import Profile
from perfgate.normalize.recording import measures_of
from perfgate.result import CaseResult, Latency, Mode, worst
from perfgate.runtimes.onnxruntime import CPU
from perfgate.stats.intervals import MISS_RATE
from perfgate.units import percent, plural


@dataclass(frozen=True)
class Criteria:
    """What a case is held to."""

    case: Case
    alpha: float  # The false-alarm rate of each check.
    allowed: Mapping[str, float] = field(default_factory=dict)  # Approved sizes, by check.
    reason: str | None = None


def alpha_of_each(cases: Sequence[Case], false_alarm_rate: float) -> float:
    """Split by what is declared, so that every shard arrives at the same. Counts cannot be wrong by chance."""
    return false_alarm_rate / len([rule for case in cases for rule in case.rules if not rule.is_exact])


def judge(criteria: Criteria, evidence: Evidence) -> list[Judged]:
    outcomes = []
    for rule in criteria.case.rules:
        allowed = criteria.allowed.get(rule.name) if rule.is_relative else None
        if isinstance(rule, MeasureRule):
            outcomes.append(judge_measure(rule, evidence, criteria.alpha, allowed))
        elif isinstance(rule, OpRule):
            outcomes.append(judge_ops(rule, evidence, criteria.alpha, allowed))
    return outcomes


def conclude(criteria: Criteria, evidence: Evidence, outcomes: list[Judged]) -> CaseResult:
    head, base = evidence.head, None if evidence.identical else evidence.base
    checks = [outcome.check for outcome in outcomes]
    ops, profiled = attribute(head, base)
    sides = {"head": head, "base": base, "anchor": evidence.anchor if base else None}
    mode: Mode = "identical" if evidence.identical else "new" if base is None else "paired" if base.live else "stored"
    profiles = head.profiles + (base.profiles if base else [])
    return CaseResult(
        name=criteria.case.name,
        benchmark=criteria.case.benchmark_name,
        verdict=worst(check.verdict for check in checks),
        mode=mode,
        latency=_latency(criteria, evidence) if head.samples else None,
        checks=checks,
        ops=ops,
        profiled=profiled,
        exact_changes=exact_changes(ops, head, base) if base else [],
        approval_reason=criteria.reason,
        warnings=[
            *_idle_providers(criteria.case, head.profiles),
            *dict.fromkeys(text for profile in profiles for text in profile.warnings),
        ],
        notes=_notes(evidence, mode),
        samples={
            name: [measures_of([s]) for s in side.samples] for name, side in sides.items() if side and side.samples
        },
        pairs=len(head.samples) if mode == "paired" else 0,
    )


def failed(case: Case, message: str) -> CaseResult:
    mode: Mode = "stored" if case.benchmark.traces else "paired"
    return CaseResult(name=case.name, benchmark=case.benchmark_name, verdict="error", mode=mode, error=message)


def _latency(criteria: Criteria, evidence: Evidence) -> Latency:
    head, base, read = evidence.head, evidence.base, reading_of(LATENCY)
    if evidence.identical or base is None or base.machine:
        return Latency(head_us=head.typical(read))
    change = ratio(head, base, read, read, evidence.noise, criteria.alpha)
    base_us, head_us = centred(base.typical(read), head.typical(read), change)
    return Latency(
        base_us=base_us,
        head_us=head_us,
        change=change.estimate,
        low=change.low,
        high=change.high,
        low_confidence=1 - criteria.alpha,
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


def _idle_providers(case: Case, profiles: list[Profile]) -> list[str]:
    used, asked = {key.provider for profile in profiles for key in profile.groups}, case.benchmark.accelerators
    if case.benchmark.model and asked and used == {CPU}:
        return [f"Every operator ran on the CPU provider; {', '.join(asked)} took none."]
    return []
