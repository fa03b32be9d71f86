"""Runs a variant against the plain base, in pairs."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from statistics import fmean, stdev

from perfgate.cause.search import Edits, OutOfTimeError
from perfgate.cause.variants import Variants
from perfgate.config.rules import MeasureRule
from perfgate.errors import PerfgateError
from perfgate.judge.evidence import log_ratios
from perfgate.judge.measure_checks import gives, reading_of
from perfgate.judge.trial import StoppingRule, Trial
from perfgate.kinds import shared_kind
from perfgate.kinds.installation import Installation, are_identical
from perfgate.lineup.lineup import Lineup
from perfgate.measures import LATENCY, Measure
from perfgate.normalize.findings import are_equal
from perfgate.normalize.sample import Role
from perfgate.options import Progress
from perfgate.run.side import AbsentError, Side
from perfgate.stats.intervals import MIN_PAIRS, Interval, Risk, is_look, sequential
from perfgate.trials import new_trial, sample_until_over
from perfgate.units import plural

RISK = Risk(0.01)
QUICK_PAIRS = 2
MAX_QUICK_PAIRS = 10
MAX_PAIRS = 25
STANDARD_ERRORS = 3  # A quick look ends once it is this far from its threshold.
PRECISION = 0.2  # Of the whole slowdown.
# Half of a rewritten loop may never end. No step of a variant may take much longer than the whole check did.
MIN_HANG_S = 5
BUILD_FACTOR = 3  # The check's own build of the head may have had little to do.


def _what_failed(lineup: Lineup, trial: Trial) -> tuple[Measure, float]:
    """Gives the measure of the first failed check and its relative budget. Latency stands in for an op's time."""
    for outcome in trial.outcomes:
        rule = outcome.rule
        if outcome.check.verdict == "fail" and isinstance(rule, MeasureRule):
            return rule.measure, rule.value if rule.is_relative else lineup.case.latency_budget
    return LATENCY, lineup.case.latency_budget


class _Until(StoppingRule):
    """Stops once a test of the trial says so, and profiles nothing."""

    min_samples = 1

    def __init__(self, is_enough: Callable[[Trial], bool]) -> None:
        self._is_enough = is_enough

    def look(self, trial: Trial) -> tuple[bool, Risk]:
        return self._is_enough(trial), RISK


