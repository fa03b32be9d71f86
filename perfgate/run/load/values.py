"""Turns one side's requests under load into the values of its measures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, median
from typing import Any

import numpy as np

from perfgate.measures import CPU_TIME, ERRORS, FIRST_ITEM, LATENCY, MEAN, P95, P99, PER_ITEM, THROUGHPUT, Measure
from perfgate.normalize.sample import as_values
from perfgate.run.load.plan import LoadPlan
from perfgate.stats.arrays import Floats
from perfgate.worker.contract import Answer
from perfgate.worker.serve import TurnTaken

BUSY_CLIENT = 0.8  # Of one core.
CLIENTS_PART = 0.5  # Of a request's time.
Parts = list[tuple[Answer, float]]  # Requests, each with the part of it that lies in a span of time.


class TakenTurn:
    """The requests of one turn. Times are microseconds."""

    def __init__(self, reply: TurnTaken, plan: LoadPlan, slowdown: float = 0.0) -> None:
        """`slowdown` plants a known one, for calibration."""
        made = sorted(reply.answers, key=lambda answer: answer.ended)
        self.made = len(made)
        self.errors = [answer.error for answer in made if answer.error]
        self.cpu_us = reply.timing.cpu / 1000
        self.own_us = reply.timing.own / 1000
        self._scale = (1 + slowdown) / 1000
        self.timed = made[plan.clients :]  # The first to end filled the server.
        self.answered = [each for each in self.timed if not each.error]
        span, self._parts = _span_of_clients(made, plan) if plan.clients else _span_of_arrivals(made, plan)
        self.span_us = max(1, span) * self._scale
        self.planned_us = plan.timed / plan.rate * 1e6 if plan.rate else 0.0

    def handled(self, items: int | None) -> float:
        """Counts the items of its span. `items` is how many each request has, or None to count those of its stream."""
        return sum(part * (items or each.items or 0) for each, part in self._parts if not each.error)

    def times(self, moment: str) -> Floats:
        """Gives the time until a moment of each request. It is infinite if it failed, and NaN if it has no such."""
        moments = np.array([np.inf if each.error else getattr(each, moment) for each in self.timed], np.float64)
        return np.asarray((moments - [each.due for each in self.timed]) * self._scale)

    def between_items(self) -> Floats:
        gaps = np.array([each.items for each in self.timed], np.float64) - 1
        with np.errstate(divide="ignore", invalid="ignore"):
            each_gap = np.where(gaps > 0, (self.times("last_item") - self.times("first_item")) / gaps, np.nan)
        return np.where([bool(each.error) for each in self.timed], np.inf, each_gap)


@dataclass
class Traffic:
    """One side's timed turns in one pair."""

    turns: Sequence[TakenTurn]
    cpu_us: float | None  # The server's, or without one the worker's.

    @property
    def requests(self) -> int:
        return sum(turn.made for turn in self.turns)

    @cached_property
    def errors(self) -> list[str]:
        return [error for turn in self.turns for error in turn.errors]

    @property
    def is_all_failures(self) -> bool:
        return not any(turn.answered for turn in self.turns)

    @property
    def streams_items(self) -> bool:
        return all(each.items for turn in self.turns for each in turn.answered)

    def values(self, items: int | None) -> dict[Measure, Floats]:
        latencies = _with_failures_slowest([turn.times("ended") for turn in self.turns])
        pooled, found = np.concatenate(latencies), dict[Measure, Any]()
        for measure in (MEAN, P95, P99):
            found[measure] = measure.of_runs(pooled) if measure is MEAN or len(pooled) >= measure.min_runs else None
        streams = {
            FIRST_ITEM: [turn.times("first_item") for turn in self.turns],
            PER_ITEM: [turn.between_items() for turn in self.turns],
        }
        for measure, by_turn in {LATENCY: latencies, **streams}.items():
            known = [each[~np.isnan(each)] for each in _with_failures_slowest(by_turn)]
            found[measure] = np.array(list(map(np.median, known))) if all(map(len, known)) else None
        # All turns count, as a median of them would pass over a stall that comes now and then.
        handled = sum(turn.handled(items) for turn in self.turns)
        found[THROUGHPUT] = (
            handled / max(sum(t.span_us for t in self.turns), sum(t.planned_us for t in self.turns)) * 1e6
        )
        found[ERRORS] = len(self.errors) / self.requests
        found[CPU_TIME] = self.cpu_us / self.requests if self.cpu_us else None
        return as_values(found)

    @property
    def is_client_bound(self) -> bool:
        """Whether the client had no time to spare, or took most of each request's time itself."""
        cpu_us, own_us = sum(turn.cpu_us for turn in self.turns), sum(turn.own_us for turn in self.turns)
        answered = [each for turn in self.turns for each in turn.answered]
        mean_us = float(np.mean([each.ended - each.due for each in answered])) / 1000
        return cpu_us > BUSY_CLIENT * own_us or cpu_us / self.requests > CLIENTS_PART * mean_us


def _span_of_clients(made: list[Answer], plan: LoadPlan) -> tuple[float, Parts]:
    """Gives the time from when the server has filled until the first client stops, with its requests."""
    timed, start, end = made[plan.clients :], made[plan.clients - 1].ended, made[plan.clients + plan.timed - 1].ended
    # Requests end in batches, so one that overlaps an end counts by its part within. One that starved does not.
    parts = [(each, _part_within(each, start, end)) for each in timed if each.due >= start or each.ended <= end]
    # By Little's law. It sees all of a stall that outlasts the turn.
    each_takes = fmean(each.ended - each.due for each in timed) / plan.clients
    return max(end - start, each_takes * sum(part for _, part in parts)), parts


def _span_of_arrivals(made: list[Answer], plan: LoadPlan) -> tuple[float, Parts]:
    """Gives the time over which requests arrived, and as much more as the server fell behind."""
    times, third = [each.ended - each.due for each in sorted(made, key=lambda each: each.due)], len(made) // 3
    behind = (median(times[-third:]) - median(times[:third])) * len(made) / (len(made) - third) if third else 0
    return plan.timed / plan.rate * 1e9 + behind, [(each, 1.0) for each in made]


def _part_within(request: Answer, start: int, end: int) -> float:
    length = request.ended - request.due
    return max(0, min(request.ended, end) - max(request.due, start)) / length if length else 1.0


def _with_failures_slowest(by_turn: list[Floats]) -> list[Floats]:
    """Counts each failed request as the slowest that was answered, so that a quick error gains nothing."""
    answered = np.concatenate([each[np.isfinite(each)] for each in by_turn])
    return [np.where(np.isinf(each), answered.max() if len(answered) else np.nan, each) for each in by_turn]
