"""What every report of a history says, before any markup."""

from collections.abc import Iterator

from more_itertools import map_reduce

from perfgate.history_result import History, Series, Step
from perfgate.reports.explanation import Markup, sentence_about, subject_of
from perfgate.reports.wording import op_name
from perfgate.text import and_more, one_line, shortened
from perfgate.units import estimate, percent, plural, time

MAX_REMARKS = 5
TO_SETTLE = "To settle that, raise --time-limit or use a quieter machine. With --keep, the next run tries again."


def commits_of(step: Step) -> str:
    return f"{step.candidates[0][:7]} to {step.commit[:7]}" if step.candidates else step.commit[:7]


def subject(step: Step) -> str:
    return f"one of {len(step.candidates)} commits, the last being: {step.subject}" if step.candidates else step.subject


def cause(step: Step, code: Markup = str) -> str:
    if (culprit := step.culprit) is None:
        return "cannot tell"
    if not culprit.file and not culprit.module:
        return code(op_name(culprit.op))
    # A speed-up's culprit is in the version before it, whose line may be gone.
    before = f" in {step.before[:7]}" if step.change < 0 and culprit.file and step.before else ""
    return f"{code(op_name(culprit.op))} at {subject_of(culprit, code)}{before}"


def explanation(step: Step) -> str:
    if (culprit := step.culprit) is None:
        return "The profile cannot tell what caused this."
    if step.change > 0:
        return sentence_about(culprit)
    return f"Before this commit, {subject_of(culprit)} took {time(culprit.added_us)} more of profiled time."


def headline(series: Series) -> str:
    if series.error:
        return series.error
    last, parts = series.points[-1], [plural(len(series.points), "version"), plural(len(series.steps), "step")]
    if last.commit != last.since:
        parts.insert(0, f"{estimate(last.change, last.low, last.high)} since {last.since[:7]}")
    return " · ".join(parts)


def remarks(series: Series) -> Iterator[str]:
    for creep in series.creep:
        yield (
            f"Slow creep: {estimate(creep.change, creep.low, creep.high)} from {creep.since[:7]} to "
            f"{creep.commit[:7]}, in changes that are each too small to be a step."
        )
    undecided = [
        f"{commits_of(each)} ({shortened(subject(each), 70)}) measured {estimate(each.change, each.low, each.high)}"
        for each in series.undecided
    ]
    by_fault = map_reduce(series.broken, lambda each: each.text, lambda each: each.commit[:7])
    shown = {step.approval_reason for step in series.steps}
    for lead, texts in (
        ("Approved", [f"{each.text} ({each.commit[:7]})" for each in series.approvals if each.text not in shown]),
        ("Too noisy to tell", undecided),
        ("Skipped as broken", [f"{and_more(commits)}, as {fault}" for fault, commits in by_fault.items()]),
        ("Gap", [f"{each.commit[:7]} is not compared with what came before, as {each.text}" for each in series.gaps]),
    ):
        if len(texts) > MAX_REMARKS:
            yield f"{lead}: {len(texts) - MAX_REMARKS} earlier ones, in the JSON."
        yield from (one_line(f"{lead}: {text.rstrip('.')}.") for text in texts[-MAX_REMARKS:])
        if texts and texts is undecided:
            yield TO_SETTLE
    yield from series.notes


def tally(history: History) -> str:
    failed = sum(bool(each.error) for each in history.series)
    if history.errors or (failed and failed == len(history.series)):
        return "the history could not be made"
    steps = sum(len(each.steps) for each in history.series)
    found = f"{plural(steps, 'step')} of at least {percent(history.min_step)} in {one_line(history.range)}"
    return f"{found}; {plural(failed, 'case')} could not be measured" if failed else found


def footer(history: History) -> str:
    return f"{plural(len(history.commits), 'commit')} · {history.seconds:.0f} s"