class PairedExperiments:
    """The experiments of one failed case. `count` says how many have been made."""

    def __init__(self, variants: Variants, lineup: Lineup, check: Trial, check_s: float, deadline: float) -> None:
        """`check_s` is how long the whole check took, and `deadline` is on the monotonic clock."""
        self._variants, self._lineup, self._deadline = variants, lineup, deadline
        self.failed, self.budget = _what_failed(lineup, check)
        self._case = lineup.case.keeping(lambda rule: rule.subject in (self.failed.name, LATENCY.name))
        self._hang_s = max(MIN_HANG_S, check_s)
        self._keeps_outputs = are_equal(check.findings.outputs)
        logs = self._worsening(check)
        self.total = sequential(logs, RISK) if len(logs) > 1 else Interval.point(logs[0])
        self._spread = stdev(logs) if len(logs) > 1 else 0.0
        self._measured: dict[Edits, Interval | None] = {}
        self._broken: set[Edits] = set()
        self.versions: dict[Edits, Mapping[str, str]] = {}  # Of the packages of each variant that ran.
        self.count = 0

    def exceeds(self, edits: Edits, threshold: float, care: int) -> bool | None:
        def is_enough(logs: list[float]) -> bool:
            if len(logs) < care * QUICK_PAIRS:
                return False
            spread = max(self._spread, stdev(logs) if len(logs) > 1 else 0.0)
            is_clear = abs(fmean(logs) - threshold) >= STANDARD_ERRORS * spread / math.sqrt(len(logs))
            return is_clear or len(logs) >= care * MAX_QUICK_PAIRS

        logs = self._run(edits, is_enough)
        return None if logs is None else fmean(logs) > threshold

    def measure(self, edits: Edits) -> Interval | None:
        def is_enough(logs: list[float]) -> bool:
            if len(logs) < MIN_PAIRS or not is_look(len(logs)):
                return False
            found = sequential(logs, RISK)
            size = max(self.total.estimate, found.estimate)
            return len(logs) >= MAX_PAIRS or found.high - found.estimate <= PRECISION * size

        if edits not in self._measured:
            logs = self._run(edits, is_enough)
            self._measured[edits] = (logs and (sequential(logs, RISK) if any(logs) else Interval.point(0.0))) or None
        return self._measured[edits]

    def _run(self, edits: Edits, is_enough: Callable[[list[float]], bool]) -> list[float] | None:
        """Gives each pair's log ratio, or None if the variant does not build, run or give the right outputs."""
        if not edits:
            return [0.0]
        if edits in self._broken:
            return None
        base = self._side(frozenset(), Role.BASE)
        self.count += 1
        share = f"{len(edits)} of {plural(len(self._variants.edits), 'edit')}"
        self._variants.project.options.progress.step(f"explaining {self._case.name}: trial {self.count}, with {share}")
        try:
            side = self._side(edits, Role.HEAD)
            logs = [0.0] if are_identical(base, side) else self._under_either_name(side, base, is_enough)
        except PerfgateError:
            self._seconds_left()  # It may have been cut short.
            self._broken.add(edits)
            return None
        self.versions |= {frozenset(): Installation.of(base).versions, edits: Installation.of(side).versions}
        return logs

    def _side(self, edits: Edits, role: Role) -> Side:
        build_s = self._hang_s + BUILD_FACTOR * self._variants.base_build_s if edits else math.inf
        side = self._variants.side(self._case, edits, min(build_s, self._seconds_left()))
        like = self._lineup.live[Role.BASE]
        side = replace(side, role=role, discovered=like.discovered, timeout_s=min(self._hang_s, self._seconds_left()))
        return replace(side, own_dims=like.own_dims, has_the_case=like.has_the_case) if role is Role.BASE else side

    def _under_either_name(self, side: Side, base: Side, is_enough: Callable[[list[float]], bool]) -> list[float]:
        """The variant may have the edit that renames a suite's case."""
        try:
            return self._sample(side, base, is_enough)
        except AbsentError:
            if side.discovered == self._case.discovered:
                raise
        return self._sample(replace(side, discovered=self._case.discovered), base, is_enough)

    def _sample(self, side: Side, base: Side, is_enough: Callable[[list[float]], bool]) -> list[float]:
        def has_enough(trial: Trial) -> bool:
            if self._keeps_outputs and trial.findings.outputs and not are_equal(trial.findings.outputs):
                raise PerfgateError("it gives other outputs than both sides do, so it does another job")
            return is_enough(self._worsening(trial)) or not self._seconds_left()

        lineup = Lineup.of_pair(self._case, side, base, self._lineup.facts.is_self_contained)
        options = replace(self._variants.project.options, progress=Progress(), keep_traces=None)
        trial = new_trial(lineup, RISK.alpha, options, _Until(has_enough))
        sampler = shared_kind(lineup.live).sampler(options, self._variants.project.scratch)
        for error in sample_until_over(sampler, {lineup.new_subject(): trial}).values():
            raise error
        return self._worsening(trial)

    def _worsening(self, trial: Trial) -> list[float]:
        """Gives the log of how much worse the head is than the base, in each pair."""
        head, base = trial.evidence.head, trial.evidence.base
        if not (base and gives(head, self.failed) and gives(base, self.failed)):
            raise PerfgateError(f"a side gives no {self.failed.name}")
        logs = log_ratios(head, base, reading_of(self.failed), reading_of(self.failed))
        return [-each for each in logs] if self.failed.higher_is_better else logs

    def _seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise OutOfTimeError
        return left
