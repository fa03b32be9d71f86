"""Checks on operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import median
from typing import TypeVar, get_args

import numpy as np

from perfgate import units
from perfgate.config.budgets import OpBudget
from perfgate.config.rules import OpRule, Rule, selects
from perfgate.judge.decision import (
    Judged,
    decide,
    describe,
    limit_with,
    measured,
    not_compared,
    unmeasured,
    what_would_settle,
)
from perfgate.judge.evidence import Evidence, Reading, Series, fraction, level, ratio
from perfgate.judge.matching import Match, Netting, calls_of, keys_of, match_groups
from perfgate.judge.measure_checks import centred, incomparable
from perfgate.judge.modules import gives_modules, within_module
from perfgate.judge.vocabulary import misspelling
from perfgate.measures import MEAN
from perfgate.normalize.profile import Key, Profile
from perfgate.normalize.recording import evened_times
from perfgate.normalize.sample import Sample
from perfgate.result import Verdict
from perfgate.stats.arrays import Floats, median_of
from perfgate.stats.intervals import Interval, Risk
from perfgate.text import and_more

Item = TypeVar("Item")
# Stands in for no time at all, so that a group without a counterpart has a finite ratio.
MIN_SHARE = 1e-4
GROUPS_NAMED = 3


@dataclass(frozen=True)
class Finding:
    """The outcome for one group, or for all matches summed."""

    label: str
    interval: Interval
    limit: float  # The budget, or higher where a floor applies.
    verdict: Verdict
    lead: str = ""
    ops: tuple[str, ...] = ()


def judge_ops(rule: OpRule, evidence: Evidence, risk: Risk, allowed: float | None) -> Judged:
    budget = rule.ops
    if not evidence.head.samples:
        return incomparable(rule, evidence) or unmeasured(rule, "error", "the head was not run")
    all_keys, whole = list(keys_of(evidence.head.profiles)), evidence
    keys = [key for key in all_keys if selects(budget, *key[:4])]
    if problem := _cannot_apply(rule, budget, evidence, all_keys, keys):
        return unmeasured(rule, "error", problem)
    if budget.module is not None:
        evidence = within_module(evidence, budget.module)
        all_keys = list(keys_of(evidence.head.profiles))
        keys = [key for key in all_keys if selects(budget, *key[:4])]
    if not keys:
        must_match = rule.limit not in ("max_count", "max_share") or not all_keys
        return unmeasured(rule, "pass", "no operator matches", "within_budget", unmatched=must_match)
    if not rule.is_relative:
        batches = _split(budget, keys, lambda key: key)
        findings = [_absolute(rule, budget, batch, evidence, risk.split(len(batches))) for batch in batches]
        return _worst_of(rule, findings, risk, None, evidence.head)
    if outcome := incomparable(rule, evidence):
        return outcome
    assert evidence.base and whole.base
    if why := _cannot_compare(budget, whole.base, evidence.base, keys):
        return not_compared(rule, why)
    findings = _relative(rule, budget, evidence, evidence.base, risk, allowed)
    return _worst_of(rule, findings, risk, allowed, evidence.head)


def _cannot_compare(budget: OpBudget, base: Series, in_the_module: Series, keys: list[Key]) -> str | None:
    if not all(profile.groups for profile in base.profiles):
        return "the base's trace gives latency only, so there are no op times to compare"
    if budget.module is not None and not gives_modules(base):
        why = "the base's profile names none" if base.live else "a stored baseline keeps none"
        return f"this budget compares a module's time, but {why}"
    if budget.module is not None and not any(profile.groups for profile in in_the_module.profiles):
        waive = "If it is new or was renamed, waive this once with `perfgate update --allow 0% --reason ...`"
        return f"the base has no module '{budget.module}' to compare with. {waive}"
    if len(in_the_module.profiles) < len(in_the_module.samples) or _lost_rare_ops(in_the_module, keys):
        return "the baseline holds no times for these ops. Record it again with `perfgate update`"
    return None


def _lost_rare_ops(base: Series, keys: list[Key]) -> bool:
    """Whether an old baseline, one with no mean, holds zero as the time of an op that most runs do not call."""
    old = [] if base.live else [sample.profile for sample in base.samples if MEAN not in sample.values]
    return any(each and 0 < each.calls(key) < 1 and not each.times(key).any() for each in old for key in keys)


def _cannot_apply(rule: Rule, budget: OpBudget, evidence: Evidence, all_keys: list[Key], keys: list[Key]) -> str | None:
    profiles = evidence.head.profiles
    known = [*all_keys, *keys_of(evidence.base.profiles if evidence.base else [])]
    # One profile settles a count. Any other limit needs one from every sample.
    too_few = not rule.is_exact and not evidence.identical and len(profiles) < len(evidence.head.samples)
    lacks = {
        "operators": not all_keys or not all(profile.groups for profile in profiles) or too_few,
        f"{budget.kind} events": not any(key.kind == budget.kind for key in known),
        "shapes": (budget.shape or budget.each == "shape") and not any(key.shape for key in all_keys),
        "modules": budget.module is not None and not gives_modules(evidence.head),
        "providers": budget.provider and not any(key.provider for key in all_keys),
        "thread-pool times, which need ONNX Runtime with 2 or more threads": rule.limit == "max_wait_share"
        and not any(group.pool for profile in profiles for group in profile.groups.values()),
    }
    for what, is_missing in lacks.items():
        if is_missing:
            return f"this profiler gives no {what}. Remove the budget, or record with a profiler that does"
    return None if keys else misspelling(budget, known, profiles[0].source)


def _split(budget: OpBudget, items: list[Item], key_of: Callable[[Item], Key]) -> list[list[Item]]:
    batches: dict[object, list[Item]] = {}
    for item in items:
        batches.setdefault({None: None, "op": key_of(item).op, "shape": item}[budget.each], []).append(item)
    return list(batches.values())


def _ops(keys: Sequence[Key]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key.op for key in keys))


def _label(budget: OpBudget, keys: Sequence[Key]) -> str:
    if len(keys) == 1 and budget.each != "op":
        return f"{keys[0].op} {keys[0].shape}".strip()
    return and_more(_ops(keys), GROUPS_NAMED)


@lru_cache(4096)  # A sample keeps what each reading gave.
def _reading(keys: tuple[Key, ...], credit_share: float = 0.0) -> Reading:
    def read(sample: Sample) -> Floats:
        assert sample.profile
        runs = sample.profile.run_us
        return np.maximum(
            evened_times(sample.profile, *keys) + credit_share * runs, MIN_SHARE * max(median_of(runs), 1)
        )

    return read


def _absolute(rule: Rule, budget: OpBudget, keys: list[Key], evidence: Evidence, risk: Risk) -> Finding:
    head, history = evidence.head, evidence.history
    if rule.limit == "max_count":
        interval = Interval.point(max(profile.calls(*keys) for profile in head.profiles))
    elif rule.limit == "max":
        usable = history and all(sample.profile and sample.profile.calls(*keys) for sample in history.samples)
        logs = history.logs(_reading(tuple(keys))) if history and usable else []
        interval = level(head, _reading(tuple(keys)), logs, evidence.noise, risk)
    else:
        share = _wait_share if rule.limit == "max_wait_share" else _time_share
        interval = fraction(head, [share(profile, keys) for profile in head.profiles], risk)
    return Finding(_label(budget, keys), interval, rule.value, decide(interval, rule.value), "", _ops(keys))


def _time_share(profile: Profile, keys: list[Key]) -> float:
    # The median keeps out disturbed runs, but would hide an operator that only some runs call.
    if not all(profile.times(key).all() for key in keys if key in profile.groups):
        return float(profile.times(*keys).mean()) / max(profile.whole_us(keys[0].kind), 1e-3)
    whole = profile.run_us * profile.whole_us(keys[0].kind) / profile.run_us.mean()
    return float(np.median(profile.times(*keys) / np.maximum(whole, 1e-3)))


def _wait_share(profile: Profile, keys: list[Key]) -> float:
    waited = sum(group.pool.wait_us for key in keys if (group := profile.groups.get(key)) and group.pool)
    return waited / max(float(profile.times(*keys).mean()), 1e-3)


def _relative(
    rule: Rule, budget: OpBudget, evidence: Evidence, base: Series, risk: Risk, allowed: float | None
) -> list[Finding]:
    head = evidence.head
    matches = [each for each in match_groups(base.profiles, head.profiles) if each.key.kind == budget.kind]
    netting = Netting(matches, base.profiles, head.profiles)
    chosen = [each for each in matches if any(selects(budget, *key[:4]) for key in (*each.head, *each.base))]
    batches = [batch for batch in _split(budget, chosen, lambda match: match.key) if Match.union(batch).head]
    base_run, head_run = (median(median_of(p.run_us) for p in side.profiles) for side in (base, head))
    findings = []
    for batch in batches:
        match, credit = Match.union(batch), netting.credit_us(batch)
        read_head, read_base = _reading(match.head), _reading(match.base, credit / max(base_run, 1e-3))
        interval = ratio(head, base, read_head, read_base, evidence.noise, risk.split(len(batches)))
        was, now = centred(base.typical(read_base), head.typical(read_head), interval)
        base_calls, head_calls = calls_of(base.profiles, *match.base), calls_of(head.profiles, *match.head)
        gaining_calls = head_calls - base_calls if head_calls > base_calls else head_calls
        limit = max(rule.value, budget.min_added * gaining_calls / was, budget.min_share * head_run / was - 1)
        lead = f"{units.time(was)} → {units.time(now)}"
        if credit:
            lead += " net of what was removed"
        elif not base_calls:
            lead = f"new, {units.time(now)}"
        verdict = decide(interval, limit, allowed)
        findings.append(Finding(_label(budget, match.head), interval, limit, verdict, f"{lead}, ", _ops(match.head)))
    return findings


def _worst_of(rule: Rule, findings: list[Finding], risk: Risk, allowed: float | None, head: Series) -> Judged:
    order = get_args(Verdict)
    findings = sorted(
        findings, key=lambda each: (order.index(each.verdict), each.interval.estimate - each.limit), reverse=True
    )
    first = findings[0]
    message = f"{first.label}: {first.lead}{describe(rule, first.interval, allowed)}"
    if first.limit > rule.value and first.interval.high > rule.value and first.verdict == "pass":
        message += ", but under the floor (min_added, min_share)"
    if first.verdict == "inconclusive":
        message += f". {what_would_settle(rule, first.interval, limit_with(first.limit, allowed), len(head.samples))}"
    alike = [each.label for each in findings[1:] if each.verdict == first.verdict]
    if first.verdict == "pass" and alike:
        message = f"all {len(findings)} groups are within the budget. The closest is {message}"
    elif alike:
        message += f". Also {and_more(alike, GROUPS_NAMED, '; ')}"
    over = [each.interval.estimate for each in findings if each.interval.high > each.limit]
    size = max([0.0, *over]) if rule.is_relative else None
    judged = measured(rule, first.verdict, first.interval, message, risk.alpha / len(findings), allowed, size)
    return replace(judged, ops=first.ops)
