"""The whole explanation of a case: its ops, its places and its culprit."""

from collections.abc import Sequence

from perfgate.config.rules import OpRule, Rule
from perfgate.judge.decision import Judged
from perfgate.judge.evidence import Series
from perfgate.judge.explain.aligned import align
from perfgate.judge.explain.attribution import attribute
from perfgate.judge.explain.blame import LOST_IN_NOISE, NOT_PROFILED, Blame, blame_budget, blame_slowdown
from perfgate.judge.explain.compilers import with_the_compiler
from perfgate.judge.explain.ledger import Ledger
from perfgate.judge.explain.places import where
from perfgate.measures import ABOUT_RUN_TIME
from perfgate.normalize.source import Where
from perfgate.result import WITHIN_NOISE, Latency, OpChange, Profiled


class Account:
    """Explains a case from both sides' profiles: its op rows, its source lines and its culprit."""

    def __init__(self, head: Series, base: Series | None, latency: Latency) -> None:
        self._head, self._base = head, base
        self.latency = latency
        self._now, self._was = align(head, base)
        self._ledger = None
        if base and self._now.has_ops and self._was.has_ops:
            job_noise = ((latency.change or 0) - (latency.low or 0)) / (1 + (latency.change or 0))
            self._ledger = Ledger(self._now, self._was, None if base.live else job_noise)

    def ops(self) -> tuple[list[OpChange], Profiled | None]:
        if not self._now.profiles or (self._was.profiles and self._was.has_ops != self._now.has_ops):
            return [], None  # One side's ops were not recorded, which is not to say that they came or went.
        return attribute(self._now, self._was, self._ledger)

    def where(self) -> list[Where]:
        return where(self._ledger) if self._ledger else []

    def blame(self, rules: Sequence[Rule], outcomes: Sequence[Judged]) -> Blame:
        """Finds the culprit of an exceeded op budget, or else of a slowdown if there is one."""
        ruled = zip(rules, outcomes, strict=False)
        over = [(rule, outcome) for rule, outcome in ruled if outcome.check.verdict in ("fail", "accepted")]
        for rule, outcome in sorted(over, key=lambda pair: pair[1].check.verdict != "fail"):
            if self._ledger and isinstance(rule, OpRule) and (culprit := blame_budget(self._ledger, rule, outcome.ops)):
                return Blame(culprit)
        is_over = any(rule.subject in ABOUT_RUN_TIME and rule.limit == "max_regression" for rule, _ in over)
        is_slower = self._ledger and (self.latency.low or 0) > 0
        if not (self._base and self.latency.base_us is not None and (is_over or is_slower)):
            return Blame()
        timed_us = self.latency.head_us - self.latency.base_us
        found = blame_slowdown(self._ledger, timed_us) if self._ledger else NOT_PROFILED
        rows = [row for row in self.ops()[0] if row.op == found.culprit.op] if found.culprit else []
        if rows and all(row.cause == WITHIN_NOISE for row in rows):
            found = LOST_IN_NOISE
        return with_the_compiler(found, self._head, self._base, timed_us)
