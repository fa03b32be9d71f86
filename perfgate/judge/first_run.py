"""Compares a benchmark's first run with its timed ones, and with the other side's."""

from collections.abc import Iterator
from statistics import median

from perfgate.judge.evidence import Series
from perfgate.measures import LATENCY
from perfgate.units import time

CACHED_RATIO = 30  # How much larger one side's ratio of first to timed runs is than the other's.
CACHED_SPEED_UP = 5
NO_WORK_US, NO_WORK_RATIO = 20, 1000
SEVERALFOLD, NOTABLE_US = 3, 20_000
FRESH_INPUTS = "Give each run a new input with `prepare`"


def _times(series: Series) -> tuple[float, float] | None:
    """Gives the microseconds of a first run and of a timed one, if they are known."""
    firsts = [each.phases["first run"] for each in series.samples if "first run" in each.phases]
    return (median(firsts), series.typical(lambda each: each.values[LATENCY])) if firsts else None


def times_a_cache(side: Series, other: Series, name: str) -> str | None:
    """Says so if a side's first run does the work, and its timed runs skip what the other side's still do."""
    if not ((own := _times(side)) and (theirs := _times(other))):
        return None
    skips = own[1] * CACHED_SPEED_UP < theirs[1] <= 2 * own[0]
    if not (skips and own[0] / own[1] > CACHED_RATIO * theirs[0] / theirs[1]):
        return None
    return (
        f"only the {name}'s timed runs are far quicker than its first ({time(own[1])} against {time(own[0])}), so they "
        f"may measure a cache, and not the work. {FRESH_INPUTS}"
    )


def warnings_about_first_runs(head: Series, base: Series | None, has_a_budget: bool) -> Iterator[str]:
    now, was = _times(head), base and _times(base)
    cached = base and (times_a_cache(head, base, "head") or times_a_cache(base, head, "base"))
    if cached:
        yield f"{cached[0].upper()}{cached[1:]}."
    elif now and now[1] < NO_WORK_US and now[0] > max(NO_WORK_RATIO * now[1], NOTABLE_US / 10):
        yield (
            f"The timed runs take {time(now[1])} and the first {time(now[0])}. If that is because of a cache or an "
            f"input that is used up, no work is timed. {FRESH_INPUTS}."
        )
    if now and was and not has_a_budget:
        beyond_later_runs = now[0] - was[0] - 2 * max(0.0, now[1] - was[1])
        if now[0] > SEVERALFOLD * was[0] and beyond_later_runs > NOTABLE_US:
            grew = f"The first run grew from {time(was[0])} to {time(now[0])}"
            yield f"{grew}. To gate on that, add a `cold_start` budget."
