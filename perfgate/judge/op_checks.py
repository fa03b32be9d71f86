"""Checks on operators."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from statistics import median
from typing import NamedTuple

import numpy as np
from more_itertools import map_reduce
from msgspec import structs

from perfgate import units
from perfgate.config.budgets import OpBudget
from perfgate.config.rules import OpRule, is_within, selects
from perfgate.errors import closest
from perfgate.judge.decision import IntervalJudge, Judged, decide, not_compared, unmeasured
from perfgate.judge.evidence import Reading, Series, fraction, level, ratio
from perfgate.judge.matching import Match, Netting, calls_of, match_groups
from perfgate.judge.measure_checks import centred, incomparable
from perfgate.measures import MEAN
from perfgate.normalize.grouping import within_modules
from perfgate.normalize.profile import Key, Profile, keys_of
from perfgate.normalize.recording import evened_times
from perfgate.normalize.sample import Sample
from perfgate.result import worst
from perfgate.runtimes import RUNTIMES
from perfgate.stats.arrays import Floats, median_of
from perfgate.stats.intervals import Interval, Risk
from perfgate.text import and_more

# Stands in for no time at all, so that a group without a counterpart has a finite ratio.
MIN_SHARE = 1e-4
GROUPS_NAMED = 3
NEAR = 0.75  # How alike a known name must be for it to be suggested.
EXACT = 1  # But for case.


class Finding(NamedTuple):
    """The estimate for one group, or for all matches summed."""

    keys: Sequence[Key]
    interval: Interval
    limit: float  # The budget, or higher where a floor applies.
    lead: str = ""


class OpJudge(IntervalJudge, frozen=True):
    """Judges a limit on the operators that a budget selects, by the worst of its groups."""

    rule: OpRule

    def judge(self) -> Judged:
        rule, module = self.rule, self.rule.ops.module
        if not self.evidence.head.samples:
            return incomparable(rule, self.evidence) or unmeasured(rule, "error", "the head was not run")
        if problem := self._cannot_apply():
            return unmeasured(rule, "error", problem)
        head = _within_module(self.evidence.head, module)
        keys = list(self._selected(keys_of(head.profiles)))
        if not keys:
            must_match = rule.limit not in ("max_count", "max_share") or not keys_of(head.profiles)
            return unmeasured(rule, "pass", "no operator matches", "within_budget").amended(unmatched=must_match)
        if not rule.is_relative:
            batches = map_reduce(keys, self._batch_of).values()
            return self._worst_of([self._absolute(head, batch, self.risk.split(len(batches))) for batch in batches])
        if outcome := incomparable(rule, self.evidence):
            return outcome
        assert self.evidence.base
        base = _within_module(self.evidence.base, module)
        if why := _cannot_compare(module, self.evidence.base, base, keys):
            return not_compared(rule, why)
        return self._worst_of(list(self._relative(head, base)))

    def _selected(self, keys: Iterable[Key]) -> Iterator[Key]:
        return (key for key in keys if selects(self.rule.ops, *key[:4]))

    def _batch_of(self, key: Key) -> object:
        """Gives what the groups that are judged together have in common."""
        return {None: None, "op": key.op, "shape": key}[self.rule.ops.each]

    def _label(self, keys: Sequence[Key]) -> str:
        if len(keys) == 1 and self.rule.ops.each != "op":
            return f"{keys[0].op} {keys[0].shape}".strip()
        return and_more(_ops(keys), GROUPS_NAMED)

    def _cannot_apply(self) -> str | None:
        budget = self.rule.ops
        head, base = self.evidence.head, self.evidence.base
        keys = keys_of(head.profiles)
        known = [*keys, *keys_of(base.profiles if base else [])]
        # One profile settles a count. Any other limit needs one from every sample.
        too_few = not self.rule.is_exact and not self.evidence.identical and len(head.profiles) < len(head.samples)
        lacks = {
            "operators": not keys or not all(profile.groups for profile in head.profiles) or too_few,
            f"{budget.kind} events": not any(key.kind == budget.kind for key in known),
            "shapes": (budget.shape or budget.each == "shape") and not any(key.shape for key in keys),
            "modules": budget.module is not None and not _gives_modules(head),
            "providers": budget.provider and not any(key.provider for key in keys),
            "thread-pool times, which need ONNX Runtime with 2 or more threads": self.rule.limit == "max_wait_share"
            and not any(group.pool for profile in head.profiles for group in profile.groups.values()),
        }
        for what, is_missing in lacks.items():
            if is_missing:
                return f"this profiler gives no {what}. Remove the budget, or record with a profiler that does"
        return None if any(self._selected(keys)) else _misspelling(budget, known, head.profiles[0].source)

    def _absolute(self, head: Series, keys: list[Key], risk: Risk) -> Finding:
        if self.rule.limit == "max_count":
            interval = Interval.point(max(profile.calls(*keys) for profile in head.profiles))
        elif self.rule.limit == "max":
            read = _reading(tuple(keys))
            history = self.evidence.history if self.rule.ops.module is None else None  # It keeps no modules.
            usable = history and all(sample.profile and sample.profile.calls(*keys) for sample in history.samples)
            interval = level(head, read, history.logs(read) if history and usable else [], self.evidence.noise, risk)
        else:
            share = _wait_share if self.rule.limit == "max_wait_share" else _time_share
            interval = fraction(head, [share(profile, keys) for profile in head.profiles], risk)
        return Finding(keys, interval, self.rule.value)

    def _relative(self, head: Series, base: Series) -> Iterator[Finding]:
        budget = self.rule.ops
        matches = [match for match in match_groups(base.profiles, head.profiles) if match.key.kind == budget.kind]
        netting = Netting(matches, base.profiles, head.profiles)
        chosen = [match for match in matches if any(self._selected(match.head + match.base))]
        alike = map_reduce(chosen, lambda match: self._batch_of(match.key))
        batches = [batch for batch in alike.values() if Match.union(batch).head]
        base_run, head_run = (median(median_of(p.run_us) for p in side.profiles) for side in (base, head))
        for batch in batches:
            match = Match.union(batch)
            credit = netting.credit_us(batch)
            read_head, read_base = _reading(match.head), _reading(match.base, credit / max(base_run, 1e-3))
            interval = ratio(head, base, read_head, read_base, self.evidence.noise, self.risk.split(len(batches)))
            was, now = centred(base.typical(read_base), head.typical(read_head), interval.estimate)
            base_calls, head_calls = calls_of(base.profiles, *match.base), calls_of(head.profiles, *match.head)
            gaining_calls = head_calls - base_calls if head_calls > base_calls else head_calls
            limit = max(self.rule.value, budget.min_added * gaining_calls / was, budget.min_share * head_run / was - 1)
            lead = f"{units.time(was)} → {units.time(now)}"
            if credit:
                lead += " net of what was removed"
            elif not base_calls:
                lead = f"new, {units.time(now)}"
            yield Finding(match.head, interval, limit, f"{lead}, ")

    def _worst_of(self, findings: list[Finding]) -> Judged:
        by_verdict = map_reduce(findings, lambda finding: decide(finding.interval, finding.limit, self.allowed))
        verdict = worst(by_verdict)
        first, *alike = sorted(by_verdict[verdict], key=lambda finding: finding.limit - finding.interval.estimate)
        of_one = structs.replace(self, risk=self.risk.split(len(findings)))
        outcome = of_one.against(first.interval, first.limit, f"{self._label(first.keys)}: {first.lead}")
        message = outcome.check.message
        if verdict == "pass" and first.interval.high > self.rule.value:
            message += ", but under the floor (min_added, min_share)"
        if verdict == "pass" and alike:
            message = f"all {len(findings)} groups are within the budget. The closest is {message}"
        elif alike:
            message += f". Also {and_more([self._label(finding.keys) for finding in alike], GROUPS_NAMED, '; ')}"
        over = [finding.interval.estimate for finding in findings if finding.interval.high > finding.limit]
        size = max([0.0, *over]) if self.rule.is_relative else None
        return structs.replace(outcome.amended(message=message, size_to_approve=size), ops=_ops(first.keys))


def _misspelling(budget: OpBudget, seen: Sequence[Key], source: str) -> str | None:
    """Catches a misspelt operator or provider, which would make a budget match nothing for ever."""
    runtime = next((each for each in RUNTIMES.values() if source in each.trace_sources), None)
    ops, providers = (runtime.known_names("ops"), runtime.known_names("providers")) if runtime else (set(), set())
    for field, name, known in (
        ("op", budget.op, ops | {key.op for key in seen}),
        ("provider", budget.provider, providers | {key.provider for key in seen}),
    ):
        if name is None or "*" in name or name in known:
            continue
        in_full = closest(f"{name}ExecutionProvider", known, EXACT) or closest(f"aten::{name}", known, EXACT)
        if guess := in_full or closest(name, known, NEAR):
            return f"there is no {field} '{name}'. Did you mean '{guess}'? If not, write it as \"{name}*\""
    return None


def _gives_modules(series: Series) -> bool:
    return any(origin.module is not None for profile in series.profiles for origin in profile.origins())


def _within_module(series: Series, pattern: str | None) -> Series:
    """Keeps only the ops of matching modules. Runs keep their whole time, so that a share is still of the run."""
    if pattern is None:
        return series
    is_wanted = cache(partial(is_within, pattern))
    samples = [replace(s, profile=s.profile and within_modules(s.profile, is_wanted)) for s in series.samples]
    return replace(series, samples=samples)


def _cannot_compare(module: str | None, base: Series, in_the_module: Series, keys: list[Key]) -> str | None:
    if not all(profile.groups for profile in base.profiles):
        return "the base's trace gives latency only, so there are no op times to compare"
    if module is not None and not _gives_modules(base):
        why = "the base's profile names none" if base.live else "a stored baseline keeps none"
        return f"this budget compares a module's time, but {why}"
    if module is not None and not any(profile.groups for profile in in_the_module.profiles):
        waive = "If it is new or was renamed, waive this once with `perfgate update --allow 0% --reason ...`"
        return f"the base has no module '{module}' to compare with. {waive}"
    if len(in_the_module.profiles) < len(in_the_module.samples) or _lost_rare_ops(in_the_module, keys):
        return "the baseline holds no times for these ops. Record it again with `perfgate update`"
    return None


def _lost_rare_ops(base: Series, keys: list[Key]) -> bool:
    """Whether an old baseline, one with no mean, holds zero as the time of an op that most runs do not call."""
    old = [] if base.live else [sample.profile for sample in base.samples if MEAN not in sample.values]
    return any(each and 0 < each.calls(key) < 1 and not each.times(key).any() for each in old for key in keys)


def _ops(keys: Sequence[Key]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(key.op for key in keys))


@lru_cache(4096)  # A sample keeps what each reading gave.
def _reading(keys: tuple[Key, ...], credit_share: float = 0.0) -> Reading:
    def read(sample: Sample) -> Floats:
        assert sample.profile
        runs = sample.profile.run_us
        times = evened_times(sample.profile, *keys) + credit_share * runs
        return np.maximum(times, MIN_SHARE * max(median_of(runs), 1))

    return read


def _time_share(profile: Profile, keys: list[Key]) -> float:
    # The median keeps out disturbed runs, but would hide an operator that only some runs call.
    if not all(profile.times(key).all() for key in keys if key in profile.groups):
        return float(profile.times(*keys).mean()) / max(profile.whole_us(keys[0].kind), 1e-3)
    whole = profile.run_us * profile.whole_us(keys[0].kind) / profile.run_us.mean()
    return float(np.median(profile.times(*keys) / np.maximum(whole, 1e-3)))


def _wait_share(profile: Profile, keys: list[Key]) -> float:
    waited = sum(group.pool.wait_us for key in keys if (group := profile.groups.get(key)) and group.pool)
    return waited / max(float(profile.times(*keys).mean()), 1e-3)
