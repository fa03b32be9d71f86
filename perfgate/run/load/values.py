"""Turns one side's requests under load into the values of its measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from statistics import fmean, median
from typing import Any

import numpy as np

from perfgate.measures import (
    CPU_TIME,
    ERRORS,
    FIRST_ITEM,
    LATENCY,
    MEAN,
    MEMORY_GROWTH,
    P95,
    P99,
    PER_ITEM,
    THROUGHPUT,
    Measure,
    of_request,
)
from perfgate.normalize.sample import CACHED, SLOW_CLIENT, Role, as_values
from perfgate.run.load.plan import LoadPlan
from perfgate.stats.arrays import Floats
from perfgate.worker.contract import Answer
from perfgate.worker.serve import TurnTaken

BUSY_CLIENT = 0.8  # Of one core.
CLIENTS_PART = 0.5  # Of a request's time.
QUARTERS = 4
Count = Callable[[Answer], int]  # How many items a request has.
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
        self.resident_bytes: int | None = None  # Of a server, after the turn.

    def handled(self, count: Count) -> float:
        """Counts the items of its span."""
        return sum(part * count(each) for each, part in self._parts if not each.error)

    def times(self, moment: str) -> Floats:
        """Gives the time until a moment of each request. It is infinite if it failed, and NaN if it has no such."""
        moments = np.array([np.inf if each.error else getattr(each, moment) for each in self.timed], np.float64)
        return np.asarray((moments - [each.due for each in self.timed]) * self._scale)

    def between_items(self, count: Count) -> Floats:
        """Gives the mean time of an item after the first event. An event may hold several."""
        events = np.array([each.items for each in self.timed], np.float64)
        with np.errstate(divide="ignore", invalid="ignore"):
            later = (list(map(count, self.timed)) if count is tokens_of else events) * (events - 1) / events
            each_gap = np.where(later > 0, (self.times("last_item") - self.times("first_item")) / later, np.nan)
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
    def answered(self) -> list[Answer]:
        return [each for turn in self.turns for each in turn.answered]

    def values(self, count: Count, items: int | None = None, labels: Sequence[str] = ()) -> dict[Measure, Floats]:
        """Gives the values for all requests, and for those of each label. Stated `items` overrule `count`."""
        times = {
            LATENCY: [turn.times("ended") for turn in self.turns],
            FIRST_ITEM: [turn.times("first_item") for turn in self.turns],
            PER_ITEM: [turn.between_items(count) for turn in self.turns],
        }
        found = _summary(times)
        places = [each.place for turn in self.turns for each in turn.timed]
        for label in set(labels):
            is_own = np.take(labels, places, mode="wrap") == label
            # A turn may have few of them, so the turns count as one.
            own = {measure: [np.concatenate(by_turn)[is_own]] for measure, by_turn in times.items()}
            found |= {of_request(measure, label): value for measure, value in _summary(own).items()}
        # All turns count, as a median of them would pass over a stall that comes now and then.
        handled = sum(turn.handled(lambda each: items or count(each)) for turn in self.turns)
        span_us = max(sum(turn.span_us for turn in self.turns), sum(turn.planned_us for turn in self.turns))
        found[THROUGHPUT] = handled / span_us * 1e6
        found[ERRORS] = len(self.errors) / self.requests
        found[CPU_TIME] = self.cpu_us / self.requests if self.cpu_us else None
        found[MEMORY_GROWTH] = self.growth()
        return as_values(found)

    def growth(self) -> float | None:
        """Gives the median of what a server kept for each request, in each of the last three quarters of its turns."""
        levels = [turn.resident_bytes for turn in self.turns if turn.resident_bytes]
        if not QUARTERS <= len(levels) == len(self.turns):
            return None
        ends = [len(levels) * quarter // QUARTERS - 1 for quarter in range(1, QUARTERS + 1)]
        made = np.cumsum([turn.made for turn in self.turns])
        return max(0.0, float(np.median(np.diff(np.take(levels, ends)) / np.diff(made[ends]))))

    @property
    def blind_spot(self) -> str:
        """Says why a slower server would not show, if it would not."""
        places = {each.place for each in self.answered}
        hits = ([each.usage.is_cached for each in self.answered if each.place == place] for place in places)
        return CACHED if any(fmean(own) > 0.5 for own in hits) else SLOW_CLIENT if self.is_client_bound else ""

    @property
    def is_client_bound(self) -> bool:
        """Whether the client had no time to spare, or took most of each request's time itself."""
        cpu_us, own_us = sum(turn.cpu_us for turn in self.turns), sum(turn.own_us for turn in self.turns)
        mean_us = fmean(each.ended - each.due for each in self.answered) / 1000
        return cpu_us > BUSY_CLIENT * own_us or cpu_us / self.requests > CLIENTS_PART * mean_us


def tokens_of(answer: Answer) -> int:
    return answer.usage.generated


def count_for(sides: Sequence[Traffic]) -> Count:
    """Chooses what throughput counts on every side: tokens if all report them, or else events, or else requests."""
    places = [{each.place for each in side.answered if each.usage.generated} for side in sides]
    if places[0] and places.count(places[0]) == len(places):
        return tokens_of
    streams = all(each.items for side in sides for each in side.answered)
    return lambda answer: (answer.items or 0) if streams else 1


def with_first_items(sides: dict[Role, dict[Measure, Floats]]) -> dict[Role, dict[Measure, Floats]]:
    """Counts the whole of a reply as its first item, where only another side streams it."""
    streamed = {measure for values in sides.values() for measure in values if measure.name == FIRST_ITEM.name}
    for values, measure in product(sides.values(), streamed):
        if (whole := of_request(LATENCY, measure.request)) in values:
            values.setdefault(measure, values[whole])
    return sides


def _summary(times: dict[Measure, list[Floats]]) -> dict[Measure, Any]:
    """Gives the median of each turn, and the mean and percentiles of all turns' latencies."""
    found: dict[Measure, Any] = {}
    for measure, by_turn in times.items():
        known = [each[~np.isnan(each)] for each in _with_failures_slowest(by_turn)]
        if all(map(len, known)):
            found[measure] = np.array(list(map(np.median, known)))
    pooled = np.concatenate(_with_failures_slowest(times[LATENCY]))
    for measure in (MEAN, P95, P99) if LATENCY in found else ():
        found[measure] = measure.of_runs(pooled) if measure is MEAN or len(pooled) >= measure.min_runs else None
    return found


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
