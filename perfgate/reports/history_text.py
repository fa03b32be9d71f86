"""A history as a table for the terminal, or as Markdown."""

from collections.abc import Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.text import Text

from perfgate.history_result import History, Series
from perfgate.reports import history_wording as words
from perfgate.reports.markdown import code, fenced, text
from perfgate.reports.terminal import as_text, new_table
from perfgate.text import one_line, shortened
from perfgate.units import change

HEADINGS = ("commit", "date", "change", "interval", "cause", "subject", "approved")


def for_a_terminal(history: History, terminal: Console | None = None) -> str:
    return as_text(_parts(history), terminal)


def _parts(history: History) -> Iterator[RenderableType]:
    for series in history.series:
        yield Text.assemble((one_line(series.name), "bold"), "   ", one_line(words.headline(series)))
        if series.steps:
            headings = _headings(series)
            table = new_table(*headings, right=["change"])
            for step in series.steps:
                size = Text(change(step.change), "red" if step.change > 0 else "green")
                said = (shortened(one_line(each), 70) for each in (words.subject(step), step.approval_reason or ""))
                cells: tuple[RenderableType, ...] = (
                    words.commits_of(step),
                    step.date[:10],
                    size,
                    words.interval(step.low, step.high),
                    words.cause(step),
                    *said,
                )
                table.add_row(*cells[: len(headings)])
            yield Padding(table, (1, 0, 1, 2), expand=False)
        yield from (Padding(Text(remark), (0, 0, 0, 2), expand=False) for remark in words.remarks(series))
        yield ""
    yield Text(f"{words.tally(history)} · {words.footer(history)}", "bold")


def render(history: History) -> str:
    """Renders a history as Markdown."""
    parts = [f"### perfgate: {text(words.tally(history))}", *map(fenced, history.errors)]
    for series in history.series:
        parts.append(f"#### {code(series.name)}\n\n{text(words.headline(series))}")
        headings = _headings(series)
        rows = [headings, ("---",) * len(headings)] if series.steps else []
        for step in series.steps:
            said = map(text, (words.subject(step), step.approval_reason or ""))
            size = f"**{change(step.change)}**", words.interval(step.low, step.high)
            rows.append(
                (words.commits_of(step), step.date[:10], *size, words.cause(step, code), *said)[: len(headings)]
            )
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        parts.append("\n".join(f"- {text(remark)}" for remark in words.remarks(series)))
    return "\n\n".join([*filter(None, parts), f"<sub>{words.footer(history)}</sub>"]) + "\n"


def _headings(series: Series) -> tuple[str, ...]:
    return HEADINGS if any(step.approval_reason for step in series.steps) else HEADINGS[:-1]
