"""What every report says about the edits that were shown to cause a failure."""

from collections.abc import Iterator

from perfgate.measures import ABOUT_RUN_TIME
from perfgate.reports.wording import line_name
from perfgate.result import CaseResult, Cause, CausePart, Check, EditedLines, Size
from perfgate.text import and_more, one_line
from perfgate.units import estimate, plural

MAX_EDITS_SHOWN = 5


def findings(case: CaseResult, cause: Cause) -> Iterator[tuple[str, list[str]]]:
    """Yields sentences that hold no user text, each with the lines to quote under it."""
    yield summary(case, cause), [] if cause.parts else _quoted(cause)
    for number, part in enumerate(cause.parts, 1):
        yield f"Cause {number} adds {_size(part)} alone.", _quoted(part)


def explains(cause: Cause, check: Check) -> bool:
    """Whether a check failed for the measure that was searched, or for another that comes from the same runs."""
    subject = check.name.split()[0]
    return check.verdict == "fail" and (subject == cause.measure or {subject, cause.measure} <= ABOUT_RUN_TIME)


def summary(case: CaseResult, cause: Cause) -> str:
    rest, it = cause.without, "it" if cause.count == 1 else "them"
    is_all = all(explains(cause, each) for each in case.checks if each.verdict == "fail")
    what = "it" if is_all else f"the change in {cause.measure}"
    what = f"part of {what}" if rest.low > 0 and rest.change > cause.change / 4 else what
    to = {"latency": "", "throughput": " to the time of an item"}.get(cause.measure, f" to {cause.measure}")
    if cause.edits_in_change == 1:
        return f"This change's only edit causes {what}. Measured again, it adds {_size(cause)}{to}."
    edits = f"{cause.count} of this change's {plural(cause.edits_in_change, 'edit')}"
    lead = f"{edits} causes {what}. Alone, it adds" if it == "it" else f"{edits} cause {what}. Alone, they add"
    if cause.parts:
        lead = f"{edits} cause {what}, in {len(cause.parts)} independent ways. Together, they add"
    remainder = f"adds {_percent(rest.change)}" if rest.change > -0.005 else f"saves {_percent(-rest.change)}"
    return f"{lead} {_size(cause)}{to}; without {it}, the change {remainder}."


def in_one_line(case: CaseResult, cause: Cause) -> str:
    names = [*map(_place_of, cause.edits), *(one_line(each.name) for each in cause.packages)]
    return f"{summary(case, cause)} See {and_more(names, MAX_EDITS_SHOWN)}."


def _quoted(part: CausePart) -> list[str]:
    shown = part.edits[:MAX_EDITS_SHOWN]
    width = max((len(_place_of(each)) for each in shown), default=0)
    lines = [line for each in shown for line in _lines_of(each, width)]
    lines += [f"and {plural(len(part.edits) - len(shown), 'more edit')}"] if len(part.edits) > len(shown) else []
    for each in part.packages:
        now = "another file of that version" if each.head == each.base else each.head or "absent"
        lines.append(f"{each.name} {each.base or 'absent'} → {now}")
    return list(map(one_line, lines))


def _lines_of(edit: EditedLines, width: int) -> Iterator[str]:
    texts = [*edit.removed, *edit.added]
    # The mark of a cut has no indentation of its own.
    margin = min((len(each) - len(each.lstrip()) for each in texts if each.strip("… \t")), default=0)
    dedented = [text if text == "…" else text[margin:].expandtabs(4) for text in texts]
    diff = [f"{'-' if number < len(edit.removed) else '+'} {text}" for number, text in enumerate(dedented)]
    for number, line in enumerate(diff or [""]):
        yield f"{'' if number else _place_of(edit):{width}}   {line}".rstrip()


def _place_of(edit: EditedLines) -> str:
    return line_name(edit.file, edit.line) + (f"-{edit.end_line}" if edit.end_line != edit.line else "")


def _size(size: Size) -> str:
    return estimate(size.change, size.low, size.high, _percent)


def _percent(fraction: float) -> str:
    return f"{round(100 * fraction):,}%"
