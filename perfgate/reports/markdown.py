"""The report for a pull request: the verdict, the culprit and what to do, with the rest folded."""

import re
from collections.abc import Iterable, Iterator

from perfgate.normalize.findings import agreement, described
from perfgate.reports import explanation, suites, sweeps, wording
from perfgate.result import CaseResult, Result, Verdict
from perfgate.text import and_more, lines, one_line, shortened
from perfgate.units import plural, time

MARKS: dict[Verdict, str] = {"pass": "✅", "accepted": "☑️", "inconclusive": "❔", "fail": "❌", "error": "🛑"}
CASES_UP_FRONT = 3
MAX_LISTED = 10
LONGEST_TEXT = 600
LONGEST_COMMAND = 4000
CLOSING_BYTES = 400  # Kept free for the closing tag, the footer and the note of what was left out.


def text(words: str) -> str:
    """Escapes prose that may hold user text."""
    return _escaped(shortened(one_line(words), LONGEST_TEXT))


def _escaped(words: str) -> str:
    """An invisible space stops GitHub from linking @name and #12."""
    escaped = re.sub(r"[\\`*_\[\]<>|~&$!]|:(?=[/\w])|(?<=www)\.", lambda m: f"&#{ord(m[0])};", words)
    return re.sub(r"@|(?<!&)#", lambda mark: f"{mark[0]}\u200b", escaped)


def message(words: str) -> str:
    """Escapes one of perfgate's own sentences, in which backticks mark code."""
    parts = wording.CODE_SPAN.split(shortened(one_line(words), LONGEST_TEXT))
    return "".join((code if number % 2 else _escaped)(part) for number, part in enumerate(parts))


def code(name: str, longest: int = LONGEST_TEXT) -> str:
    name = shortened(one_line(name), longest)
    if not re.search(r"[`|\\<]", name):
        return f"`{name}`" if name.strip() else ""
    return "<code>" + re.sub(r"[^\w ,]|_", lambda match: f"&#{ord(match[0])};", name) + "</code>"


def fenced(block: str) -> str:
    block = lines(shortened(block, 3000))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block))])
    return f"{fence}\n{block}\n{fence}"


def render(result: Result, limit_bytes: int | None = None) -> str:
    """Renders a result as Markdown. To fit a limit, it leaves out the least important blocks, whole."""
    cases = wording.worst_first(result)
    groups = [own for own in wording.by_cause(result) if own[0].verdict != "pass" or wording.changes_outputs(own[0])]
    up_front = [case for group in groups[:CASES_UP_FRONT] for case in group]
    limit = _SizeLimit(limit_bytes)
    parts = limit.take([f"### {MARKS[result.verdict]} perfgate: {wording.tally(result.cases)}"])
    parts += limit.take(fenced(error) for error in result.errors[:MAX_LISTED])
    parts += limit.take(_in_brief(result, *group) for group in groups[:CASES_UP_FRONT])
    if rest := sum(map(len, groups[CASES_UP_FRONT:])):
        parts += limit.take([f"And {plural(rest, 'more case')}, below."])
    if (command := wording.approval_of_all(result)) and len(command) <= LONGEST_COMMAND:
        parts += limit.take([_intended(result, command)])
    if line := agreement([each for case in cases if case not in up_front for each in case.outputs]):
        parts += limit.take([text(f"In the other cases: {line}" if groups else line)])
    parts += limit.take(_listed("⚠️ **This change loosens the gate**", result.loosened))
    parts += limit.take(_listed("**Suites**", suites.lists(result)))
    parts += limit.take(_listed("**Warnings**", wording.all_warnings(result)))
    if cases:
        grids = sweeps.grids_of(result.cases)
        in_a_grid = {case.name for grid in grids for case in grid.cases if case.verdict == "pass"}
        summed_up = [case for own in suites.summed_up(cases).values() for case in own]
        unlisted = in_a_grid | {case.name for case in summed_up if case.mode == "identical"}
        rows = limit.take(_table_row(case) for case in cases if case.name not in unlisted)
        measured = "measured" if any(map(wording.leading_check, cases)) else "latency"
        header = f"| | case | {measured} | change | budget |\n|---|---|---|---|---|"
        tables = ["\n".join([header, *rows])] if rows else []
        tables += limit.take(table for grid in grids for table in _grid_tables(grid))
        first_of_a_grid = {grid.cases[0].name for grid in grids}
        explained = limit.take(
            _in_full(case)
            for case in cases
            if (case.verdict != "pass" or case.exact_changes or case.notes)
            and (case.name not in in_a_grid or case.name in first_of_a_grid)
        )
        parts += [_folded(f"Details of {plural(len(cases), 'case')}", [*tables, *explained])]
    if limit.left_out:
        parts.append("Some details did not fit here. The JSON and HTML reports have them all.")
    return "\n\n".join([*parts, f"<sub>{text(shortened(wording.footer(result), 200))}</sub>"]) + "\n"


