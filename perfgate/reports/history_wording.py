"""What every report of a history says, before any markup."""

from collections.abc import Iterator

from perfgate.history_result import History, Series, Step
from perfgate.reports.explanation import Markup, subject_of
from perfgate.reports.wording import op_name
from perfgate.text import one_line
from perfgate.units import change, percent, plural

MAX_REMARKS = 5


def interval(low: float, high: float) -> str:
    return f"{change(low)} … {change(high)}"


def commits_of(step: Step) -> str:
    return f"{step.candidates[0][:7]} to {step.commit[:7]}" if step.candidates else step.commit[:7]


def subject(step: Step) -> str:
    return f"one of {len(step.candidates)} commits, the last being: {step.subject}" if step.candidates else step.subject


def cause(step: Step, code: Markup = str) -> str:
    if (culprit := step.culprit) is None:
        return "cannot tell"
    if not culprit.file and not culprit.module:
        return code(op_name(culprit.op))
    return f"{code(op_name(culprit.op))} at {subject_of(culprit, code)}"


def headline(series: Series) -> str:
    if series.error:
        return series.error
    last, parts = series.points[-1], [plural(len(series.points), "version"), plural(len(series.steps), "step")]
    if last.commit != last.since:
        parts.insert(0, f"{change(last.change)} ({interval(last.low, last.high)}) since {last.since[:7]}")
    return " · ".join(parts)


def remarks(series: Series) -> Iterator[str]:
    for creep in series.creep:
        yield (
            f"Slow creep: {change(creep.change)} ({interval(creep.low, creep.high)}) from {creep.since[:7]} to "
            f"{creep.commit[:7]}, in changes that are each too small to be a step."
        )
    undecided = [
        f"{commits_of(each)} measured {change(each.change)} ({interval(each.low, each.high)})"
        for each in series.undecided
    ]
    for lead, texts in (
        ("Too noisy to tell", undecided),
        ("Skipped as broken", [f"{each.commit[:7]}, as {each.text}" for each in series.broken]),
        ("Gap", [f"{each.commit[:7]} is not compared with what came before, as {each.text}" for each in series.gaps]),
    ):
        yield from (one_line(f"{lead}: {text.rstrip('.')}.") for text in texts[:MAX_REMARKS])
        yield from [f"{lead}: {len(texts) - MAX_REMARKS} more, in the JSON."] * (len(texts) > MAX_REMARKS)
    yield from series.notes


def tally(history: History) -> str:
    if history.errors:
        return "the history could not be made"
    steps = sum(len(each.steps) for each in history.series)
    return f"{plural(steps, 'step')} of at least {percent(history.min_step)} in {one_line(history.range)}"


def footer(history: History) -> str:
    return f"{plural(len(history.commits), 'commit')} · {history.seconds:.0f} s"
