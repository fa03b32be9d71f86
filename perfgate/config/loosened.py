"""What a change to the config stops checking, for the reviewer to see."""

import math
import operator
from collections.abc import Iterator
from dataclasses import replace

from more_itertools import first, map_reduce

from perfgate.config.budgets import OpBudget, OutputsBudget
from perfgate.config.case import Case
from perfgate.config.load import Config
from perfgate.config.rules import OpRule, OutputsRule, Rule
from perfgate.units import WRITERS, percent, time


def counterpart_name(name: str, head: Config, base: Config) -> str | None:
    """The base's benchmark of that name, or else the one that was renamed to it."""
    if name in base.benchmarks:
        return name
    own = head.benchmarks[name]
    gone = {old_name: old for old_name, old in base.benchmarks.items() if old_name not in head.benchmarks}
    renamed = [old_name for old_name, old in gone.items() if old.subject == own.subject]
    return next((old_name for old_name in renamed if gone[old_name] == own), first(renamed, None))


def loosened(head: Config, base: Config) -> Iterator[str]:
    if head.false_alarm_rate < base.false_alarm_rate:
        yield f"false_alarm_rate lowered from {percent(base.false_alarm_rate)} to {percent(head.false_alarm_rate)}"
    old_names = {name: counterpart_name(name, head, base) for name in head.benchmarks}
    for name in base.benchmarks:
        if name not in old_names.values():
            yield f"{name}: benchmark removed"
    for name, old_name in old_names.items():
        if old_name is not None:
            yield from (f"{name}: {change}" for change in _loosened_benchmark(head, name, base, old_name))


def _loosened_benchmark(head: Config, name: str, base: Config, old_name: str) -> Iterator[str]:
    cases, old_cases = head.cases_of(name), base.cases_of(old_name)
    new, old = head.benchmarks[name], base.benchmarks[old_name]
    if new.noise > old.noise:
        yield f"noise raised from {percent(old.noise)} to {percent(new.noise)}"
    if new.time_limit < old.time_limit:
        yield f"time_limit cut from {time(old.time_limit)} to {time(new.time_limit)}"
    if new.machine != old.machine:
        yield f"machine changed from {old.machine or 'this host'} to {new.machine or 'this host'}"
    now = map_reduce(cases, lambda case: case.named)
    was = map_reduce(old_cases, lambda case: case.named)
    for named, old_group in was.items():
        # Cases that gained or changed their names are known by their sizes.
        old_sizes = old_group[0].sizes.items()
        heirs = [each for key, each in now.items() if key not in was and old_sizes <= each[0].sizes.items()]
        if named in now:
            heirs = [now[named]]
        if not heirs and named:
            yield f"case '{named}' removed"
        for group in heirs or ([] if named else [cases]):
            lead = f"case '{group[0].named}': " if group[0].named else ""
            yield from (lead + change for change in _loosened_cases(group, old_group))


def loosened_in_a_suite(case: Case, old_suite: Case, old_name: str) -> Iterator[str]:
    """Compares the budgets of a discovered case, where a pattern under `cases` gives those of either side."""
    if pattern := case.pattern_for(case.discovered) or old_suite.pattern_for(old_name):
        now, was = (replace(each, dims={}) for each in (case.found(case.discovered), old_suite.found(old_name)))
        yield from (f"{case.benchmark_name}: cases '{pattern.named}': {each}" for each in _loosened_cases([now], [was]))


def _loosened_cases(cases: list[Case], old_cases: list[Case]) -> Iterator[str]:
    names = set(old_cases[0].sizes)
    kept = {frozenset(item for item in case.sizes.items() if item[0] in names) for case in cases}
    for case in old_cases:
        if frozenset(case.sizes.items()) not in kept:
            yield f"no longer runs with {', '.join(f'{dim}={n}' for dim, n in case.sizes.items())}"
    rules = {rule.name: rule for rule in cases[0].rules}
    errors = rules.get("errors max")
    if errors and errors.value and all(rule.name != errors.name for rule in old_cases[0].rules):
        yield f"{limit_text(errors)} of requests may now fail"
    for was in old_cases[0].rules:
        now = rules.get(was.name)
        if now is None:
            yield f"budget '{was.name}' ({limit_text(was)}) removed"
        elif isinstance(now, OutputsRule) and isinstance(was, OutputsRule):
            yield from ["budget 'outputs' loosened"] if _is_looser(now.outputs, was.outputs) else ()
        elif now.value < was.value if was.limit == "min" else now.value > was.value:
            yield f"budget '{was.name}' loosened from {limit_text(was)} to {limit_text(now)}"
        elif isinstance(now, OpRule) and isinstance(was, OpRule) and _has_higher_floor(now.ops, was.ops):
            yield f"budget '{was.name}' has a higher floor"


def _is_looser(now: OutputsBudget, was: OutputsBudget) -> bool:
    def tolerances(budget: OutputsBudget) -> tuple[float, ...]:
        unset = 0.0 if budget.atol is not None or budget.rtol is not None else math.inf
        return budget.atol or unset, budget.rtol or unset, -(budget.min_cosine or -1)

    covers_less = bool(now.names) and not (was.names and set(was.names) <= set(now.names))
    return covers_less or any(map(operator.gt, tolerances(now), tolerances(was)))


def _has_higher_floor(now: OpBudget, was: OpBudget) -> bool:
    return now.min_added > was.min_added or now.min_share > was.min_share


def limit_text(rule: Rule) -> str:
    return percent(rule.value) if rule.unit in ("change", "share") else WRITERS[rule.unit](rule.value)
