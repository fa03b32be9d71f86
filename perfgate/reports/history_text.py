"""A history as a table for the terminal, or as Markdown."""

from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.text import Text

from perfgate.history_result import History, Series, Step
from perfgate.reports import history_wording as words
from perfgate.reports.markdown import code, fenced, message, text
from perfgate.reports.terminal import UNLIMITED_WIDTH, as_text, new_table
from perfgate.text import one_line, shortened
from perfgate.units import change, interval

HEADINGS = ("commit", "date", "change", "interval", "cause", "subject", "approved")


def for_a_terminal(history: History, terminal: Console | None = None) -> str:
    return as_text(_parts(history, terminal), terminal)


def _parts(history: History, terminal: Console | None) -> Iterator[RenderableType]:
    for series in history.series:
        yield Text.assemble((one_line(series.name), "bold"), "   ", one_line(words.headline(series)))
        if series.steps:
            table = _table(series, len(_headings(series)))
            is_too_wide = terminal and Console(width=UNLIMITED_WIDTH).measure(table).maximum + 2 > terminal.width
            yield Padding(_stacked(series) if is_too_wide else table, (1, 0, 1, 2), expand=False)
        yield from (Padding(Text(remark), (0, 0, 0, 2), expand=False) for remark in words.remarks(series))
        yield ""
    yield Text(f"{words.tally(history)} · {words.footer(history)}", "bold")


def _table(series: Series, columns: int) -> RenderableType:
    table = new_table(*HEADINGS[:columns], right=["change"])
    for step in series.steps:
        said = (shortened(one_line(each), 70) for each in (words.subject(step), step.approval_reason or ""))
        before, after = (
            (words.commits_of(step), step.date[:10]),
            (interval(step.low, step.high), words.cause(step)),
        )
        table.add_row(*[*map(Text, before), _size(step), *map(Text, (*after, *said))][:columns])
    return table


def _stacked(series: Series) -> RenderableType:
    """Gives each step a few lines of its own, which wrap between words."""
    parts: list[RenderableType] = []
    for step in series.steps:
        figures = f"  {interval(step.low, step.high)}  {words.commits_of(step)}  {step.date[:10]}"
        said = [words.subject(step), f"Cause: {words.cause(step)}"]
        said += [f"Approved: {step.approval_reason}"] if step.approval_reason else []
        parts += [Text.assemble(_size(step), figures), *(Padding(Text(one_line(each)), (0, 0, 0, 4)) for each in said)]
    return Group(*parts)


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
            said = map(text, (words.subject(step), step.approval_reason or ""))
            size = f"**{change(step.change)}**", interval(step.low, step.high)
            rows.append(
                (words.commits_of(step), step.date[:10], *size, words.cause(step, code), *said)[: len(headings)]
            )
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        parts.append("\n".join(f"- {message(remark)}" for remark in words.remarks(series)))
    return "\n\n".join([*filter(None, parts), f"<sub>{words.footer(history)}</sub>"]) + "\n"


def _headings(series: Series) -> tuple[str, ...]:
    return HEADINGS if any(step.approval_reason for step in series.steps) else HEADINGS[:-1]
