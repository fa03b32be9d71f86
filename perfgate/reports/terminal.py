"""The report for a terminal or a CI log."""

import io
from collections.abc import Iterable, Iterator

from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from perfgate.errors import first_line
from perfgate.normalize.findings import agreement
from perfgate.reports import explanation, suites, sweeps, wording
from perfgate.result import CaseResult, Result, Verdict, worst
from perfgate.text import for_log, lines, one_line
from perfgate.units import time

STYLES: dict[Verdict, str] = {
    "pass": "green",
    "accepted": "bold cyan",
    "inconclusive": "bold yellow",
    "fail": "bold red",
    "error": "bold magenta",
}
BAR_CELLS = 10
CASES_IN_FULL = 10  # Of those that were discovered, and did not pass.
UNLIMITED_WIDTH = 10_000
BLANK_LINE = Text()


def as_text(parts: Iterable[RenderableType], terminal: Console | None) -> str:
    """Renders parts to a string. Without a terminal there is no colour and no wrapping."""
    buffer = io.StringIO()
    coloured = bool(terminal and terminal.color_system and not terminal.no_color)
    console = Console(
        file=buffer,
        width=terminal.width if terminal else UNLIMITED_WIDTH,
        color_system="standard" if coloured else None,
        force_terminal=coloured,
        markup=False,
        emoji=False,
        highlight=False,
    )
    for part in parts:
        console.print(part)
    return for_log("".join(f"{line.rstrip()}\n" for line in buffer.getvalue().splitlines()))


def padded(part: RenderableType, blank_lines: int = 0) -> RenderableType:
    return Padding(part, (blank_lines, 0, blank_lines, 2), expand=False)


def new_table(*headings: str, right: Iterable[str] = ()) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        is_right = heading in right
        table.add_column(heading, justify="right" if is_right else "left", overflow="fold", no_wrap=heading != "shape")
    return table


def bar(part: float) -> str:
    whole, eighths = divmod(round(min(1.0, max(0.0, part)) * BAR_CELLS * 8), 8)
    return ("█" * whole + " ▏▎▍▌▋▊▉"[eighths]).strip()


def render(result: Result, terminal: Console | None = None) -> str:
    return as_text(_parts(result), terminal)


def _parts(result: Result) -> Iterator[RenderableType]:
    said: set[str] = set()
    grids = sweeps.grids_of(result.cases)
    passes = suites.summed_up(result.cases)
    for grid in grids:
        yield from _group_parts(grid.name, grid.cases, _grid_tables(grid), said)
    for name, cases in passes.items():
        yield from _group_parts(name, cases, (), said)
    grouped = {case.name for cases in (*(grid.cases for grid in grids), *passes.values()) for case in cases}
    found = [group for group in wording.by_cause(result) if group[0].verdict != "pass"]
    in_brief = {case.name for case in [group[0] for group in found if group[0].suite][CASES_IN_FULL:]}
    # The worst comes last, where the eye lands when the run ends.
    listed = [[case] for case in result.cases if case.verdict == "pass" and case.name not in grouped] + found[::-1]
    for position, (case, *others) in enumerate(listed, len(grids) + len(passes)):
        if case.name in in_brief:
            yield from map(_one_line, [case, *others])
            continue
        if position and case.verdict != "pass":
            yield BLANK_LINE
        yield from case_parts(result, case, bool(result.files), said)  # Of two files, a pass is explained too.
        if others:
            yield indented(f"\n{wording.same_cause(others)}")
            yield from map(_one_line, others)
    yield from _closing_parts(result)


def _closing_parts(result: Result) -> Iterator[RenderableType]:
    if listings := suites.lists(result):
        yield Text(lines("\n".join(["", *map(one_line, listings)])))
    if command := wording.approval_of_all(result):
        yield _intended(result, command)
    if result.loosened:
        yield Text("\nThis change loosens the gate:", "bold yellow")
        yield from (indented(one_line(each)) for each in result.loosened)
    for error in result.errors:
        yield Text.assemble("\n", ("ERROR", STYLES["error"]), f"  {lines(error)}")
    yield Text(f"\n{wording.footer(result)}", STYLES[result.verdict])