class _SizeLimit:
    """Counts the bytes left for a report, and accepts blocks until one does not fit."""

    def __init__(self, limit_bytes: int | None) -> None:
        self.bytes = float("inf") if limit_bytes is None else limit_bytes - 4 * CLOSING_BYTES
        self.left_out = False

    def take(self, blocks: Iterable[str]) -> list[str]:
        taken = []
        for block in blocks:
            if (size := len(block.encode()) + 2) > self.bytes:
                self.left_out = True
                break
            self.bytes -= size
            taken.append(block)
        return taken


def _in_brief(result: Result, case: CaseResult, *others: CaseResult) -> str:
    parts = [f"{MARKS[case.verdict]} {code(case.name)} " + " · ".join(map(text, wording.headline(case)))]
    if case.error:
        parts.append(fenced(case.error))
    if case.verdict == "accepted":
        parts.append(f"**Approved:** {text(case.approval_reason or '')}")
    parts += _cause(case)
    if others:
        parts.append(f"{wording.same_cause(others)} {and_more([code(other.name) for other in others])}.")
    parts.append(" ".join(map(text, wording.beside_speed(case))))
    if case.verdict != "pass" and (added := explanation.most_added(case, code, text)):
        parts.append(f"**Most added:** {added}")
    notable, more = wording.findings(case)
    findings = [f"{code(check.name)}: {message(check.message)}" for check in notable] + ([text(more)] if more else [])
    parts.append("\n".join(f"- {each}" for each in findings + [f"Op {text(each)}" for each in wording.diagnoses(case)]))
    if command := wording.approval_command(result, case):
        parts.append(_intended(result, command))
    parts.append(text(wording.absolute_advice(result, case) or ""))
    return "\n\n".join(filter(None, parts))


def _cause(case: CaseResult) -> Iterator[str]:
    for statement in explanation.statements(case, code, text) if case.verdict != "pass" else ():
        yield statement.sentence
        yield fenced("\n".join(statement.quoted)) if statement.quoted else ""


def _intended(result: Result, command: str) -> str:
    return f"**Intended?** Run {code(command, LONGEST_COMMAND)} and commit {code(result.baselines + '/')}."


def _in_full(case: CaseResult) -> str:
    parts = [f"#### {code(case.name)}", fenced(case.error) if case.error else "", *_cause(case)]
    checks = (f"- {MARKS[check.verdict]} {code(check.name)}: {message(check.message)}" for check in case.checks)
    parts.append("\n".join(checks))
    if case.verdict != "pass" and (rows := explanation.rows(case)):
        total = time(explanation.profiled_change_us(case) or 0)
        table = [f"| op | shape | calls | added | of {total}, profiled | |", "|---|---|---|--:|--:|---|"]
        for row in rows:
            part = "" if row.part is None else f"{row.part:.0%}"
            cells = (code(row.op), code(row.shape), row.calls, time(row.added_us), part, text(row.remark))
            table.append(f"| {' | '.join(cells)} |")
        parts.append("\n".join(table))
    parts.append(" ".join(map(text, wording.beside_speed(case))))
    if case.inputs:
        parts.append("**Inputs:** " + "; ".join(map(code, described(case.inputs))))
    if case.exact_changes:
        parts.append(f"**Exact changes:** {text(wording.exact_summary(case))}")
    return "\n\n".join(filter(None, parts + [f"*Note:* {message(note)}" for note in case.notes]))


def _table_row(case: CaseResult) -> str:
    cells = [*map(text, wording.headline(case)), "", "", ""][:3]
    return f"| {MARKS[case.verdict]} {case.verdict} | {code(case.name)} | {' | '.join(cells)} |"


def _grid_tables(grid: sweeps.Grid) -> Iterator[str]:
    for (across, *sizes), rows in grid.tables():
        table = [[f"{code(grid.name)} by {code(across)}", *sizes], ["---", *["--:"] * len(sizes)]]
        for label, cases in rows.items():
            table.append([code(label), *(text(grid.cell(case)) if case else "" for case in cases)])
        yield "\n".join(f"| {' | '.join(cells)} |" for cells in table)


def _listed(title: str, items: list[str]) -> Iterator[str]:
    # The leading entity keeps an item such as "- x" or "1. x" from starting a block of its own.
    bullets = [f"- &#8203;{message(item)}" for item in items]
    if bullets:
        yield f"{title}\n\n" + "\n".join(bullets[:MAX_LISTED])
    if rest := bullets[MAX_LISTED:]:
        yield _folded(f"{len(rest)} more", ["\n".join(rest)])


def _folded(title: str, blocks: list[str]) -> str:
    return "\n\n".join([f"<details><summary>{title}</summary>", *blocks, "</details>"])
