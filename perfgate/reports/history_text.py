"""A history as a table for the terminal, or as Markdown."""

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from perfgate.history_result import History, Series, Step
from perfgate.reports import history_wording as words
from perfgate.reports.markdown import code, fenced, message, text
from perfgate.reports.terminal import UNLIMITED_WIDTH, as_text, indented, new_table, padded
from perfgate.text import one_line, shortened
from perfgate.units import change, interval

HEADINGS = ("commit", "date", "change", "interval", "cause", "subject", "approved")


def for_a_terminal(history: History, terminal: Console | None = None) -> str:
    parts: list[RenderableType] = []
    for series in history.series:
        parts.append(Text.assemble((one_line(series.name), "bold"), "   ", one_line(words.headline(series))))
        if series.steps:
            table = _table(series)
            is_too_wide = terminal and Console(width=UNLIMITED_WIDTH).measure(table).maximum + 2 > terminal.width
            parts.append(padded(Group(*map(_stacked, series.steps)) if is_too_wide else table, blank_lines=1))
        parts += [*map(indented, words.remarks(series)), ""]
    return as_text([*parts, Text(f"{words.tally(history)} · {words.footer(history)}", "bold")], terminal)


def _table(series: Series) -> RenderableType:
    table = new_table(*_headings(series), right=["change"])
    for step in series.steps:
        said = (shortened(one_line(each), 70) for each in (words.subject(step), step.approval_reason or ""))
        rest = [Text(cell) for cell in (interval(step.low, step.high), words.cause(step), *said)]
        cells = [Text(words.commits_of(step)), Text(step.date[:10]), _size(step), *rest]
        table.add_row(*cells[: len(table.columns)])
    return table


def _stacked(step: Step) -> RenderableType:
    """Gives a step a few lines of its own, which wrap between words."""
    figures = f"  {interval(step.low, step.high)}  {words.commits_of(step)}  {step.date[:10]}"
    said = [words.subject(step), f"Cause: {words.cause(step)}"]
    said += [f"Approved: {step.approval_reason}"] if step.approval_reason else []
    return Group(Text.assemble(_size(step), figures), *(Padding(Text(one_line(line)), (0, 0, 0, 4)) for line in said))


def _size(step: Step) -> Text:
    return Text(change(step.change), "red" if step.change > 0 else "green")


def render(history: History) -> str:
    """Renders a history as Markdown."""
    parts = [f"### perfgate: {text(words.tally(history))}", *map(fenced, history.errors)]
    for series in history.series:
        parts.append(f"#### {code(series.name)}\n\n{message(words.headline(series))}")
        headings = _headings(series)
        rows = [headings, ("---",) * len(headings)] if series.steps else []
        for step in series.steps:
            size = f"**{change(step.change)}**", interval(step.low, step.high)
            said = map(text, (words.subject(step), step.approval_reason or ""))
            rows.append((words.commits_of(step), step.date[:10], *size, words.cause(step, code), *said))
        parts.append("\n".join(f"| {' | '.join(row[: len(headings)])} |" for row in rows))
        parts.append("\n".join(f"- {message(remark)}" for remark in words.remarks(series)))
    return "\n\n".join([*filter(None, parts), f"<sub>{words.footer(history)}</sub>"]) + "\n"


def _headings(series: Series) -> tuple[str, ...]:
    return HEADINGS if any(step.approval_reason for step in series.steps) else HEADINGS[:-1]