def _grid_tables(grid: sweeps.Grid) -> Iterator[RenderableType]:
    for headings, rows in grid.tables():
        table = new_table(*map(one_line, headings), right=headings[1:])
        for label, cases in rows.items():
            cells = (Text(grid.cell(case), STYLES[case.verdict]) if case else "" for case in cases)
            table.add_row(one_line(label), *cells)
        yield padded(table)


def _group_parts(
    name: str, cases: list[CaseResult], tables: Iterable[RenderableType], said: set[str]
) -> Iterator[RenderableType]:
    """Sums up a sweep or a suite, and says what its passes would have. Of a sweep's changes, one case's will do."""
    yield _heading(worst(case.verdict for case in cases), name, wording.tally(cases))
    yield from tables
    passed = [case for case in cases if case.verdict == "pass"]
    changed = [case for case in passed if case.exact_changes]
    summaries = (wording.exact_summary(case) for case in changed if case.suite or case is changed[0])
    yield from (indented(f"Exact changes: {summary}") for summary in dict.fromkeys(summaries))
    if line := agreement([each for case in passed for each in case.outputs]):
        yield indented(one_line(line))
    notes = [note for note in dict.fromkeys(note for case in passed for note in case.notes) if note not in said]
    yield from (indented(note, "dim") for note in notes)
    said.update(notes)


def case_parts(result: Result, case: CaseResult, explain: bool, said: set[str]) -> Iterator[RenderableType]:
    """Yields one case's part of the report. `said` holds the notes and errors that were already shown."""
    yield _heading(case.verdict, case.name, "   ".join(wording.headline(case)))
    if case.error:
        yield indented("The same error as above." if case.error in said else case.error)
        said.add(case.error)
    if case.verdict == "accepted":
        yield indented(f"Approved: {case.approval_reason}", STYLES["accepted"])
    is_explained = explain or case.verdict != "pass"
    statements = list(explanation.statements(case)) if is_explained else []
    for statement in statements:
        yield indented(f"\n{statement.sentence}", "bold" if statement.is_the_cause else "")
        yield from (indented(f"    {line}", "cyan") for line in statement.quoted)
    if statements and wording.notable_checks(case):
        yield BLANK_LINE
    for check in wording.notable_checks(case):
        yield indented(one_line(f"{check.verdict.upper()}  {check.name}: {check.message}"))
    if (explain or case.verdict in ("fail", "accepted", "inconclusive")) and explanation.rows(case):
        yield padded(_table(case), blank_lines=1)
        yield from (indented(each) for each in wording.diagnoses(case))
    if case.exact_changes:
        yield indented(f"Exact changes: {wording.exact_summary(case)}")
    is_changed = any(each.problem for each in case.outputs)
    yield from (indented(one_line(line), "bold yellow" if is_changed else "") for line in wording.beside_speed(case))
    notes = [*case.notes, *(wording.inputs_note(case.inputs) if is_explained else [])]
    yield from (indented(note, "dim") for note in notes if note not in said)
    said.update(notes)
    if command := wording.approval_command(result, case):
        yield _intended(result, command)
    if advice := wording.absolute_advice(result, case):
        yield indented(f"\n{advice}")


def _one_line(case: CaseResult) -> RenderableType:
    return _heading(case.verdict, case.name, "   ".join(wording.headline(case)) or first_line(case.error or ""))


def _heading(verdict: Verdict, name: str, summary: str) -> RenderableType:
    return Text.assemble((verdict.upper(), STYLES[verdict]), "  ", (one_line(name), "bold"), f"   {summary}")


def _intended(result: Result, command: str) -> RenderableType:
    return indented(f"\nIntended?  {command}   and commit {one_line(result.baselines)}/")


def _table(case: CaseResult) -> Table:
    total = time(explanation.profiled_change_us(case) or 0)
    table = new_table("op", "shape", "calls", "added", f"of {total}, profiled", "", right=["added"])
    rows = explanation.rows(case)
    # Where some ops went and others came, one can add more than the whole change.
    full_bar = max(1.0, *(row.part or 0 for row in rows))
    for row in rows:
        part = "" if row.part is None else f"{bar(row.part / full_bar)} {row.part:.0%}".strip()
        op, remark = Text(row.op, "bold"), Text(row.remark, "dim")
        table.add_row(op, row.shape, row.calls, time(row.added_us), part, remark)
    return table


def indented(text: str, style: str = "") -> RenderableType:
    return padded(Text(lines(text), style))
