"""The whole explanation of a case: its ops, its places and its culprit."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from perfgate.config.rules import OpRule, Rule
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Series
from perfgate.judge.explain.aligned import Profiles, align
from perfgate.judge.explain.attribution import attribute
from perfgate.judge.explain.blame import LOST_IN_NOISE, NOT_PROFILED, Blame, blame_budget, blame_slowdown
from perfgate.judge.explain.compilers import with_the_compiler
from perfgate.judge.explain.ledger import Ledger
from perfgate.judge.explain.places import where
from perfgate.measures import ABOUT_RUN_TIME
from perfgate.normalize.source import Where
from perfgate.result import WITHIN_NOISE, Latency, OpChange, Profiled


@dataclass
class Account:
    """Explains a case from both sides' profiles: its op rows, its source lines and its culprit."""

    head: Series
    base: Series | None
    latency: Latency | None

    def ops(self) -> tuple[list[OpChange], Profiled | None]:
        now, was = self._sides
        if not now.profiles or (was.profiles and bool(was.profiles[0].groups) != bool(now.profiles[0].groups)):
            return [], None  # One side's ops were not recorded, which is not to say that they came or went.
        return attribute(now, was, self._ledger)

    def where(self) -> list[Where]:
        return where(self._ledger) if self._ledger else []

    def blame(self, rules: Sequence[Rule], outcomes: Sequence[Judged]) -> Blame:
        """Finds the culprit of an exceeded op budget, or else of a slowdown if there is one."""
        found = self._blame_by_profile(rules, outcomes)
        if found == Blame() or (found.culprit and found.culprit.check) or not (self.base and self.latency):
            return found
        return with_the_compiler(found, self.head, self.base, self.latency.head_us - (self.latency.base_us or 0))

    def _blame_by_profile(self, rules: Sequence[Rule], outcomes: Sequence[Judged]) -> Blame:
        (now, was), ledger, latency = self._sides, self._ledger, self.latency
        over = [
            (rule, each)
            for rule, each in zip(rules, outcomes, strict=False)
            if each.check.verdict in ("fail", "accepted")
        ]
        is_over = any(rule.subject in ABOUT_RUN_TIME and rule.limit == "max_regression" for rule, _ in over)
        if ledger is None or latency is None:
            return NOT_PROFILED if is_over else Blame()
        profiled_us = now.run_us() - was.run_us()
        for rule, outcome in sorted(over, key=lambda pair: pair[1].check.verdict != "fail"):
            if isinstance(rule, OpRule) and (found := blame_budget(ledger, rule, outcome.ops, profiled_us)).culprit:
                return found
        if latency.base_us is not None and (is_over or (latency.low or 0) > 0):
            found = blame_slowdown(ledger, profiled_us, latency.head_us - latency.base_us)
            rows = [row for row in self.ops()[0] if row.op == found.culprit.op] if found.culprit else []
            return LOST_IN_NOISE if rows and all(row.cause == WITHIN_NOISE for row in rows) else found
        return Blame()

    @cached_property
    def _sides(self) -> tuple[Profiles, Profiles]:
        return align(self.head, self.base)

    @cached_property
    def _ledger(self) -> Ledger | None:
        (now, was), latency = self._sides, self.latency
        if not (self.base and latency and all(side.profiles and side.profiles[0].groups for side in (now, was))):
            return None
        job_noise = None if self.base.live else (latency.change or 0) - (latency.low or 0)
        return Ledger(now, was, job_noise and job_noise / (1 + (latency.change or 0)))
