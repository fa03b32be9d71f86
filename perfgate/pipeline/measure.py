"""Samples a case until its checks are settled or its time is up."""

import math
import time
from collections.abc import Callable
from statistics import fmean

from msgspec.structs import replace

from perfgate.judge.case import Terms, conclude, is_settled, judge
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Evidence, Series
from perfgate.names import CPU
from perfgate.options import Options
from perfgate.result import CaseResult
from perfgate.run.commands import CommandSampler
from perfgate.run.models import ModelSampler
from perfgate.run.sampler import Bench, Sampler
from perfgate.run.side import Side, SideError
from perfgate.stats.intervals import MIN_PAIRS, is_look

MOST_PROFILES_TO_EXPLAIN = 3


def measure(
    terms: Terms, evidence: Evidence, live: list[tuple[Side, Series]], bench: Bench, options: Options
) -> CaseResult:
    """`live` holds the sides to run, the head first, each with the series in `evidence` that it fills."""
    if not live:
        return conclude(terms, evidence, judge(terms, evidence))
    sampler = _sampler(terms, [side for side, _ in live], bench, options)
    outcomes = sample_until_settled(terms, evidence, sampler, [series for _, series in live], options)
    result = conclude(terms, evidence, outcomes)
    warnings = [*sampler.warnings, *_idle_providers(terms, evidence.head), *result.warnings]
    return replace(result, warnings=warnings, notes=sampler.notes + result.notes)


def _sampler(terms: Terms, sides: list[Side], bench: Bench, options: Options) -> Sampler:
    if len({side.spec is None for side in sides}) > 1:
        raise SideError(sides[-1].label, "this benchmark is of another kind: one side has a model, the other a command")
    if sides[0].spec is None:
        return CommandSampler(sides, bench)
    subjects = [rule.subject for rule in terms.case.rules]
    return ModelSampler(sides, bench, times_load="load_time" in subjects, needs_p95="p95" in subjects)


def sample_until_settled(
    terms: Terms,
    evidence: Evidence,
    sampler: Sampler,
    filled: list[Series],
    options: Options,
    clock: Callable[[], float] = time.monotonic,
) -> list[Judged]:
    rules = terms.case.rules
    limit_s = (options.time_limit_us or terms.case.benchmark.time_limit) / 1e6
    # An identical model is run only to hold it to absolute limits, and one process settles a count.
    timed = [rule for rule in rules if rule.limit != "max_count" and not (evidence.identical and rule.is_relative)]
    profiles_all = options.thorough or any(not isinstance(rule.subject, str) for rule in timed)
    least = MIN_PAIRS if timed or options.thorough else 1
    started = clock()
    while True:
        options.progress(f"{terms.case.name}: sample {sampler.taken + 1}")
        for series, sample in zip(
            filled, sampler.sample(profiles_all or _worth_explaining(terms, evidence)), strict=True
        ):
            series.samples.append(sample)
        taken = sampler.taken
        out_of_time = (clock() - started) * (taken + 1) / taken > limit_s
        if taken == least or (taken > least and (is_look(taken) or out_of_time)):
            outcomes = judge(terms, evidence)
            if out_of_time or is_settled(outcomes, taken):
                return outcomes


def _worth_explaining(terms: Terms, evidence: Evidence) -> bool:
    """One profile gives the exact changes. More are taken only while the head looks slower."""
    head, base = evidence.head, evidence.base
    if not head.samples:
        return True
    if base is None or len(head.samples) >= MOST_PROFILES_TO_EXPLAIN:
        return False
    now, was = (fmean(series.logs(lambda sample: sample.blocks_us)) for series in (head, base))
    budget = min(rule.value for rule in terms.case.rules if rule.subject == "latency" and rule.is_relative)
    return math.expm1(now - was) > budget / 2


def _idle_providers(terms: Terms, head: Series) -> list[str]:
    benchmark = terms.case.benchmark
    used = {key.provider for profile in head.profiles for key in profile.groups}
    asked = [name for name, _ in benchmark.provider_options if name != CPU]
    if benchmark.model and asked and used == {CPU}:
        return [f"Every operator ran on the CPU provider; {', '.join(asked)} took none."]
    return []
